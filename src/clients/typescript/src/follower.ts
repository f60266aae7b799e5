// Follows a command through as many calls as that takes: docs/processes.md, "When the call is cut
// off". Output is counted as it arrives, not as it is read, so a slow reader delays no attach.
import { randomInt } from "node:crypto";

import type { Call } from "./call.js";
import type { Connection } from "./connection.js";
import type { Feed } from "./feed.js";
import {
  CancelledError,
  InvalidStateError,
  NotFoundError,
  UnavailableError,
} from "./generated/errors.js";
import type { Outcome, ProcessInfo } from "./generated/types.js";
import type { StreamName } from "./output.js";
import type { Scope, Scoped } from "./scope.js";
import { Inbox, type Receiver } from "./streams.js";
import { ignore } from "./waiting.js";

export interface Piece {
  stream: StreamName;
  data: Buffer;
  offset: number;
}

export type Offsets = Record<StreamName, number>;

export class Follower {
  readonly inbox = new Inbox<Piece>();
  readonly #arrived: Offsets;
  #nonce: number | undefined; // of a command that is ours
  #closed = false;
  #call: Call<Outcome> | undefined;
  #outcome: Promise<Outcome> | undefined;
  #failed: Promise<Outcome> | undefined;

  constructor(
    readonly scope: Scope,
    readonly process: string,
    readonly feed: Feed | undefined,
    readonly service: boolean | undefined,
    offsets: Offsets,
  ) {
    this.#arrived = { ...offsets };
  }

  /** Starts the command, which then ends when this is closed. */
  run(on: Connection, command: Scoped<"process.run">): void {
    const nonce = randomInt(1, 2 ** 32);

    this.#call = this.scope.start(on, "process.run", { ...command, ...this.#streams(0), nonce });
    this.#nonce = nonce;
    void this.#begin(this.#seeThrough(this.#call));
  }

  /** Attaches, unless it is following already. */
  outcome(): Promise<Outcome> {
    return this.#outcome ?? this.#begin(this.#attach().then((call) => this.#seeThrough(call)));
  }

  /** Resolves when all the input is on its way, unless `outcome` fails first. */
  async flush(outcome: Promise<Outcome>): Promise<void> {
    await this.feed?.drained(() => this.#failed === outcome);
    if (this.#failed === outcome) await outcome;
  }

  /** Lets the next `outcome()` attach again, after a failure that has been reported. */
  retry(failed: Promise<Outcome>): void {
    if (this.#outcome === failed && !this.#closed) this.#outcome = undefined;
  }

  /** Resolves when the daemon has let go, and has killed a command that is ours. */
  async close(): Promise<void> {
    this.#closed = true;
    this.feed?.discard();
    this.#call?.cancel();
    const failure = await this.#call?.reply.then(ignore, (error: unknown) => error);

    // A call that was cut off has left its command running.
    if (this.#nonce && this.scope.session.outlives(failure)) {
      await this.#lookUp()
        .then(() => this.scope.insist("process.kill", { process: this.process }))
        .catch(ignore);
    }
  }

  #begin(outcome: Promise<Outcome>): Promise<Outcome> {
    this.inbox.endWith(outcome);
    outcome.then(
      () => this.feed?.discard(),
      () => {
        this.#failed = outcome;
        this.feed?.nudge();
      },
    );
    return (this.#outcome = outcome);
  }

  async #seeThrough(call: Call<Outcome>): Promise<Outcome> {
    for (;;) {
      try {
        return await call.reply;
      } catch (error) {
        if (this.#closed || !this.scope.session.outlives(error)) throw error;
      }
      await this.scope.session.pause();
      call = await this.#attach().catch((cause: unknown) => {
        if (!(cause instanceof NotFoundError)) throw cause;
        throw new UnavailableError(
          `hutchd went away, and the sandbox now has no process ${this.process}: ` +
            "it never started, or it ended long ago",
          { cause },
        );
      });
    }
  }

  async #attach(): Promise<Call<Outcome>> {
    this.#checkOpen();
    const info = this.#call || this.feed ? await this.#lookUp() : undefined;
    const on = await this.scope.connection();

    this.#checkOpen();
    if (info && !info.stdinOpen) this.feed?.discard();
    return (this.#call = this.scope.start(on, "process.attach", {
      ...this.#streams(info?.stdinSize ?? 0),
      stdoutOffset: this.#arrived.stdout,
      stderrOffset: this.#arrived.stderr,
      own: this.#nonce !== undefined,
      service: this.service,
    }));
  }

  #checkOpen(): void {
    if (this.#closed) throw new CancelledError(`the handle of process ${this.process} is closed`);
  }

  async #lookUp(): Promise<ProcessInfo> {
    const info = await this.scope.insist("process.get", { process: this.process });

    if (this.#nonce && info.nonce !== this.#nonce) {
      throw new NotFoundError(`process ${this.process} is now another command`);
    }
    if (info.stdoutSize < this.#arrived.stdout || info.stderrSize < this.#arrived.stderr) {
      throw new InvalidStateError(`process ${this.process} has not written as much as was read`);
    }
    return info;
  }

  #streams(stdinOffset: number) {
    return {
      process: this.process,
      stdinStream: this.feed?.unwanted ? undefined : this.feed?.from(stdinOffset),
      stdoutStream: this.#receiver("stdout"),
      stderrStream: this.#receiver("stderr"),
    };
  }

  #receiver(stream: StreamName): Receiver {
    return {
      data: (data, offset, done) => {
        this.#arrived[stream] = offset + data.length;
        this.inbox.put({ stream, data, offset }, done);
      },
    };
  }
}
