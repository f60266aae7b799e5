import { decodeValues, fromWire } from "./codec.js";
import { HutchError } from "./error.js";
import { ProtocolError } from "./generated/errors.js";
import type { FileChange } from "./generated/types.js";
import type { Options, Scope } from "./scope.js";
import { WINDOW } from "./streams.js";

const RECORD_LIMITS = { maxArrayLength: 64, maxMapLength: 64 };

/** The guest writes these bytes itself, so it could send anything, or a record without an end. */
export async function* decodeChanges(chunks: AsyncIterable<Buffer>): AsyncGenerator<FileChange> {
  let unfinished = 0;
  let failure: { error: unknown } | undefined;

  async function* bounded(): AsyncGenerator<Buffer> {
    try {
      for await (const chunk of chunks) {
        yield chunk;
        unfinished += chunk.length;
        if (unfinished > 2 * WINDOW) throw new ProtocolError("the sandbox sent an endless change");
      }
    } catch (error) {
      failure = { error };
    }
  }

  try {
    for await (const record of decodeValues(bounded(), RECORD_LIMITS)) {
      unfinished = 0;
      yield fromWire("file_change", record) as FileChange;
    }
  } catch (cause) {
    if (cause instanceof HutchError) throw cause;
    throw new ProtocolError("the sandbox sent something that is no change", { cause });
  }
  if (failure) throw failure.error;
}

/** Iterating gives each change since it was opened, until it is closed or the path is removed. */
export class Watch implements AsyncIterable<FileChange>, AsyncDisposable {
  readonly #closing = new AbortController();
  readonly #changes: AsyncGenerator<FileChange>;
  readonly #release: () => void;

  /** @internal */
  static async open(scope: Scope, options: Options<"file.watch", "stream">): Promise<Watch> {
    options.signal?.throwIfAborted();
    const watch = new Watch(scope, options);

    await watch.read(); // `ready`
    return watch;
  }

  private constructor(scope: Scope, { signal, ...params }: Options<"file.watch", "stream">) {
    const onAbort = () => this.#closing.abort(signal?.reason);

    signal?.addEventListener("abort", onAbort);
    this.#release = () => signal?.removeEventListener("abort", onAbort);
    this.#changes = decodeChanges(
      scope.download("file.watch", { ...params, signal: this.#closing.signal }),
    );
  }

  /** The next change, or undefined at the end. */
  async read(): Promise<FileChange | undefined> {
    try {
      const next = await this.#changes.next();
      if (!next.done) return next.value;
    } catch (error) {
      if (error !== this) throw error;
    }
    return undefined;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<FileChange> {
    for (let change; (change = await this.read());) yield change;
  }

  close(): Promise<void> {
    this.#release();
    this.#closing.abort(this);
    return Promise.resolve();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
