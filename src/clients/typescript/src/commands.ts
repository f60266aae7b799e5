import { randomUUID } from "node:crypto";

import { Feed } from "./feed.js";
import { Follower, type Offsets } from "./follower.js";
import { InvalidArgumentError } from "./generated/errors.js";
import type { ProcessInfo, ProcessStartParams } from "./generated/types.js";
import type { Result } from "./output.js";
import { Process, type WaitOptions } from "./process.js";
import type { Scope } from "./scope.js";
import { type Data, type Source, chunksOf } from "./streams.js";
import { type CallOptions, waitFor } from "./waiting.js";

/** A string for the guest's `/bin/sh`, or a program and its arguments. */
export type Command = string | readonly string[];

export interface CommandOptions
  extends
    CallOptions,
    Omit<ProcessStartParams, "sandbox" | "argv" | "process" | "stdin" | "keepStdin"> {
  /** Its name for `process()`. */
  id?: string | undefined;
}

export interface RunOptions extends CommandOptions, WaitOptions {
  stdin?: Source | undefined;
  /** Throw `CommandFailedError` unless it exits with 0. */
  check?: boolean | undefined;
}

export interface StreamOptions extends CommandOptions {
  stdin?: Source | undefined;
  /** Leave its input open for `write()`, as a terminal's is. */
  keepStdin?: boolean | undefined;
}

export interface StartOptions extends StreamOptions {
  stdin?: Data | undefined;
}

export interface AttachOptions {
  /** Where to go on from, as another handle's `offsets` gave it. */
  offsets?: Offsets | undefined;
  /** Become the one handle that feeds it. */
  keepStdin?: boolean | undefined;
  /** Following it does not keep the sandbox awake. */
  service?: boolean | undefined;
}

const START: Offsets = { stdout: 0, stderr: 0 };

function argvOf(command: Command): readonly string[] {
  return typeof command === "string" ? ["/bin/sh", "-c", command] : command;
}

/** The ways to start a command in a sandbox. */
export class Commands {
  readonly #scope: Scope;

  /** @internal */
  constructor(scope: Scope) {
    this.#scope = scope;
  }

  /** Runs a command to its end. Aborting kills it; so does `timeoutMs`, with `CommandTimedOutError`. */
  async run(command: Command, options: RunOptions = {}): Promise<Result> {
    const { check, maxOutput, ...rest } = options;
    const process = await this.#launch(command, rest, false);

    try {
      const result = await process.wait({ maxOutput });
      return check || result.ending === "timed_out" ? result.check() : result;
    } finally {
      if (!options.signal?.aborted) await process.close();
    }
  }

  /**
   * Starts a command as `run()` does, and returns it to be read as it goes. Closing the handle,
   * aborting, or the end of this program kills it. If it cannot start, the first read says why.
   */
  async stream(command: Command, options: StreamOptions = {}): Promise<Process> {
    const { keepStdin, ...rest } = options;

    if (keepStdin && options.stdin !== undefined) {
      throw new InvalidArgumentError("give stdin, or keepStdin and then write, but not both");
    }
    return this.#launch(command, rest, Boolean(keepStdin || options.terminal));
  }

  /**
   * Starts a command in the background, where it outlives its handle and this program. Until the
   * handle first reads or writes, the guest keeps only the newest MiB of each output.
   */
  async start(command: Command, options: StartOptions = {}): Promise<Process> {
    const { id, ...rest } = options;
    const keepStdin = options.keepStdin ?? Boolean(options.terminal && options.stdin === undefined);
    const params = { ...rest, argv: argvOf(command), process: id, keepStdin };
    const { process } = await this.#scope.call("process.start", params);

    return this.process(process, { keepStdin, service: options.service });
  }

  /** A handle for a command that is there already. */
  process(id: string, { offsets = START, keepStdin, service }: AttachOptions = {}): Process {
    const feed = keepStdin ? new Feed() : undefined;
    return new Process(new Follower(this.#scope, id, feed, service, offsets), offsets);
  }

  async processes(options: CallOptions = {}): Promise<readonly ProcessInfo[]> {
    return (await this.#scope.call("process.list", options)).processes;
  }

  async #launch(command: Command, options: StreamOptions, writes: boolean): Promise<Process> {
    // With an id of our own choosing, it can be found again whenever its call is cut off.
    const { id = randomUUID(), stdin, signal, ...params } = options;
    const input = stdin === undefined ? undefined : chunksOf(stdin);
    const feed = writes || input ? new Feed() : undefined;
    const follower = new Follower(this.#scope, id, feed, params.service, START);
    const process = new Process(follower, START);
    const on = await waitFor(this.#scope.connection(), signal);

    signal?.throwIfAborted();
    follower.run(on, { ...params, argv: argvOf(command) });
    if (input) process.feedFrom(input);
    if (signal) process.obey(signal);
    return process;
  }
}
