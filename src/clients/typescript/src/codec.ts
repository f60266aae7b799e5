// Between the SDK's values, whose keys are camelCase, and the wire's. The daemon judges parameters,
// so only what it could not see, or would hang up over, is refused here.
import { Decoder, type DecoderOptions, Encoder } from "@msgpack/msgpack";

import { HutchError } from "./error.js";
import {
  InvalidArgumentError,
  ProtocolError,
  TooLargeError,
  UnknownFieldError,
} from "./generated/errors.js";
import { errorClasses, structs } from "./generated/tables.js";
import type { ErrorInfo } from "./generated/types.js";
import { asBuffer, osFromWire, osToWire } from "./text.js";

export interface Field {
  name: string;
  key: string;
  type: string;
  list: boolean;
  optional: boolean;
}

export interface Signature {
  params: string;
  result: string;
}

/** Opens a stream for the value of an `upload` or `download` field, and returns its id. */
export type StreamOpener = (field: Field, value: unknown) => unknown;

const FRAME_MAX = 4 << 20;
const VALUES_MAX = 65536;
const NUMBERS = new Set(["u32", "u64", "f64", "upload", "download"]);
// The decoder refuses this key, which is a valid label. No key on the wire has a NUL to clash with.
const PROTO = "__proto__";
const PROTO_ALIAS = `\0${PROTO}`;

const encoder = new Encoder({ ignoreUndefined: true });

function isMap(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === "[object Object]";
}

function countValues(value: unknown): number {
  if (isMap(value)) return countValues(Object.entries(value).flat());
  return Array.isArray(value) ? value.reduce((sum: number, v) => sum + countValues(v), 1) : 1;
}

export function encodeFrame(frame: unknown[]): Uint8Array {
  let bytes;

  try {
    bytes = encoder.encode(frame);
  } catch (cause) {
    throw new InvalidArgumentError(`a parameter cannot be sent: ${String(cause)}`, { cause });
  }
  if (bytes.length > FRAME_MAX || (bytes.length > VALUES_MAX && countValues(frame) > VALUES_MAX)) {
    throw new TooLargeError(`a call may have at most ${FRAME_MAX} bytes and ${VALUES_MAX} values`);
  }
  return bytes;
}

/** The MessagePack values in `chunks`, however those are cut. */
export function decodeValues(
  chunks: AsyncIterable<Uint8Array>,
  limits?: DecoderOptions,
): AsyncIterable<unknown> {
  const keyDecoder = {
    canBeCached: (size: number) => size === PROTO.length,
    decode(bytes: Uint8Array, at: number, size: number) {
      const key = asBuffer(bytes).toString("utf8", at, at + size);
      return key === PROTO ? PROTO_ALIAS : key;
    },
  };
  const mapKeyConverter = (key: unknown) =>
    key instanceof Uint8Array ? osFromWire(asBuffer(key)) : String(key);
  const options = { maxArrayLength: VALUES_MAX, ...limits, keyDecoder, mapKeyConverter };

  return new Decoder(options).decodeStream(chunks);
}

function itemToWire(field: Field, value: unknown, open: StreamOpener): unknown {
  switch (field.type) {
    case "upload":
    case "download":
      return open(field, value);
    case "os":
      return typeof value === "string" ? osToWire(value) : value;
    case "bytes":
      return typeof value === "string" ? Buffer.from(value) : value;
    case "pairs":
    case "env":
      // The encoder would take a Map for an object with nothing in it.
      if (value instanceof Map) return itemToWire(field, Object.fromEntries(value), open);
      if (!isMap(value)) return value;
      return Object.fromEntries(
        Object.entries(value).map(([k, v]) => [k, typeof v === "string" ? osToWire(v) : v]),
      );
    default:
      return structs.has(field.type) ? toWire(field.type, value, open) : value;
  }
}

export function toWire(struct: string, value: unknown, open: StreamOpener): unknown {
  const fields = structs.get(struct) ?? [];
  const wire: Record<string, unknown> = {};

  if (!isMap(value)) return value;
  for (const name of Object.keys(value)) {
    if (!fields.some((field) => field.name === name)) {
      const known = fields.map((field) => field.name).join(", ") || "none";
      throw new UnknownFieldError(`unknown option '${name}'; there are: ${known}`);
    }
  }
  for (const field of fields) {
    const given = value[field.name];
    if (given === undefined || given === null) continue;
    wire[field.key] =
      field.list && Array.isArray(given)
        ? given.map((item) => itemToWire(field, item, open))
        : itemToWire(field, given, open);
  }
  return wire;
}

function itemFromWire(field: Field, value: unknown): unknown {
  const { type } = field;

  if (structs.has(type)) return fromWire(type, value);
  if (type === "bool") {
    if (typeof value === "boolean") return value;
  } else if (NUMBERS.has(type)) {
    if (typeof value === "number") return value;
  } else if (type === "pairs" || type === "env") {
    if (isMap(value)) {
      return Object.fromEntries(
        Object.entries(value).map(([key, item]) => [
          key === PROTO_ALIAS ? PROTO : key,
          itemFromWire({ ...field, type: "os" }, item),
        ]),
      );
    }
  } else if (typeof value === "string") {
    return type === "bytes" ? Buffer.from(value) : value;
  } else if (value instanceof Uint8Array) {
    return type === "bytes" ? asBuffer(value) : osFromWire(asBuffer(value));
  }
  throw new ProtocolError(`received a ${field.key} that is no ${type}`);
}

/** Keys that are newer than this package are left out. */
export function fromWire(struct: string, wire: unknown): unknown {
  const value: Record<string, unknown> = {};

  if (!isMap(wire)) throw new ProtocolError(`received a ${struct} that is no map`);
  for (const field of structs.get(struct) ?? []) {
    const given = wire[field.key];
    if (field.optional && (given === undefined || given === null)) continue;
    if (field.list !== Array.isArray(given)) {
      throw new ProtocolError(`received a ${field.key} of the wrong type`);
    }
    value[field.name] = Array.isArray(given)
      ? given.map((item) => itemFromWire(field, item))
      : itemFromWire(field, given);
  }
  return value;
}

export function errorFromWire(wire: unknown): HutchError {
  const { code, message, retryable } = fromWire("error", wire) as ErrorInfo;
  const Class = errorClasses.get(code);

  return Class ? new Class(message) : new HutchError(code, message, retryable);
}
