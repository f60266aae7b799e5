import { InvalidArgumentError } from "./generated/errors.js";
import { Bell, waitFor } from "./waiting.js";

/** Text is sent as UTF-8. */
export type Data = string | Uint8Array;

/** Bytes for a sandbox. Node's and the web's readable streams are async iterables. */
export type Source = Data | Iterable<Data> | AsyncIterable<Data>;

/**
 * Takes bytes from a sandbox. A function gets them in order, and the sender waits for a promise that
 * it returns. A jump in `offset` is a gap.
 */
export type Sink = ((data: Buffer, offset: number) => unknown) | Receiver;

/** Is given bytes as they arrive. The sender stops when 256 KiB of them are not `done`. */
export interface Receiver {
  data(data: Buffer, offset: number, done: () => void): void;
  /** For a download that can end before its call, as a port's does. */
  end?(): void;
}

/** How many bytes a sender may be ahead of its receiver. */
export const WINDOW = 256 << 10;
export const PIECE_MAX = 64 << 10;

export function asBytes(data: Data): Uint8Array {
  if (typeof data === "string") return Buffer.from(data);
  if (data instanceof Uint8Array) return data;
  throw new InvalidArgumentError(`expected a string or a Uint8Array, got ${typeof data}`);
}

export function chunksOf(source: Source): Iterable<Data> | AsyncIterable<Data> {
  if (typeof source === "string" || source instanceof Uint8Array) return [source];
  if (Symbol.asyncIterator in Object(source) || Symbol.iterator in Object(source)) return source;
  throw new InvalidArgumentError("expected a string, a Uint8Array, or an iterable of those");
}

/** What has arrived and has not been read. Its sender's credit bounds it. */
export class Inbox<T> {
  readonly #items: { item: T; done: () => void }[] = [];
  readonly #changed = new Bell();
  #end: { error?: unknown } | undefined;

  put(item: T, done: () => void): void {
    this.#items.push({ item, done });
    this.#changed.ring();
  }

  /** Ends it when `work` settles. What has arrived is read before a failure. */
  endWith(work: Promise<unknown>): void {
    this.#end = undefined;
    void work
      .then(
        () => (this.#end = {}),
        (error: unknown) => (this.#end = { error }),
      )
      .then(() => this.#changed.ring());
  }

  /** The next item, or undefined at the end. Aborting loses nothing. */
  async take(signal?: AbortSignal): Promise<T | undefined> {
    for (;;) {
      signal?.throwIfAborted();
      const next = this.#items.shift();
      if (next) {
        next.done();
        return next.item;
      }
      if (this.#end && "error" in this.#end) throw this.#end.error;
      if (this.#end) return undefined;
      await waitFor(this.#changed.next(), signal);
    }
  }
}
