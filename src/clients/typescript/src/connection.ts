import { randomInt } from "node:crypto";
import { once } from "node:events";
import { fstatSync } from "node:fs";
import { Socket } from "node:net";

import { Call, type Stream } from "./call.js";
import { decodeValues, encodeFrame, errorFromWire, fromWire, toWire } from "./codec.js";
import { HutchError } from "./error.js";
import type { Method, Params, Reply } from "./generated/api.js";
import {
  BusyError,
  InvalidArgumentError,
  PermissionDeniedError,
  ProtocolError,
  UnavailableError,
  UnknownMethodError,
} from "./generated/errors.js";
import { signatures } from "./generated/tables.js";
import type { StreamCreditParams, StreamDataParams, StreamEndParams } from "./generated/types.js";
import { ignore } from "./waiting.js";

const REQUEST = 0;
const RESPONSE = 1;
const NOTIFICATION = 2;
const ID_MAX = 2 ** 32 - 1;

/** The daemon says why before it hangs up. A failed write would end a plain socket with that unread. */
class PatientSocket extends Socket {
  override _write(chunk: Buffer, encoding: BufferEncoding, done: () => void): void {
    super._write(chunk, encoding, () => done());
  }

  override _writev(chunks: { chunk: Buffer; encoding: BufferEncoding }[], done: () => void): void {
    super._writev?.(chunks, () => done());
  }
}

/** The environment goes on naming a descriptor, so all clients share it and none closes it. */
const inherited = new Map<number, Connection>();

export function isInherited(address: string): boolean {
  return address.startsWith("fd:");
}

function inherit(address: string): Connection {
  const fd = /^fd:\d+$/.test(address) ? Number(address.slice(3)) : -1;

  try {
    let connection = inherited.get(fd);
    if (!connection && !fstatSync(fd).isSocket()) throw new Error("not a socket");
    connection ??= new Connection(new PatientSocket({ fd, readable: true, writable: true }));
    inherited.set(fd, connection);
    return connection;
  } catch (cause) {
    throw new InvalidArgumentError(`${address} is not an open connection to hutchd`, { cause });
  }
}

function explainRefusal(path: string, cause: NodeJS.ErrnoException): HutchError {
  const what = `cannot connect to ${path} (${cause.code})`;

  if (cause.code === "EACCES" || cause.code === "EPERM") {
    return new PermissionDeniedError(`${what}: the socket is closed to this user`, { cause });
  }
  if (cause.code === "EAGAIN") return new BusyError(`${what}: its backlog is full`, { cause });
  return new UnavailableError(`${what}: start hutchd, or name its socket in HUTCH_SOCKET`, {
    cause,
  });
}

/** One socket, and the calls under way on it. */
export class Connection {
  readonly socket: Socket;
  /** Why it has ended. */
  lost: Error | undefined;
  readonly #calls = new Map<number, Call>();
  readonly #streams = new Map<number, Stream>();
  // An earlier holder of the socket may have left calls under way, whose replies must find none.
  #lastId = randomInt(ID_MAX);

  static async open(address: string): Promise<Connection> {
    if (isInherited(address)) return inherit(address);
    const socket = new PatientSocket().connect({ path: address });
    try {
      await once(socket, "connect");
    } catch (cause) {
      throw explainRefusal(address, cause as NodeJS.ErrnoException);
    }
    return new Connection(socket);
  }

  constructor(socket: Socket) {
    this.socket = socket.unref().on("error", ignore);
    void this.#read();
  }

  nextId(): number {
    do this.#lastId = (this.#lastId % ID_MAX) + 1;
    while (this.#calls.has(this.#lastId) || this.#streams.has(this.#lastId));
    return this.#lastId;
  }

  request<M extends Method>(method: M, params: Params<M>): Call<Reply<M>> {
    const signature = signatures.get(method);

    if (!signature) throw new UnknownMethodError(`there is no method '${method}'`);
    const id = this.nextId();
    const call = new Call<Reply<M>>(this, id, signature.result);
    const wire = toWire(signature.params, params, (field, value) => call.openStream(field, value));
    const frame = encodeFrame([REQUEST, id, method, [wire]]);

    if (this.lost) {
      call.fail(this.lost);
      return call;
    }
    this.#calls.set(id, call);
    for (const [streamId, stream] of call.streams) this.#streams.set(streamId, stream);
    this.socket.write(frame);
    call.sent();
    return call;
  }

  notify(method: string, wire: object): void {
    if (!this.lost) this.socket.write(encodeFrame([NOTIFICATION, method, [wire]]));
  }

  /** Hangs up, and fails every call under way with `why`. */
  close(why: Error): void {
    this.lost ??= why;
    this.socket.destroy();
    for (const call of this.#calls.values()) call.fail(this.lost);
    this.#calls.clear();
    this.#streams.clear();
  }

  async #read(): Promise<void> {
    const lost = "the connection to hutchd was lost";

    try {
      for await (const frame of decodeValues(this.socket)) this.#dispatch(frame);
      this.close(new UnavailableError(lost));
    } catch (cause) {
      if (cause instanceof HutchError) this.close(cause);
      else if (cause instanceof Error && "code" in cause) {
        this.close(new UnavailableError(lost, { cause }));
      } else this.close(new ProtocolError("the peer does not speak MessagePack", { cause }));
    }
  }

  #dispatch(frame: unknown): void {
    const parts: unknown[] = Array.isArray(frame) ? frame : [];
    const [kind, subject, body, result] = parts;

    if (kind === RESPONSE && parts.length === 4 && typeof subject === "number") {
      const call = this.#calls.get(subject);
      this.#calls.delete(subject);
      for (const id of call?.streams.keys() ?? []) this.#streams.delete(id);
      call?.answer(body, result);
    } else if (kind === NOTIFICATION && parts.length === 3 && Array.isArray(body)) {
      this.#onNotification(subject, body[0]);
    } else {
      throw new ProtocolError("the peer sent something that is no MessagePack-RPC frame");
    }
  }

  #onNotification(method: unknown, wire: unknown): void {
    if (method === "stream.data") {
      const { stream, offset, data } = fromWire("stream_data_params", wire) as StreamDataParams;
      if (data.length > 0) this.#streams.get(stream)?.data?.(data as Buffer, offset);
    } else if (method === "stream.credit") {
      const { stream, bytes } = fromWire("stream_credit_params", wire) as StreamCreditParams;
      this.#streams.get(stream)?.credit?.(bytes);
    } else if (method === "stream.end") {
      const { stream } = fromWire("stream_end_params", wire) as StreamEndParams;
      this.#streams.get(stream)?.end?.();
    } else if (method === "rpc.error") {
      throw errorFromWire(wire);
    }
  }
}
