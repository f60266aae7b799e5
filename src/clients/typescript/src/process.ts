import { constants } from "node:os";

import { HutchError } from "./error.js";
import type { Follower, Offsets, Piece } from "./follower.js";
import { InvalidArgumentError, InvalidStateError } from "./generated/errors.js";
import type { Outcome, ProcessInfo } from "./generated/types.js";
import { type Line, OUTPUT_MAX, type Output, Result, Transcript } from "./output.js";
import { type Data, type Source, chunksOf } from "./streams.js";
import { type CallOptions, ignore, waitFor } from "./waiting.js";

export interface WaitOptions extends CallOptions {
  /** Keep the newest so many bytes of each output; 64 MiB by default. */
  maxOutput?: number | undefined;
}

/**
 * A command in a sandbox. Iterating gives its `Output` as it comes, until it ends.
 *
 * A command whose output is not read waits, as on a pipe. If the daemon restarts, its input and
 * output go on from where they were. After `SuspendedError`, reading again does the same.
 */
export class Process implements AsyncIterable<Output>, AsyncDisposable {
  readonly id: string;
  readonly #follower: Follower;
  readonly #transcripts: { stdout: Transcript; stderr: Transcript };
  readonly #lines: Line[] = [];
  /** Why we have closed it ourselves, which is what its readers should hear. */
  #fault: { error: unknown } | undefined;
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(follower: Follower, offsets: Offsets) {
    this.id = follower.process;
    this.#follower = follower;
    this.#transcripts = {
      stdout: new Transcript("stdout", offsets.stdout),
      stderr: new Transcript("stderr", offsets.stderr),
    };
  }

  /** How far each output has been read: where another handle would go on. */
  get offsets(): Offsets {
    return { stdout: this.#transcripts.stdout.offset, stderr: this.#transcripts.stderr.offset };
  }

  /** The next piece of output, or undefined at the end. Aborting this loses nothing. */
  async read({ signal }: CallOptions = {}): Promise<Output | undefined> {
    const piece = await this.#take(signal);

    if (piece) return this.#transcripts[piece.stream].decode(piece.data, piece.offset);
    for (const transcript of Object.values(this.#transcripts)) {
      const text = transcript.flush();
      if (text) return { stream: transcript.stream, data: Buffer.alloc(0), text, dropped: 0 };
    }
    return undefined;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Output> {
    for (let output; (output = await this.read());) yield output;
  }

  /** The output by lines. One of over a million characters comes in parts. */
  async *lines(options?: CallOptions): AsyncGenerator<Line> {
    for (;;) {
      for (let line; (line = this.#lines.pop());) yield line;
      const output = await this.read(options);
      if (!output) break;
      for (const line of this.#transcripts[output.stream].split(output.text).reverse()) {
        this.#lines.push(line);
      }
    }
    for (const transcript of Object.values(this.#transcripts)) yield* transcript.lastLine();
  }

  /** Reads to the end. Aborting this leaves the command running, and loses nothing. */
  async wait({ signal, maxOutput = OUTPUT_MAX }: WaitOptions = {}): Promise<Result> {
    for (let piece; (piece = await this.#take(signal));) {
      this.#transcripts[piece.stream].keep(piece.data, piece.offset, maxOutput);
    }
    return new Result(await this.#follower.outcome(), this.#transcripts);
  }

  /** Feeds standard input, and waits while the command is behind. What it no longer wants is dropped. */
  async write(data: Data, { signal }: CallOptions = {}): Promise<void> {
    const { feed } = this.#follower;

    if (!feed) {
      throw new InvalidStateError(`to write to process ${this.id}, ask for it with keepStdin`);
    }
    feed.put(data);
    await this.#flush(signal);
  }

  /** On a terminal, it types the end-of-file key. */
  async closeStdin(options: CallOptions = {}): Promise<void> {
    const { feed, scope } = this.#follower;

    if (feed) {
      feed.end();
      await this.#flush(options.signal);
    } else {
      await scope.call("process.close_stdin", { ...options, process: this.id });
    }
  }

  info(options?: CallOptions): Promise<ProcessInfo> {
    return this.#follower.scope.call("process.get", { ...options, process: this.id });
  }

  /** Signals its process group. */
  async signal(signal: NodeJS.Signals | number): Promise<void> {
    const { scope } = this.#follower;
    const number = typeof signal === "number" ? signal : constants.signals[signal];

    if (number === undefined) throw new InvalidArgumentError(`there is no signal ${signal}`);
    await scope.session.call("process.signal", {
      sandbox: scope.sandbox,
      process: this.id,
      signal: number,
    });
  }

  /** Kills it with all its descendants, and resolves when it has ended. */
  async kill(options?: CallOptions): Promise<void> {
    await this.#follower.scope.call("process.kill", { ...options, process: this.id });
  }

  async resize(rows: number, columns: number): Promise<void> {
    const terminal = { rows, columns };
    await this.#follower.scope.call("process.resize", { process: this.id, terminal });
  }

  /** Lets go of it. That kills a command of `stream()`, and leaves any other running. */
  close(): Promise<void> {
    return waitFor((this.#closing ??= this.#follower.close()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal Feeds it all of `source`. If that throws, the command is given up. */
  feedFrom(source: Source): void {
    const { feed } = this.#follower;
    const pump = async () => {
      for await (const chunk of chunksOf(source)) {
        if (!feed || feed.unwanted) return;
        feed.put(chunk);
        await feed.drained();
      }
      feed?.end();
    };

    pump().catch((error: unknown) => this.#giveUp(error));
  }

  /** @internal Gives the command up when `signal` aborts. */
  obey(signal: AbortSignal): void {
    const onAbort = () => this.#giveUp(signal.reason);

    signal.addEventListener("abort", onAbort);
    void this.#follower
      .outcome()
      .catch(ignore)
      .then(() => signal.removeEventListener("abort", onAbort));
  }

  #giveUp(error: unknown): void {
    this.#fault ??= { error };
    this.#closing ??= this.#follower.close();
    this.#follower.inbox.endWith(Promise.reject(error as Error));
  }

  #flush(signal: AbortSignal | undefined): Promise<void> {
    return this.#following((outcome) => waitFor(this.#follower.flush(outcome), signal));
  }

  #take(signal: AbortSignal | undefined): Promise<Piece | undefined> {
    return this.#following(() => this.#follower.inbox.take(signal));
  }

  async #following<T>(work: (outcome: Promise<Outcome>) => Promise<T>): Promise<T> {
    const outcome = this.#follower.outcome();

    try {
      return await work(outcome);
    } catch (error) {
      if (this.#fault) throw this.#fault.error;
      if (error instanceof HutchError && (error.retryable || error.code === "suspended")) {
        this.#follower.retry(outcome);
      }
      throw error;
    }
  }
}
