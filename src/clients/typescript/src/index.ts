/// <reference types="node" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />
export { Client, type EventOptions, type SecretOptions } from "./client.js";
export type {
  AttachOptions,
  Command,
  CommandOptions,
  RunOptions,
  StartOptions,
  StreamOptions,
} from "./commands.js";
export { HutchError } from "./error.js";
export type { FileOptions, Files, ReadOptions, WriteOptions } from "./files.js";
export type { Offsets } from "./follower.js";
export type { Api } from "./generated/api.js";
export * from "./generated/errors.js";
export { PROTOCOL } from "./generated/tables.js";
export type * from "./generated/types.js";
export { CommandFailedError, CommandTimedOutError } from "./output.js";
export type { Line, Output, Result, StreamName } from "./output.js";
export type { PortOptions } from "./port.js";
export type { Process, WaitOptions } from "./process.js";
export { type CreateOptions, type ForkOptions, type OpenOptions, Sandbox } from "./sandbox.js";
export type { ClientOptions } from "./session.js";
export type { Data, Receiver, Sink, Source } from "./streams.js";
export type { CallOptions } from "./waiting.js";
export type { Watch } from "./watch.js";
