import { InvalidStateError } from "./generated/errors.js";
import { type Data, PIECE_MAX, WINDOW, asBytes } from "./streams.js";
import { Bell } from "./waiting.js";

/** More than can have been sent and not have arrived. */
const KEPT_MAX = 2 * WINDOW;

/** A command's input. It keeps the last bytes that it sent, for a call that takes another's place. */
export class Feed {
  readonly #sent: Uint8Array[] = [];
  #sentSize = 0;
  #queue: Uint8Array[] = [];
  /** Where the first of `#queue` lies in the command's input, once that is known. */
  #offset: number | undefined;
  #ended = false;
  #unwanted = false;
  #reader: symbol | undefined;
  readonly #changed = new Bell();

  get unwanted(): boolean {
    return this.#unwanted;
  }

  put(data: Data): void {
    const bytes = asBytes(data);

    if (this.#ended) throw new InvalidStateError("the command's input has been closed");
    for (let at = 0; at < bytes.length && !this.#unwanted; at += PIECE_MAX) {
      // A copy, since the writer may use its buffer again before this is out of danger.
      this.#queue.push(Buffer.from(bytes.subarray(at, at + PIECE_MAX)));
    }
    this.#changed.ring();
  }

  end(): void {
    this.#ended = true;
    this.#queue.push(new Uint8Array());
    this.#changed.ring();
  }

  /** Drops what waits, and all that comes later. */
  discard(): void {
    this.#unwanted = true;
    this.#reader = undefined;
    this.#changed.ring();
  }

  /** Resolves when all is on its way, or once `hopeless()` holds. */
  async drained(hopeless?: () => boolean): Promise<void> {
    while (this.#queue.length > 0 && !this.#unwanted && !hopeless?.()) await this.#changed.next();
  }

  /** Has those who wait in `drained()` look again. */
  nudge(): void {
    this.#changed.ring();
  }

  /** The input from `offset` on, for one call. Any earlier call gets no more. */
  from(offset: number): AsyncIterable<Uint8Array> {
    const missing = (this.#offset ?? offset) - offset;

    if (missing < 0 || missing > this.#sentSize) {
      throw new InvalidStateError("the command's input cannot go on from where it was cut off");
    }
    if (missing > 0) this.#queue.unshift(Buffer.concat(this.#sent).subarray(-missing));
    if (this.#ended && this.#queue.at(-1)?.length !== 0) this.end();
    this.#sent.length = this.#sentSize = 0;
    this.#offset = offset;
    this.#reader = Symbol();
    this.#changed.ring();
    return this.#read(this.#reader, offset);
  }

  async *#read(reader: symbol, offset: number): AsyncGenerator<Uint8Array> {
    while (this.#reader === reader) {
      const piece = this.#queue.shift();
      if (!piece) {
        await this.#changed.next();
        continue;
      }
      this.#changed.ring();
      if (piece.length === 0) return;
      this.#offset = offset += piece.length;
      this.#keep(piece);
      yield piece;
    }
  }

  #keep(piece: Uint8Array): void {
    this.#sent.push(piece);
    this.#sentSize += piece.length;
    for (let oldest; (oldest = this.#sent[0]) && this.#sentSize - oldest.length >= KEPT_MAX;) {
      this.#sent.shift();
      this.#sentSize -= oldest.length;
    }
  }
}
