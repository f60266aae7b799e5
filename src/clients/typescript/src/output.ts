import { StringDecoder } from "node:string_decoder";

import { HutchError } from "./error.js";
import type { Ending, Outcome } from "./generated/types.js";

export type StreamName = "stdout" | "stderr";

/** A piece of a command's output. */
export interface Output {
  stream: StreamName;
  data: Buffer;
  /** As UTF-8. A character that is split between two pieces comes whole with the second. */
  text: string;
  /** How many bytes before these had left the guest's journal. */
  dropped: number;
}

export interface Line {
  stream: StreamName;
  /** Without its line ending. */
  text: string;
}

export const OUTPUT_MAX = 64 << 20;
const LINE_MAX = 1 << 20;
const LAST_WORDS_MAX = 1000;

/** The state of reading one of a command's two outputs. */
export class Transcript {
  /** Bytes that its reader never got. */
  dropped = 0;
  readonly #decoder = new StringDecoder("utf8");
  #line = "";
  #kept = Buffer.alloc(0);
  #start = 0;
  #end = 0;

  /** `offset` is that of the next byte for the reader. */
  constructor(
    readonly stream: StreamName,
    public offset: number,
  ) {}

  #advance(data: Buffer, offset: number): number {
    const gap = offset - this.offset;

    this.offset = offset + data.length;
    this.dropped += gap;
    return gap;
  }

  decode(data: Buffer, offset: number): Output {
    const dropped = this.#advance(data, offset);
    const text = (dropped ? this.flush() : "") + this.#decoder.write(data);

    return { stream: this.stream, data, text, dropped };
  }

  /** Gives up on a character that was cut short. */
  flush(): string {
    return this.#decoder.end();
  }

  /** The lines that `text` completes. */
  split(text: string): Line[] {
    const parts = text.split("\n");

    parts[0] = this.#line + parts[0];
    this.#line = parts.pop() ?? "";
    const lines = parts.map((part) => ({ stream: this.stream, text: part.replace(/\r$/, "") }));
    return this.#line.length < LINE_MAX ? lines : [...lines, ...this.lastLine()];
  }

  lastLine(): Line[] {
    const text = this.#line;

    this.#line = "";
    return text ? [{ stream: this.stream, text }] : [];
  }

  /** For the result, which gets the newest `most` bytes. */
  keep(data: Buffer, offset: number, most: number): void {
    this.#advance(data, offset);
    if (this.#end + data.length > this.#kept.length) {
      const larger = Buffer.alloc(2 * (this.#end - this.#start) + data.length);
      this.#end = this.kept().copy(larger);
      this.#start = 0;
      this.#kept = larger;
    }
    this.#end += data.copy(this.#kept, this.#end);
    const excess = Math.max(this.#end - this.#start - most, 0);
    this.#start += excess;
    this.dropped += excess;
  }

  kept(): Buffer {
    return this.#kept.subarray(this.#start, this.#end);
  }
}

/** How a command ended, with the output that had not been read before. */
export class Result {
  /** As a shell gives it: 128 + n after signal n. */
  readonly exitCode: number;
  readonly ending: Ending;
  readonly signal: number | undefined;
  /** Whether it exited with 0. */
  readonly ok: boolean;
  readonly stdout: string;
  readonly stderr: string;
  /** Bytes that were lost: they had left the guest's journal, or were over `maxOutput`. */
  readonly stdoutDropped: number;
  readonly stderrDropped: number;
  readonly durationMs: number;
  readonly cpuMs: number;
  readonly peakMemoryBytes: number;
  readonly #bytes: Record<StreamName, Buffer>;

  /** @internal */
  constructor(outcome: Outcome, { stdout, stderr }: Record<StreamName, Transcript>) {
    this.#bytes = { stdout: stdout.kept(), stderr: stderr.kept() };
    this.exitCode = outcome.exitCode;
    this.ending = outcome.ending;
    this.signal = outcome.signal;
    this.ok = outcome.exitCode === 0 && outcome.ending === "exited";
    this.stdout = this.#bytes.stdout.toString();
    this.stderr = this.#bytes.stderr.toString();
    this.stdoutDropped = Math.max(stdout.dropped, outcome.stdoutDropped);
    this.stderrDropped = Math.max(stderr.dropped, outcome.stderrDropped);
    this.durationMs = outcome.durationUs / 1000;
    this.cpuMs = (outcome.cpuUs ?? 0) / 1000;
    this.peakMemoryBytes = outcome.peakMemoryBytes ?? 0;
  }

  get stdoutBytes(): Buffer {
    return this.#bytes.stdout;
  }

  get stderrBytes(): Buffer {
    return this.#bytes.stderr;
  }

  /** Throws `CommandFailedError` unless it is `ok`. */
  check(): this {
    if (this.ok) return this;
    throw new (this.ending === "timed_out" ? CommandTimedOutError : CommandFailedError)(this);
  }
}

function describe(result: Result): string {
  switch (result.ending) {
    case "signaled":
      return `was ended by signal ${result.signal}`;
    case "timed_out":
      return `timed out after ${Math.round(result.durationMs)} ms, and was killed`;
    case "out_of_memory":
      return "was killed: the sandbox ran out of memory";
    default:
      return `exited with ${result.exitCode}`;
  }
}

/** A command ran, and did not exit with 0. */
export class CommandFailedError extends HutchError {
  readonly result: Result;

  constructor(result: Result) {
    const code = result.ending === "timed_out" ? "command_timed_out" : "command_failed";
    const lastWords = result.stderr.slice(-LAST_WORDS_MAX).trim();

    super(code, `the command ${describe(result)}${lastWords && `:\n${lastWords}`}`, false);
    this.result = result;
  }
}

/** A command's time ran out. `result` has its output until then. */
export class CommandTimedOutError extends CommandFailedError {}
