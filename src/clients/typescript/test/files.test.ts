import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdir, readFile, readdir, writeFile } from "node:fs/promises";
import { test } from "node:test";

import * as hutch from "hutch";
import { all, busybox } from "./support.js";

await using box = await busybox();
const { files } = box;
const large = randomBytes(1_500_000);

const names = async (path: string) => (await all(files.list(path))).map((entry) => entry.name);

await test("files are written, read, changed and removed", async () => {
  await files.write("/a/text", "é");
  await files.write("/a/text", ["b", Buffer.from("c")], { append: true });
  assert.equal(await files.readText("/a/text"), "ébc");
  assert.equal(await files.readText("/a/text", { offset: 2, length: 1 }), "b");
  assert.equal((await files.write("/a/empty", "", { mode: 0 })).mode, 0);
  assert.equal((await files.chmod("/a/empty", 0o640)).mode, 0o640);
  await files.mkdir("/a/b/c");
  await files.rename("/a/text", "/a/moved");
  assert.deepEqual(await names("/a"), ["b", "empty", "moved"]);
  await files.remove("/a", { recursive: true });
  await assert.rejects(files.read("/a/moved"), hutch.NotFoundError);
});

await test("a name that is not UTF-8 can be listed and then used", async () => {
  await box.run(String.raw`mkdir /odd; echo hi >/odd/$(printf '\303\251\377')`, { check: true });
  assert.deepEqual(await names("/odd"), ["é\udcff"]);
  assert.equal(await files.readText("/odd/é\udcff"), "hi\n");
});

await test("a listing goes on past its first page", async () => {
  await box.run("mkdir /dev/many; cd /dev/many; seq 2001 | xargs touch", { check: true });
  assert.equal(new Set(await names("/dev/many")).size, 2001);
});

await test("a local file goes in and comes out, whole or not at all", async () => {
  await mkdir("out");
  await writeFile("large", large, { mode: 0o700 });
  assert.equal((await files.upload("large", "/large")).mode, 0o700);
  await files.download("/large", "out/large");
  await assert.rejects(
    files.download("/large", "out/large", { maxBytes: 1e6 }),
    hutch.TooLargeError,
  );
  await assert.rejects(files.download("/nonesuch", "out/none"), hutch.NotFoundError);
  await assert.rejects(files.upload("large", "/large/below"), hutch.HutchError);
  await assert.rejects(files.upload("out", "/out"), /is a folder/);
  assert.deepEqual(await readdir("out"), ["large"]);
  assert.ok((await readFile("out/large")).equals(large));
});

await test("a source that throws leaves the old file, and a sink that throws ends the call", async () => {
  function* broken() {
    yield large;
    throw new RangeError("mine");
  }
  const stream = () => Promise.reject(new RangeError("mine"));

  await files.write("/kept", "old");
  await assert.rejects(files.write("/kept", broken()), RangeError);
  assert.equal(await files.readText("/kept"), "old");
  await assert.rejects(
    box.client.api.fileRead({ sandbox: box.id, path: "/kept", stream }),
    RangeError,
  );
});

await test("a folder travels as a tar archive", async () => {
  await files.write("/from/deep/file", large);
  assert.equal((await files.unpack("/to", files.pack("/from"))).bytes, large.length);
  assert.ok((await files.read("/to/deep/file")).equals(large));
});

await test("a watch reports every change after it opens, and ends when it is closed", async () => {
  await files.mkdir("/watched");
  await using watch = await files.watch("/watched");

  await files.mkdir("/watched/new");
  assert.deepEqual(await watch.read(), { event: "created", path: "new", folder: true });
  const rest = all(watch);
  await watch.close();
  assert.deepEqual(await rest, []);
  await assert.rejects(files.watch("/nonesuch"), hutch.NotFoundError);
});
