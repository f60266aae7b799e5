import type { Call } from "./call.js";
import type { Connection } from "./connection.js";
import type { Method, Params, Reply } from "./generated/api.js";
import { DestroyedError } from "./generated/errors.js";
import type { SendOptions, Session } from "./session.js";
import { Inbox } from "./streams.js";
import { type CallOptions, waitFor } from "./waiting.js";

/** A method's parameters, but for the sandbox. */
export type Scoped<M extends Method> = Omit<Params<M>, "sandbox">;

/** The options of a function that stands for a method, and has arguments for the fields `K`. */
export type Options<M extends Method, K extends string = never> = Omit<Scoped<M>, K> & CallOptions;

/** Makes calls on one sandbox. */
export class Scope {
  /** `home` is the connection that an ephemeral sandbox ends with. */
  constructor(
    readonly session: Session,
    readonly sandbox: string,
    readonly home?: Connection,
  ) {}

  async connection(): Promise<Connection> {
    if (this.home?.lost && !this.session.closed) {
      throw new DestroyedError(
        `sandbox ${this.sandbox} ended with its connection to hutchd; ` +
          "one made with `ephemeral: false` outlives that",
        { cause: this.home.lost },
      );
    }
    return this.home ?? this.session.connection();
  }

  /** `signal` may be among the parameters, as users give it. */
  async call<M extends Method>(
    method: M,
    { signal, ...params }: Scoped<M> & CallOptions,
    undo?: SendOptions<Reply<M>>["undo"],
  ): Promise<Reply<M>> {
    const on = await waitFor(this.connection(), signal);
    return this.session.call(method, this.#complete<M>(params), { on, signal, undo });
  }

  /** Starts a call that does not keep the program alive. */
  start<M extends Method>(on: Connection, method: M, params: Scoped<M>): Call<Reply<M>> {
    return this.session.start(on, method, this.#complete<M>(params));
  }

  /** For a call that is harmless to repeat, if the daemon goes while it is under way. */
  insist<M extends Method>(method: M, params: Scoped<M>): Promise<Reply<M>> {
    return this.session.insist(
      async () => this.start(await this.connection(), method, params).reply,
    );
  }

  /** The bytes of a call's `stream`. Leaving early cancels the call. */
  async *download<M extends "file.read" | "file.download" | "file.watch">(
    method: M,
    { signal, ...params }: Options<M, "stream">,
  ): AsyncGenerator<Buffer, void> {
    const inbox = new Inbox<Buffer>();
    const stream = { data: (data: Buffer, _: number, done: () => void) => inbox.put(data, done) };
    const on = await waitFor(this.connection(), signal);
    const call = this.session.start(on, method, this.#complete<M>({ ...params, stream }));
    const cancel = () => call.cancel();

    signal?.addEventListener("abort", cancel);
    inbox.endWith(call.reply);
    try {
      for (let data; (data = await inbox.take(signal));) yield data;
    } finally {
      signal?.removeEventListener("abort", cancel);
      cancel();
    }
  }

  #complete<M extends Method>(params: object): Params<M> {
    return { ...params, sandbox: this.sandbox };
  }
}
