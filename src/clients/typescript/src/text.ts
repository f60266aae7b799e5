// A path or argument in a guest is any bytes. Each byte that is not UTF-8 stands in a string as a
// lone surrogate, from U+DC80 to U+DCFF, so that every name can be listed and then used.
import { isUtf8 } from "node:buffer";

const ESCAPE = 0xdc00;
const ESCAPED = /([\udc80-\udcff])/u;

export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

export function osToWire(text: string): string | Buffer {
  if (!ESCAPED.test(text)) return text;
  const parts = text.split(ESCAPED);
  return Buffer.concat(
    parts.map((part, i) => (i % 2 ? Buffer.of(part.charCodeAt(0) - ESCAPE) : Buffer.from(part))),
  );
}

export function osFromWire(bytes: Buffer): string {
  let text = "";

  for (let at = 0; at < bytes.length;) {
    const size = [1, 2, 3, 4].find((n) => isUtf8(bytes.subarray(at, at + n)));
    text += size
      ? bytes.toString("utf8", at, at + size)
      : String.fromCharCode(ESCAPE + bytes.readUInt8(at));
    at += size ?? 1;
  }
  return text;
}
