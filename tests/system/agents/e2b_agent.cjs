// What agents do with E2B's JavaScript SDK. test_gateway_sdks.py runs it.
const assert = require("node:assert/strict");
const e2b = require("e2b");

const { Sandbox } = e2b;
const patience = Number(process.env.PATIENCE) * 1000;
const patient = { requestTimeoutMs: patience };
const day = 86_400_000;
const slow = { timeoutMs: patience };

async function commands(box) {
  const done = await box.commands.run("echo $A; echo é >&2", slow);
  assert.deepEqual([done.stdout, done.stderr, done.exitCode], ["1\n", "é\n", 0]);
  await assert.rejects(box.commands.run("exit 3", slow), { exitCode: 3 });
  await assert.rejects(box.commands.run("sleep 999", { timeoutMs: 300 }), e2b.TimeoutError);

  const cat = await box.commands.run("cat", { ...slow, background: true, stdin: true });
  assert.ok((await box.commands.list()).some((each) => each.pid === cat.pid));
  await cat.disconnect();
  const again = await box.commands.connect(cat.pid, slow);
  await box.commands.sendStdin(cat.pid, "fed");
  await box.commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, "fed");
  assert.equal(await box.commands.kill(cat.pid), false);

  let screen = "";
  const onData = (data) => (screen += Buffer.from(data));
  const shell = await box.pty.create({ ...slow, cols: 80, rows: 24, onData });
  await box.pty.resize(shell.pid, { cols: 99, rows: 31 });
  await box.pty.sendInput(shell.pid, Buffer.from("stty size; exit\n"));
  await shell.wait();
  assert.match(screen, /31 99/);
}

async function files({ files }) {
  const blob = require("node:crypto").randomBytes(500_000);
  for (const options of [{}, { gzip: true }]) {
    await files.write("d/blob", new Blob([blob]), options);
    assert.ok(blob.equals(await files.read("/root/d/blob", { format: "bytes" })));
  }
  const names = ['/root/d/a "é"', "/root/d/empty"];
  await files.write(names.map((path, i) => ({ path, data: "text".repeat(1 - i) })));
  assert.deepEqual([await files.read(names[0]), await files.read(names[1])], ["text", ""]);
  const listed = (await files.list("d")).map((entry) => [entry.name, entry.type, entry.size]);
  assert.deepEqual(listed.slice(1), [
    ["blob", "file", 500_000],
    ["empty", "file", 0],
  ]);
  assert.deepEqual([await files.makeDir("e"), await files.makeDir("e")], [true, false]);

  let onEvent;
  const event = new Promise((resolve) => (onEvent = resolve));
  const watch = await files.watchDir("e", onEvent, slow);
  assert.equal((await files.rename("d/blob", "e/moved")).path, "/root/e/moved");
  assert.deepEqual([(await event).name, (await event).type], ["moved", "create"]);
  await watch.stop();
  await files.remove("d");
  assert.equal(await files.exists("d"), false);
  await assert.rejects(files.read("d/blob"), e2b.NotFoundError);
}

async function life(box) {
  const id = box.sandboxId;
  const [listed] = await Sandbox.list({ query: { metadata: { who: "a&b é" } } }).nextItems();
  assert.deepEqual([listed.sandboxId, listed.templateId, listed.state], [id, "base", "running"]);
  await box.setTimeout(3 * day);
  assert.equal(Math.round(((await box.getInfo()).endAt - Date.now()) / day), 3);
  await box.updateNetwork({ allowOut: ["example.com"], denyOut: [e2b.ALL_TRAFFIC] });
  assert.deepEqual((await box.getInfo()).network.allowOut, ["example.com"]);

  const stranger = { apiKey: process.env.OTHER_KEY };
  await assert.rejects(Sandbox.connect(id, stranger), e2b.NotFoundError);
  assert.equal(await Sandbox.kill(id, stranger), false);
  const wrong = { apiKey: "e2b_" + "0".repeat(40) };
  await assert.rejects(Sandbox.create(wrong), e2b.AuthenticationError);
  await assert.rejects(box.getMetrics(), /does not have the route/);

  await box.files.write("/dev/shm/mark", "in memory");
  assert.deepEqual([await box.pause(), await box.pause()], [true, false]);
  assert.equal(await box.isRunning(), false);
  await box.connect({ timeoutMs: day });
  const [child] = await box.fork({ timeoutMs: day });
  const { snapshotId } = await child.createSnapshot();
  const copy = await Sandbox.create(snapshotId, { ...patient, timeoutMs: day });
  assert.equal(await copy.files.read("/dev/shm/mark"), "in memory");
  assert.equal((await child.listSnapshots().nextItems())[0].snapshotId, snapshotId);
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  for (const each of [box, child, copy]) await each.kill();
  assert.equal(await box.isRunning(), false);
}

async function main() {
  const settings = { timeoutMs: day, envs: { A: "1" }, metadata: { who: "a&b é" } };
  const box = await Sandbox.create({ ...patient, ...settings });
  for (const part of [commands, files, life]) await part(box);
  console.log("passed");
}

main();
