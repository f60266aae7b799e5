import type { Socket } from "node:net";
import type { Duplex } from "node:stream";

import { Client, type EventOptions, snapshotId } from "./client.js";
import { Commands } from "./commands.js";
import { type Connection, isInherited } from "./connection.js";
import { warn } from "./error.js";
import { Files } from "./files.js";
import {
  DestroyedError,
  InvalidArgumentError,
  InvalidStateError,
  PermissionDeniedError,
  SandboxNotFoundError,
} from "./generated/errors.js";
import type {
  Event,
  Grants,
  Logs,
  Policy,
  SandboxCreateParams,
  SandboxInfo,
  Snapshot,
  Stats,
} from "./generated/types.js";
import { type PortOptions, connect } from "./port.js";
import { type Options, Scope } from "./scope.js";
import type { ClientOptions } from "./session.js";
import { type CallOptions, waitFor } from "./waiting.js";

export interface OpenOptions extends ClientOptions, CallOptions {
  /** Share this connection. Otherwise the handle makes its own. */
  client?: Client | undefined;
}

export interface CreateOptions extends OpenOptions, Omit<SandboxCreateParams, "snapshot"> {
  /** Start from this snapshot, which decides the image and size. */
  snapshot?: Snapshot | string | undefined;
  /**
   * By default it ends with its connection, so a program that is killed leaves nothing behind. A
   * restart of the daemon ends it too. With false it outlives both: give it a `ttlMs`.
   */
  ephemeral?: boolean | undefined;
}

export type ForkOptions = Options<"sandbox.fork", "count">;

/** A client, and the open handles that it ends with, unless it is the user's own. */
interface Lease {
  client: Client;
  holders?: Set<Sandbox>;
}

/** Lets `use` make the first handle, with the options that are not about the connection. */
async function withLease<O extends OpenOptions>(
  { client, socket, tenant, caller, reconnectMs, ...rest }: O,
  use: (lease: Lease, rest: Omit<O, keyof ClientOptions | "client">) => Promise<Sandbox>,
): Promise<Sandbox> {
  if (client && (socket ?? tenant ?? caller ?? reconnectMs) !== undefined) {
    throw new InvalidArgumentError("a client has its own socket and tenant: give it or them");
  }
  if (client) return use({ client }, rest);
  const own = new Client({ socket, tenant, caller, reconnectMs });
  try {
    return await use({ client: own, holders: new Set() }, rest);
  } catch (error) {
    await own.session.undone();
    await own.close();
    throw error;
  }
}

/** A handle for one sandbox. Closing it, as `await using` does, destroys a sandbox that it made. */
export class Sandbox extends Commands implements AsyncDisposable {
  readonly id: string;
  readonly client: Client;
  readonly files: Files;
  readonly #scope: Scope;
  readonly #lease: Lease;
  #owned: boolean;

  private constructor(lease: Lease, id: string, owned: boolean, home?: Connection) {
    const scope = new Scope(lease.client.session, id, home);

    super(scope);
    this.id = id;
    this.client = lease.client;
    this.files = new Files(scope);
    this.#scope = scope;
    this.#lease = lease;
    this.#owned = owned;
    lease.holders?.add(this);
  }

  /** Makes a sandbox, and resolves when it is ready for commands. */
  static create(options: CreateOptions = {}): Promise<Sandbox> {
    return withLease(options, async (lease, { signal, snapshot, ephemeral = true, ...rest }) => {
      const { session, api } = lease.client;
      const params = { ...rest, ephemeral, snapshot: snapshot && snapshotId(snapshot) };
      const on = await waitFor(session.connection(), signal);
      // With a key, the sandbox may be one that was there before.
      const undo = ({ id }: SandboxInfo) =>
        params.idempotencyKey ?? api.sandboxDestroy({ sandbox: id });
      const info = warn(await session.call("sandbox.create", params, { on, signal, undo }));

      return new Sandbox(lease, info.id, true, info.ephemeral ? on : undefined);
    });
  }

  /** A handle for the sandbox of this id or name. Closing it leaves the sandbox as it is. */
  static attach(sandbox: string, options: OpenOptions = {}): Promise<Sandbox> {
    return withLease(options, async (lease, { signal }) => {
      const on = await waitFor(lease.client.session.connection(), signal);
      const { id } = await lease.client.session
        .call("sandbox.get", { sandbox }, { on, signal })
        .catch((error: unknown) => {
          // A restricted connection may not have this verb.
          if (error instanceof PermissionDeniedError) return { id: sandbox };
          throw error;
        });

      return new Sandbox(lease, id, false);
    });
  }

