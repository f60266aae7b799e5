import { setTimeout as sleep } from "node:timers/promises";

import type { Call } from "./call.js";
import { Connection, isInherited } from "./connection.js";
import type { Method, Params, Reply } from "./generated/api.js";
import {
  BusyError,
  InvalidArgumentError,
  InvalidStateError,
  UnavailableError,
} from "./generated/errors.js";
import type { Restriction } from "./generated/types.js";
import { type CallOptions, ignore, waitFor } from "./waiting.js";

export interface ClientOptions {
  /** A path, or `fd:N` for an open connection. By default $HUTCH_SOCKET, or hutchd's default. */
  socket?: string | undefined;
  /** Act as a plain user of this tenant. By default $HUTCH_TENANT. */
  tenant?: string | undefined;
  /** With a tenant, the name that events give to the one for whom this program acts. */
  caller?: string | undefined;
  /** How long to wait for a daemon that has gone; 30,000 by default. */
  reconnectMs?: number | undefined;
}

export interface SendOptions<T> extends CallOptions {
  /** Use this connection, and no later one. */
  on?: Connection | undefined;
  /** Gets a result that came in spite of an abort. */
  undo?: ((result: T) => unknown) | undefined;
}

const DEFAULT_SOCKET = "/run/hutch/hutch.sock";
const RECONNECT_MS = 30_000;
const RETRY_EVERY_MS = 50;
const UNDO_MS = 1000;

/** A client's connections, one after another. Each has the rights that the last one was left with. */
export class Session {
  readonly address: string;
  readonly #reconnectMs: number;
  readonly #narrowings: [Method, Params<Method>][] = [];
  readonly #calls = new Set<Call>();
  #current: Connection | undefined;
  #dialing: Promise<Connection> | undefined;
  #closed: Error | undefined;
  #undoing = Promise.resolve();

  constructor(options: ClientOptions) {
    const tenant = options.tenant ?? (process.env.HUTCH_TENANT || undefined);

    this.address = options.socket ?? (process.env.HUTCH_SOCKET || DEFAULT_SOCKET);
    this.#reconnectMs = isInherited(this.address) ? 0 : (options.reconnectMs ?? RECONNECT_MS);
    if (tenant !== undefined) {
      this.#narrowings.push(["connection.assume", { tenant, caller: options.caller }]);
    } else if (options.caller !== undefined) {
      throw new InvalidArgumentError("a caller needs a tenant");
    }
  }

  get closed(): boolean {
    return this.#closed !== undefined;
  }

  /** Whether this failure is a daemon that has gone, and that is worth waiting for. */
  outlives(error: unknown): boolean {
    return error instanceof UnavailableError && this.#reconnectMs > 0 && !this.#closed;
  }

  /** An open connection. The first must be there at once, and later ones are waited for. */
  async connection(): Promise<Connection> {
    if (this.#closed) throw this.#closed;
    if (this.#current && !this.#current.lost) return this.#current;
    return (this.#dialing ??= this.#redial().finally(() => (this.#dialing = undefined)));
  }

  async #redial(): Promise<Connection> {
    const deadline = Date.now() + this.#reconnectMs;

    for (;;) {
      try {
        this.#current = await this.dial();
        break;
      } catch (error) {
        const waits = error instanceof BusyError || (this.#current && this.outlives(error));
        if (!waits || Date.now() >= deadline) throw error;
      }
      await this.pause();
    }
    if (!this.#closed) return this.#current;
    this.#hangUp(this.#current, this.#closed);
    throw this.#closed;
  }

  /** A new connection, which is not handed out unless it has dropped all that it should. */
  async dial(): Promise<Connection> {
    const connection = await Connection.open(this.address);

    try {
      for (const [method, params] of this.#narrowings) {
        await connection.request(method, params).reply;
      }
    } catch (error) {
      this.#hangUp(connection, error as Error);
      throw error;
    }
    return connection;
  }

  pause(): Promise<void> {
    return sleep(RETRY_EVERY_MS, undefined, { ref: false });
  }

  /** Starts a call that does not keep the program alive. */
  start<M extends Method>(on: Connection, method: M, params: Params<M>): Call<Reply<M>> {
    if (this.#closed) throw this.#closed;
    const call = on.request(method, params);
    const forget = () => this.#calls.delete(call);

    this.#calls.add(call);
    call.reply.then(forget, forget);
    if (method === "connection.assume") {
      const copy = { ...params };
      call.reply.then(() => this.#narrowings.push([method, copy]), ignore);
    } else if (method === "connection.restrict") {
      // The reply has the sandbox's id. Its name could later be another's.
      call.reply.then((left) => this.#narrowings.push([method, left as Restriction]), ignore);
    }
    return call;
  }

  async call<M extends Method>(
    method: M,
    params: Params<M>,
    { signal, on, undo }: SendOptions<Reply<M>> = {},
  ): Promise<Reply<M>> {
    signal?.throwIfAborted();
    const call = this.start(on ?? (await waitFor(this.connection(), signal)), method, params);

    try {
      return await waitFor(call.reply, signal);
    } catch (error) {
      call.cancel();
      if (undo) {
        this.#undoing = Promise.allSettled([this.#undoing, call.reply.then(undo)]).then(ignore);
      }
      // An error that was made in the socket's reader would show none of the caller's frames.
      if (error instanceof Error && error !== signal?.reason && "retryable" in error) {
        Error.captureStackTrace(error);
      }
      throw error;
    }
  }

  /** Repeats `attempt`, which must be harmless to repeat, while the daemon is away. */
  async insist<T>(attempt: () => Promise<T>): Promise<T> {
    let deadline;

    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        deadline ??= Date.now() + this.#reconnectMs;
        if (!this.#current || !this.outlives(error) || Date.now() >= deadline) throw error;
      }
      await this.pause();
    }
  }

  /** Gives the calls that were aborted a moment to take back what they have made. */
  undone(): Promise<unknown> {
    return waitFor(this.#undoing, AbortSignal.timeout(UNDO_MS)).catch(ignore);
  }

  close(): void {
    this.#closed ??= new InvalidStateError("the client is closed");
    if (this.#current) this.#hangUp(this.#current, this.#closed);
    for (const call of this.#calls) {
      call.cancel();
      call.fail(this.#closed);
    }
  }

  #hangUp(connection: Connection, why: Error): void {
    if (!isInherited(this.address)) connection.close(why);
  }
}
