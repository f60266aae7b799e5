import { warn } from "./error.js";
import { Api } from "./generated/api.js";
import type {
  Binding,
  Event,
  EventReadParams,
  Image,
  SandboxInfo,
  SandboxListParams,
  Secret,
  Snapshot,
  SnapshotListParams,
} from "./generated/types.js";
import { type ClientOptions, Session } from "./session.js";
import type { Data } from "./streams.js";
import { type CallOptions, waitFor } from "./waiting.js";

export interface EventOptions
  extends CallOptions, Pick<EventReadParams, "after" | "kinds" | "sandbox"> {
  /** Wait for more, through restarts of the daemon. */
  follow?: boolean | undefined;
}

export interface SecretOptions extends CallOptions, Omit<Binding, "rules"> {
  /** Where it may be sent. Without this, the value of a secret that exists is replaced. */
  hosts?: readonly string[] | undefined;
  /** How long this value may be sent. */
  ttlMs?: number | undefined;
  /** Never write it to disk. */
  memoryOnly?: boolean | undefined;
}

type Filters<T> = Omit<T, "cursor"> & CallOptions;

const EVENT_WAIT_MS = 600_000;
const EVENT_PAGE = 1000;

export function snapshotId(snapshot: Snapshot | string): string {
  return typeof snapshot === "object" ? snapshot.id : snapshot;
}

async function* pages<P extends { next?: string | undefined }>(
  fetch: (cursor: string | undefined) => Promise<P>,
): AsyncGenerator<P> {
  let cursor;

  do {
    const page: P = await fetch(cursor);
    yield page;
    cursor = page.next;
  } while (cursor);
}

/**
 * One connection, for any number of calls at once. It is made by the first call, and made again by
 * the first call after it was lost.
 */
export class Client implements AsyncDisposable {
  /** Every method of the protocol. */
  readonly api: Api;
  /** @internal */
  readonly session: Session;

  constructor(options: ClientOptions = {}) {
    this.session = new Session(options);
    this.api = new Api((method, params, call) => this.session.call(method, params, call));
  }

  /** Cancels the calls under way, and ends this connection's ephemeral sandboxes. */
  close(): Promise<void> {
    this.session.close();
    return Promise.resolve();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Drops, for good, to one sandbox and these methods or families of them, such as `file`. */
  async restrict(sandbox: string, verbs: readonly string[]): Promise<void> {
    await this.api.connectionRestrict({ sandbox, verbs });
  }

  /** Oldest first. Like the other lists, it fetches a page at a time. */
  async *sandboxes(options: Filters<SandboxListParams> = {}): AsyncGenerator<SandboxInfo> {
    const { signal, ...filters } = options;
    const fetch = (cursor?: string) => this.api.sandboxList({ ...filters, cursor }, { signal });

    for await (const page of pages(fetch)) yield* page.sandboxes;
  }

  async *snapshots(options: Filters<SnapshotListParams> = {}): AsyncGenerator<Snapshot> {
    const { signal, ...filters } = options;
    const fetch = (cursor?: string) => this.api.snapshotList({ ...filters, cursor }, { signal });

    for await (const page of pages(fetch)) yield* page.snapshots;
  }

  async *images(options?: CallOptions): AsyncGenerator<Image> {
    const fetch = (cursor?: string) => this.api.imageList({ cursor }, options);

    for await (const page of pages(fetch)) yield* page.images;
  }

  async *secrets(options?: CallOptions): AsyncGenerator<Secret> {
    const fetch = (cursor?: string) => this.api.secretList({ cursor }, options);

    for await (const page of pages(fetch)) yield* page.secrets;
  }

  async setSecret(name: string, value: Data, options: SecretOptions = {}): Promise<Secret> {
    const { signal, hosts, ttlMs, memoryOnly, ...placement } = options;
    const binds = hosts || Object.values(placement).some((given) => given !== undefined);
    const binding = binds ? { rules: hosts ?? [], ...placement } : undefined;
    const expiresMs = ttlMs === undefined ? undefined : Date.now() + ttlMs;

    return warn(
      await this.api.secretSet({ name, value, binding, expiresMs, memoryOnly }, { signal }),
    );
  }

  async deleteSecret(name: string, options?: CallOptions): Promise<void> {
    await this.api.secretDelete({ name }, options);
  }

  async deleteSnapshot(snapshot: Snapshot | string, options?: CallOptions): Promise<void> {
    await this.api.snapshotDelete({ snapshot: snapshotId(snapshot) }, options);
  }

  /** The `after` that means from now on. */
  async eventCursor(options?: CallOptions): Promise<number> {
    return (await this.api.eventRead({ after: Number.MAX_SAFE_INTEGER }, options)).next;
  }

  /** Those after the `seq` given, or all that are kept. A gap is a `HutchWarning`. */
  async *events(options: EventOptions = {}): AsyncGenerator<Event> {
    const { signal, follow, ...filters } = options;
    const params = { ...filters, limit: EVENT_PAGE, waitMs: follow ? EVENT_WAIT_MS : undefined };

    for (;;) {
      const on = await waitFor(this.session.connection(), signal);
      let page;

      try {
        page = await this.session.call("event.read", params, { on, signal });
      } catch (error) {
        if (!follow || !this.session.outlives(error)) throw error;
        await waitFor(this.session.pause(), signal);
        continue;
      }
      if (page.missed && params.after !== undefined) {
        warn({ warnings: [`up to ${page.missed} events are no longer kept`] });
      }
      params.after = page.next;
      params.sandbox = page.sandbox ?? params.sandbox;
      yield* page.events;
      if (!follow && page.events.length === 0) return;
    }
  }
}