  /** Destroys the sandbox if this handle made it, and lets go. */
  async close(): Promise<void> {
    try {
      if (this.#owned && !this.client.session.closed) await this.destroy();
    } finally {
      await this.#letGo();
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Lets go of a sandbox that is to live on, and returns the id to `attach()` it by. */
  async detach(): Promise<string> {
    if (this.#scope.home) {
      throw new InvalidArgumentError("only a sandbox made with `ephemeral: false` can be detached");
    }
    await this.#letGo();
    return this.id;
  }

  async #letGo(): Promise<void> {
    const { holders } = this.#lease;

    this.#owned = false;
    if (holders?.delete(this) && holders.size === 0) await this.client.close();
  }

  /** Resolves when nothing is left of it, whoever made it, and also if it has already gone. */
  async destroy(): Promise<void> {
    try {
      await waitFor(this.#scope.insist("sandbox.destroy", {}));
    } catch (error) {
      if (!(error instanceof SandboxNotFoundError || error instanceof DestroyedError)) throw error;
    }
    this.#owned = false;
  }

  info(options: CallOptions = {}): Promise<SandboxInfo> {
    return this.#scope.call("sandbox.get", options);
  }

  stats(options: CallOptions = {}): Promise<Stats> {
    return this.#scope.call("sandbox.stats", options);
  }

  logs(options: CallOptions = {}): Promise<Logs> {
    return this.#scope.call("sandbox.logs", options);
  }

  events(options?: Omit<EventOptions, "sandbox">): AsyncGenerator<Event> {
    return this.client.events({ ...options, sandbox: this.id });
  }

  /** Stops it in memory. Its next use wakes it, or with `hold` only `resume()`. */
  pause(options: Options<"sandbox.pause"> = {}): Promise<SandboxInfo> {
    return this.#scope.call("sandbox.pause", options);
  }

  /** The same, on disk. Calls that are under way throw `SuspendedError`. */
  suspend(options: Options<"sandbox.suspend"> = {}): Promise<SandboxInfo> {
    return this.#scope.call("sandbox.suspend", options);
  }

  resume(options: Options<"sandbox.resume"> = {}): Promise<SandboxInfo> {
    return this.#scope.call("sandbox.resume", options);
  }

  /** Gives it this long to live from now, or with null no end. */
  setTtl(ttlMs: number | null, options?: CallOptions): Promise<SandboxInfo> {
    const change = ttlMs === null ? { noTtl: true } : { ttlMs };
    return this.#scope.call("sandbox.update", { ...options, ...change });
  }

  /** It outlives the sandbox, until `client.deleteSnapshot()`. */
  async snapshot(options: Options<"snapshot.create"> = {}): Promise<Snapshot> {
    return warn(await this.#scope.call("snapshot.create", options));
  }

  rollback(
    snapshot: Snapshot | string,
    options?: Options<"sandbox.rollback", "snapshot">,
  ): Promise<SandboxInfo> {
    return this.#scope.call("sandbox.rollback", { ...options, snapshot: snapshotId(snapshot) });
  }

  /**
   * Makes live copies, all or none. What is not given is inherited; an empty list is given. Each
   * handle destroys its copy when it is closed, and may outlive this one.
   */
  async forkMany(count: number, options: ForkOptions = {}): Promise<Sandbox[]> {
    const { signal, ephemeral = true, ...rest } = options;
    const { session, api } = this.client;
    const on = await waitFor(this.#scope.connection(), signal);
    const { sandboxes } = await session.call(
      "sandbox.fork",
      { ...rest, sandbox: this.id, count, ephemeral },
      {
        on,
        signal,
        undo: (late) =>
          Promise.all(late.sandboxes.map(({ id }) => api.sandboxDestroy({ sandbox: id }))),
      },
    );

    return sandboxes.map(
      (info) => new Sandbox(this.#lease, info.id, true, info.ephemeral ? on : undefined),
    );
  }

  /** One copy, as from `forkMany()`. */
  async fork(
    options: Omit<ForkOptions, "names"> & { name?: string | undefined } = {},
  ): Promise<Sandbox> {
    const { name, ...rest } = options;
    const names = name === undefined ? undefined : [name];

    return (await this.forkMany(1, { ...rest, names }))[0] as Sandbox;
  }

  policy(options: CallOptions = {}): Promise<Policy> {
    return this.#scope.call("policy.get", options);
  }

  /** Replaces all its rules. Connections that lose theirs are closed. */
  async setPolicy(rules: Options<"policy.set">): Promise<Policy> {
    return warn(await this.#scope.call("policy.set", rules));
  }

  grants(options: CallOptions = {}): Promise<Grants> {
    return this.#scope.call("grant.get", options);
  }

  /** Replaces the secrets that it may use. Each is `NAME` or `NAME:ENV`. */
  async setGrants(secrets: readonly string[], options?: CallOptions): Promise<Grants> {
    return warn(await this.#scope.call("grant.set", { ...options, secrets }));
  }

  /** A connection to a TCP port of the guest. It needs no network rule. */
  connect(port: number, options: PortOptions = {}): Promise<Duplex> {
    return connect(this.#scope, port, options);
  }

  /**
   * A new connection that can reach only this sandbox, with only these methods or families. Put it
   * in a child's `stdio`, with `HUTCH_SOCKET=fd:N`, and then `destroy()` it: `end()` would end it
   * for the child too.
   */
  async share(verbs: readonly string[]): Promise<Socket> {
    const { session } = this.client;

    if (isInherited(session.address)) {
      throw new InvalidStateError(`${session.address} is one connection, and cannot make another`);
    }
    const on = await waitFor(session.dial());
    try {
      await waitFor(on.request("connection.restrict", { sandbox: this.id, verbs }).reply);
    } catch (error) {
      on.close(error as Error);
      throw error;
    }
    return on.socket;
  }
}
