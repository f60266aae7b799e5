import { Duplex, PassThrough } from "node:stream";

import type { Options, Scope } from "./scope.js";
import { ignore, waitFor } from "./waiting.js";

export type PortOptions = Options<"port.connect", "port" | "input" | "output" | "connected">;

/** Carries a TCP connection in streams, since Node cannot receive the socket of `port.open`. */
export async function connect(scope: Scope, port: number, options: PortOptions): Promise<Duplex> {
  const { signal, ...params } = options;
  const input = new PassThrough();
  const unread: (() => void)[] = [];
  let onConnected = ignore;
  const connected = new Promise<void>((resolve) => (onConnected = resolve));

  signal?.throwIfAborted();
  const call = scope.start(await waitFor(scope.connection(), signal), "port.connect", {
    ...params,
    port,
    input: input.on("error", ignore),
    connected: { data: ignore, end: () => onConnected() },
    output: {
      data: (data, _, done) => (socket.push(data) ? done() : unread.push(done)),
      end: () => socket.push(null),
    },
  });
  const socket = new Duplex({
    read() {
      for (const done of unread.splice(0)) done();
    },
    write(data: Buffer, _, written) {
      input.write(data, () => written());
    },
    final(ended) {
      input.end(() => ended());
    },
    destroy(error, destroyed) {
      // After both ends, our last bytes may still be on their way, and a cancel would reset them.
      if (!socket.readableEnded || !socket.writableFinished) call.cancel();
      destroyed(error);
    },
  });

  try {
    await waitFor(Promise.race([connected, call.reply]), signal);
  } catch (error) {
    socket.destroy();
    throw error;
  }
  // Like a socket, it keeps the program alive. The caller gets a turn to listen for errors.
  waitFor(call.reply).catch((error: Error) => setImmediate(() => socket.destroy(error)));
  return socket;
}
