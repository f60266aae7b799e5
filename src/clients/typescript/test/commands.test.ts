import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";

import * as hutch from "hutch";
import { all, busybox, until } from "./support.js";

await using box = await busybox({ labels: { ["__proto__"]: "a label" } });

const isRunning = async (name: string) => (await box.run(["pidof", name])).ok;

await test("a string goes to the shell, and a list to nobody", async () => {
  const result = await box.run("echo $A; pwd >&2; exit 3", { env: { A: "é" }, cwd: "/tmp" });

  assert.deepEqual([result.stdout, result.stderr, result.exitCode], ["é\n", "/tmp\n", 3]);
  assert.equal((await box.run(["echo", "$A; x"])).stdout, "$A; x\n");
});

await test("failures have types", async () => {
  await assert.rejects(box.run(["nonesuch"]), hutch.ProgramNotFoundError);
  await assert.rejects(box.run("echo why >&2; exit 2", { check: true }), {
    name: "CommandFailedError",
    message: "the command exited with 2:\nwhy",
  });
  await assert.rejects(box.run("sleep 600", { timeoutMs: 100 }), (error) => {
    assert.ok(error instanceof hutch.CommandTimedOutError);
    return error.result.ending === "timed_out";
  });
});

await test("bad input is refused, and the sandbox outlives it", async () => {
  const wrong = (options: object) => box.run("true", options);

  await assert.rejects(wrong({ timeout: 5 }), { code: "unknown_field", message: /timeoutMs/ });
  await assert.rejects(wrong({ timeoutMs: "5" }), hutch.InvalidArgumentError);
  await assert.rejects(wrong({ stdin: 5 }), hutch.InvalidArgumentError);
  await assert.rejects(wrong({ stdin: [5] }), hutch.InvalidArgumentError);
  await assert.rejects(box.run([]), hutch.InvalidArgumentError);
  await assert.rejects(box.run(["echo", "x".repeat(5 << 20)]), hutch.TooLargeError);
  await assert.rejects(box.run(Array<string>(70_000).fill("x")), hutch.TooLargeError);
  assert.deepEqual(Object.entries((await box.info()).labels), [["__proto__", "a label"]]);
});

await test("input and output may be far larger than a window", async () => {
  const stdin = randomBytes(2 << 20);
  const tail = await box.run(["cat"], { stdin: [stdin], maxOutput: 1000 });

  assert.ok((await box.run(["cat"], { stdin })).stdoutBytes.equals(stdin));
  assert.deepEqual(tail.stdoutBytes, stdin.subarray(-1000));
  assert.equal(tail.stdoutDropped, stdin.length - 1000);
  assert.equal((await box.run("head -c 1 | wc -c", { stdin })).stdout, "1\n");
});

await test("calls run side by side", async () => {
  const words = [..."abcdefgh"];
  const results = await Promise.all(words.map((word) => box.run(["printf", word])));

  assert.equal(results.map((result) => result.stdout).join(""), words.join(""));
});

await test("output comes as it is written, in whole characters and lines", async () => {
  const script = String.raw`printf 'a\303'; read x; printf '\251%s\r\nlast' $x`;
  await using process = await box.stream(script, { keepStdin: true });

  assert.equal((await process.read())?.text, "a");
  await process.write("b\n");
  assert.deepEqual(await all(process.lines()), [
    { stream: "stdout", text: "éb" },
    { stream: "stdout", text: "last" },
  ]);
  assert.ok((await process.wait()).ok);
});

await test("a command that is not read waits, and holds up no other", async () => {
  await using flood = await box.stream("head -c 4000000 /dev/zero");

  await flood.read();
  await until(async () => (await flood.info()).stdoutSize >= 1 << 20);
  await box.run("sleep 0.5");
  assert.ok((await flood.info()).stdoutSize < 2 << 20);
  assert.equal((await flood.wait()).stdoutDropped, 0);
  assert.equal(flood.offsets.stdout, 4_000_000);
});

await test("aborting a run kills it, and so does a source that throws", async () => {
  const controller = new AbortController();
  const run = box.run("sleep 600", { signal: controller.signal });
  async function* stdin() {
    yield "a";
    await until(() => isRunning("cat"));
    throw new RangeError("mine");
  }

  await until(() => isRunning("sleep"));
  controller.abort();
  await assert.rejects(run, { name: "AbortError" });
  await assert.rejects(box.run(["cat"], { stdin: stdin() }), RangeError);
  await until(async () => !(await isRunning("sleep")) && !(await isRunning("cat")));
  await assert.rejects(box.run("touch /ran", { signal: controller.signal }));
  assert.equal(await box.files.exists("/ran"), false);
});

await test("aborting a wait loses nothing", async () => {
  await using process = await box.stream("echo one; cat", { keepStdin: true });

  await assert.rejects(process.wait({ signal: AbortSignal.timeout(200) }), {
    name: "TimeoutError",
  });
  await process.write("two\n");
  await process.closeStdin();
  assert.equal((await process.wait()).stdout, "one\ntwo\n");
});

await test("closing kills what was streamed, and leaves what was started", async () => {
  const streamed = await box.stream("echo up; exec tail -f /dev/null");
  const started = await box.start("echo one; read x; echo $x; exec sleep 600", { keepStdin: true });

  await Promise.all([streamed.read(), started.read()]);
  await Promise.all([streamed.close(), started.close()]);
  assert.equal(await isRunning("tail"), false);

  await using again = box.process(started.id, { offsets: started.offsets, keepStdin: true });
  await again.write("two\n");
  assert.equal((await again.read())?.text, "two\n");
  await again.signal("SIGTERM");
  assert.equal((await again.wait()).signal, 15);
});

await test("a terminal can be resized", async () => {
  const terminal = { rows: 24, columns: 80 };
  await using shell = await box.stream("echo up; read x; stty size", { terminal });

  await shell.read();
  await shell.resize(30, 100);
  await shell.write("\n");
  assert.match((await shell.wait()).stdout, /30 100/);
});

await test("a port is a duplex stream, whose directions end apart", async () => {
  const sent = randomBytes(1 << 20);
  await assert.rejects(box.connect(7000), hutch.ConnectionRefusedError);
  await using server = await box.stream("nc -l -p 7000 -e cat");

  await until(async () => (await box.run("netstat -ltn")).stdout.includes(":7000"));
  const port = await box.connect(7000);
  assert.ok(Buffer.concat(await all<Buffer>(port.end(sent))).equals(sent));
  assert.ok((await server.wait()).ok);
});
