import { randomUUID } from "node:crypto";
import { open, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";

import { InvalidArgumentError, NotFoundError, TooLargeError } from "./generated/errors.js";
import type { FileInfo, FileTally } from "./generated/types.js";
import type { Options, Scope } from "./scope.js";
import { type Source, chunksOf } from "./streams.js";
import { Watch } from "./watch.js";

export interface ReadOptions extends Options<"file.read", "path" | "stream"> {
  /** Fail with `TooLargeError` beyond this. For `read()` and `readText()`, 256 MiB by default. */
  maxBytes?: number | undefined;
}

export type WriteOptions = Options<"file.write", "path" | "data" | "stream">;
export type FileOptions = Options<"file.chmod", "path" | "mode">;

const READ_MAX = 256 << 20;
const LIST_PAGE = 2000;
/** With this bit, which is ignored, a mode of 0 differs from none. */
const MODE_GIVEN = 0o100000;

function given(mode: number | undefined): number | undefined {
  return typeof mode === "number" ? mode | MODE_GIVEN : mode;
}

/** A sandbox's files. A relative path starts at the image's working folder. */
export class Files {
  readonly #scope: Scope;

  /** @internal */
  constructor(scope: Scope) {
    this.#scope = scope;
  }

  /** A file's contents, fetched only as fast as they are read. */
  async *stream(path: string, options: ReadOptions = {}): AsyncGenerator<Buffer> {
    const { maxBytes = Infinity, ...params } = options;
    let size = 0;

    for await (const data of this.#scope.download("file.read", { ...params, path })) {
      size += data.length;
      if (size > maxBytes)
        throw new TooLargeError(`${path} is over maxBytes, which is ${maxBytes}`);
      yield data;
    }
  }

  async read(path: string, options: ReadOptions = {}): Promise<Buffer> {
    const maxBytes = options.maxBytes ?? READ_MAX;
    const pieces = [];

    for await (const data of this.stream(path, { ...options, maxBytes })) pieces.push(data);
    return Buffer.concat(pieces);
  }

  async readText(path: string, options?: ReadOptions): Promise<string> {
    return (await this.read(path, options)).toString();
  }

  /** Makes missing folders. Unless it is appended to, the file appears whole or not at all. */
  async write(path: string, contents: Source, options: WriteOptions = {}): Promise<FileInfo> {
    const params = { ...options, path, mode: given(options.mode), stream: chunksOf(contents) };
    return this.#scope.call("file.write", params);
  }

  stat(path: string, options?: Options<"file.stat", "path">): Promise<FileInfo> {
    return this.#scope.call("file.stat", { ...options, path });
  }

  async exists(path: string, options?: FileOptions): Promise<boolean> {
    try {
      await this.stat(path, options);
      return true;
    } catch (error) {
      if (error instanceof NotFoundError) return false;
      throw error;
    }
  }

  /** A folder's entries in the order of their names, fetched a page at a time. */
  async *list(path = ".", options?: FileOptions): AsyncGenerator<FileInfo & { name: string }> {
    let after: string | undefined;

    do {
      const params = { ...options, path, after, limit: LIST_PAGE };
      const { entries, more } = await this.#scope.call("file.list", params);
      for (const entry of entries) yield { ...entry, name: entry.name ?? "" };
      after = more ? entries.at(-1)?.name : undefined;
    } while (after);
  }

  /** As `mkdir -p`. */
  mkdir(path: string, options: Options<"file.mkdir", "path"> = {}): Promise<FileInfo> {
    const params = { parents: true, ...options, path, mode: given(options.mode) };
    return this.#scope.call("file.mkdir", params);
  }

  async rename(
    path: string,
    to: string,
    options?: Options<"file.rename", "path" | "to">,
  ): Promise<void> {
    await this.#scope.call("file.rename", { ...options, path, to });
  }

  async remove(path: string, options?: Options<"file.remove", "path">): Promise<void> {
    await this.#scope.call("file.remove", { ...options, path });
  }

  chmod(path: string, mode: number, options?: FileOptions): Promise<FileInfo> {
    return this.#scope.call("file.chmod", { ...options, path, mode });
  }

  /** Resolves when the watch is in place: every later change is reported. */
  watch(path: string, options?: Options<"file.watch", "path" | "stream">): Promise<Watch> {
    return Watch.open(this.#scope, { ...options, path });
  }

  /** Copies a local file in, with its mode. */
  async upload(local: string, path: string, options?: WriteOptions): Promise<FileInfo> {
    const file = await open(local);

    try {
      const status = await file.stat();
      if (status.isDirectory()) {
        throw new InvalidArgumentError(`${local} is a folder: give unpack() a tar archive of it`);
      }
      const contents = file.createReadStream({ autoClose: false });
      return await this.write(path, contents, { mode: status.mode & 0o777, ...options });
    } finally {
      await file.close();
    }
  }

  /** Copies a file out. It appears as `local` whole or not at all. */
  async download(path: string, local: string, options?: ReadOptions): Promise<void> {
    const draft = join(dirname(local), `.hutch-${randomUUID()}`);
    const file = await open(draft, "wx");

    try {
      await pipeline(this.stream(path, options), file.createWriteStream());
      await rename(draft, local);
    } finally {
      await file.close();
      await rm(draft, { force: true });
    }
  }

  /** Unpacks a tar archive, not compressed, into a folder that is made if it is missing. */
  unpack(
    path: string,
    archive: Source,
    options?: Options<"file.upload", "path" | "stream">,
  ): Promise<FileTally> {
    return this.#scope.call("file.upload", { ...options, path, stream: archive });
  }

  /** A folder as a tar archive. The guest makes it, so trust nothing in it. */
  pack(
    path: string,
    options?: Options<"file.download", "path" | "stream">,
  ): AsyncGenerator<Buffer> {
    return this.#scope.download("file.download", { ...options, path });
  }
}
