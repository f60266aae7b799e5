import { type Field, errorFromWire, fromWire } from "./codec.js";
import type { Connection } from "./connection.js";
import { InvalidArgumentError } from "./generated/errors.js";
import {
  PIECE_MAX,
  type Receiver,
  type Sink,
  type Source,
  WINDOW,
  asBytes,
  chunksOf,
} from "./streams.js";
import { Bell, ignore } from "./waiting.js";

/** What the connection tells one end of a stream. */
export interface Stream {
  data?(data: Buffer, offset: number): void;
  end?(): void;
  credit?(bytes: number): void;
}

/** One request, with the streams that it owns. */
export class Call<T = unknown> {
  /** Settles when the daemon has answered, and every sink has had all its bytes. */
  readonly reply: Promise<T>;
  readonly streams = new Map<number, Stream>();
  readonly #connection: Connection;
  readonly #id: number;
  readonly #resultType: string;
  readonly #uploads: (() => Promise<void>)[] = [];
  readonly #changed = new Bell();
  #delivered: Promise<unknown> = Promise.resolve();
  #settle: (outcome: Promise<unknown>) => void = ignore;
  #answered = false;
  #cancelled = false;
  /** What a source or sink threw, which comes before the daemon's answer. */
  #fault: { error: unknown } | undefined;

  constructor(connection: Connection, id: number, resultType: string) {
    this.#connection = connection;
    this.#id = id;
    this.#resultType = resultType;
    this.reply = new Promise<unknown>((resolve) => (this.#settle = resolve)) as Promise<T>;
    this.reply.catch(ignore);
  }

  /** Asks the daemon to give it up. It is still answered, and its streams stop at once. */
  cancel(): void {
    if (!this.#answered && !this.#cancelled) {
      this.#connection.notify("rpc.cancel", { id: this.#id });
    }
    this.#cancelled = true;
    this.#changed.ring();
  }

  openStream(field: Field, value: unknown): number {
    const id = this.#connection.nextId();

    this.streams.set(
      id,
      field.type === "upload"
        ? this.#upload(id, value as Source)
        : this.#download(id, value as Sink),
    );
    return id;
  }

  /** The request is on its way, so its uploads may follow. */
  sent(): void {
    for (const upload of this.#uploads) upload().catch((error: unknown) => this.#abort(error));
  }

  answer(error: unknown, result: unknown): void {
    this.#finish(() => {
      if (error) throw errorFromWire(error);
      return fromWire(this.#resultType, result);
    });
  }

  fail(error: Error): void {
    this.#finish(() => {
      throw error;
    });
  }

  #finish(outcome: () => unknown): void {
    this.#answered = true;
    this.#changed.ring();
    this.#settle(
      this.#delivered.then(() => {
        if (this.#fault) throw this.#fault.error;
        return outcome();
      }),
    );
  }

  #abort(error: unknown): void {
    this.#fault ??= { error };
    this.cancel();
  }

  #upload(stream: number, source: Source): Stream {
    const chunks = chunksOf(source);
    const isOpen = () => !this.#answered && !this.#cancelled;
    let credit = WINDOW;
    let offset = 0;

    this.#uploads.push(async () => {
      for await (const chunk of chunks) {
        for (let rest = asBytes(chunk); rest.length > 0 && isOpen();) {
          const data = rest.subarray(0, Math.min(credit, PIECE_MAX));
          if (data.length === 0) {
            await this.#changed.next();
            continue;
          }
          this.#connection.notify("stream.data", { stream, offset, data });
          credit -= data.length;
          offset += data.length;
          rest = rest.subarray(data.length);
        }
        if (!isOpen()) return;
      }
      if (isOpen()) this.#connection.notify("stream.end", { stream });
    });
    return {
      credit: (bytes) => {
        credit += bytes;
        this.#changed.ring();
      },
    };
  }

  #download(stream: number, sink: Sink): Stream {
    const receiver = typeof sink === "function" ? this.#inTurn(sink) : sink;
    let owed = 0;

    if (typeof receiver.data !== "function") {
      throw new InvalidArgumentError("a download needs a function, or an object with data()");
    }
    // Credit goes back in large pieces, so a short output costs no frame.
    const release = (size: number) => {
      owed += size;
      if (owed < PIECE_MAX || this.#answered) return;
      this.#connection.notify("stream.credit", { stream, bytes: owed });
      owed = 0;
    };
    const guarded = (deliver: () => void) => {
      try {
        if (!this.#cancelled) deliver();
      } catch (error) {
        this.#abort(error);
      }
    };
    return {
      data: (data, offset) =>
        guarded(() => receiver.data(data, offset, () => release(data.length))),
      end: () => guarded(() => receiver.end?.()),
    };
  }

  #inTurn(sink: (data: Buffer, offset: number) => unknown): Receiver {
    return {
      data: (data, offset, done) => {
        this.#delivered = this.#delivered
          .then(() => this.#cancelled || sink(data, offset))
          .then(done, (error: unknown) => this.#abort(error));
      },
    };
  }
}
