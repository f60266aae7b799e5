// The shared vectors, and peers that break the rules. No daemon is needed.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { type Socket, createServer } from "node:net";
import { resolve } from "node:path";
import { Readable } from "node:stream";
import { test } from "node:test";

import { decode, encode } from "@msgpack/msgpack";

import { decodeValues, encodeFrame, errorFromWire, fromWire, toWire } from "#internal/codec.js";
import { signatures } from "#internal/generated/tables.js";
import * as hutch from "hutch";
import { decodeChanges } from "#internal/watch.js";
import { all } from "./support.js";

interface Vector {
  name: string;
  hex: string;
  frame: unknown[];
  canonical?: string;
  reply_to?: string;
  code: string;
}

const { valid, invalid } = JSON.parse(
  readFileSync(`${process.env.HUTCH_SOURCE}/proto-spec/vectors.json`, "utf8"),
  (_, value: { $bin?: string } | null) =>
    value?.$bin === undefined ? value : Buffer.from(value.$bin, "hex"),
) as Record<"valid" | "invalid", Vector[]>;

/** What the SDK writes for a frame, after it has made its own values of it. */
function rewritten(frame: unknown[], replyTo = ""): unknown[] {
  const through = (struct: string, wire: unknown) =>
    toWire(struct, fromWire(struct, wire), (_, id) => id);
  const signature = (method: string) => signatures.get(method) ?? assert.fail();

  if (frame[0] === 1) {
    if (!frame[2]) return [1, frame[1], null, through(signature(replyTo).result, frame[3])];
    const { code, message, retryable } = errorFromWire(frame[2]);
    return [1, frame[1], { code, message, retryable }, null];
  }
  const [name, [params = {}]] = frame.slice(-2) as [string | Uint8Array, unknown[]];
  const method = Buffer.from(name).toString();
  return [...frame.slice(0, -2), method, [through(signature(method).params, params)]];
}

/** A client of a peer that does `answer` when it gets a request. */
async function peer(answer: (socket: Socket, id: unknown) => void) {
  const path = resolve("peer.sock");
  const server = createServer((socket) =>
    socket.on("data", (data) => answer(socket, (decode(data) as unknown[])[1])),
  );
  const client = new hutch.Client({ socket: path });

  await once(server.listen(path), "listening");
  return {
    api: client.api,
    async [Symbol.asyncDispose]() {
      await client.close();
      await once(server.close(), "close");
    },
  };
}

for (const vector of valid) {
  await test(`vector: ${vector.name}`, async () => {
    const bytes = Buffer.from(vector.hex, "hex");

    for (const chunks of [[bytes], [...bytes].map((byte) => Buffer.of(byte))]) {
      const frames = await all(decodeValues(Readable.from(chunks)));
      const written = encodeFrame(rewritten(frames[0] as unknown[], vector.reply_to));

      assert.deepEqual(encode(frames), encode([vector.frame]));
      assert.equal(Buffer.from(written).toString("hex"), vector.canonical ?? vector.hex);
    }
  });
}

await test("every code in the invalid vectors has a class", () => {
  assert.ok(invalid.length > 0);
  for (const { code } of invalid) {
    const error = errorFromWire({ code, message: "", retryable: false });
    assert.deepEqual([error.code, error.constructor === hutch.HutchError], [code, false]);
  }
});

await test("a later daemon's codes and notifications are tolerated, and messages escaped", async () => {
  await using later = await peer((socket, id) => {
    socket.write(encode([2, "novel", [{}]]));
    socket.write(encode([1, id, { code: "novel", message: "a\x1b[2J", retryable: true }, null]));
  });

  await assert.rejects(later.api.ping(), {
    code: "novel",
    message: "a\\u{1b}[2J",
    retryable: true,
  });
});

for (const [what, bytes, Failure] of [
  ["HTTP", Buffer.from("HTTP/1.1 400 Bad Request\r\n"), hutch.ProtocolError],
  ["no MessagePack", Buffer.of(0xc1), hutch.ProtocolError],
  ["a huge array", Buffer.from("dd10000000", "hex"), hutch.ProtocolError],
  ["half a frame", Buffer.from("9401", "hex"), hutch.UnavailableError],
] as const) {
  await test(`a peer that sends ${what} fails the call`, async () => {
    await using broken = await peer((socket) => socket.end(bytes));
    await assert.rejects(broken.api.ping(), Failure);
  });
}

await test("a guest cannot grow a watch's reader with a record that never ends", async () => {
  const endless = [
    Buffer.from("c67fffffff", "hex"),
    ...Array<Buffer>(20).fill(Buffer.alloc(65536)),
  ];

  await assert.rejects(all(decodeChanges(Readable.from(endless))), /an endless change/);
  await assert.rejects(all(decodeChanges(Readable.from([encode(7)]))), hutch.ProtocolError);
});

await test("an address that leads nowhere says what to do", async () => {
  const ping = (socket: string) => new hutch.Client({ socket }).api.ping();

  await assert.rejects(ping(resolve("nonesuch")), { code: "unavailable", message: /start hutchd/ });
  for (const socket of ["fd:", "fd:0", "fd:-1", "fd:999", "fd:3x"]) {
    await assert.rejects(ping(socket), { code: "invalid_argument", message: /not an open conn/ });
  }
});
