import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";

import * as hutch from "hutch";
import { busybox, daemon, outcomeOf, program } from "./support.js";

const reconnectMs = 600_000;
await using box = await busybox({ ephemeral: false, tenant: "acme", caller: "ada", reconnectMs });

await test("a caller without a role hears why it is turned away", async () => {
  const stranger = program(`
    process.setgroups([]), process.setgid(65534), process.setuid(65534);
    for (let i = 0; i < 10; i++) {
      const reply = new hutch.Client().api.ping();
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20); // for the daemon to hang up
      console.log(await reply.catch((error) => error.code));
    }`);

  assert.deepEqual(await outcomeOf(stranger), [0, "permission_denied\n".repeat(10)]);
});

for (const how of ["stop", "kill"] as const) {
  await test(`after a ${how}, a command goes on without losing or repeating a byte`, async () => {
    const stdin = randomBytes(3 << 20);
    await using cat = await box.stream(["cat"], { stdin });
    const first = (await cat.read())?.data ?? assert.fail();

    await daemon(how);
    await daemon("start");
    assert.ok(Buffer.concat([first, (await cat.wait()).stdoutBytes]).equals(stdin));
  });
}

await test("what else a restart does", async (t) => {
  await using ephemeral = await busybox({ reconnectMs });
  await using agent = new hutch.Client({ tenant: "acme", reconnectMs });
  await using hasty = new hutch.Client({ reconnectMs: 100 });
  await using sleeper = await box.stream("echo up; exec sleep 600");
  const after = await box.client.eventCursor();
  const events = box.events({ after, follow: true, kinds: ["sandbox.paused"] });
  const paused = events.next();

  await Promise.all([agent.restrict(box.id, ["file"]), hasty.api.ping(), sleeper.read()]);
  const waited = box.client.api.processWait({ sandbox: box.id, process: sleeper.id });
  const cutOff = assert.rejects(waited, hutch.UnavailableError);
  await box.info();
  await daemon("kill");

  await t.test("a call that was under way fails", () => cutOff);
  await t.test("a client waits only so long", async () => {
    await assert.rejects(hasty.api.ping(), hutch.UnavailableError);
  });
  const meanwhile = box.info();
  await daemon("start");

  await t.test("a call made meanwhile waits, and is still the tenant's", async () => {
    assert.equal((await meanwhile).tenant, "acme");
    assert.equal((await box.client.api.daemonInfo()).caller, "uid:0/ada");
  });
  await t.test("a restriction holds", async () => {
    assert.equal((await agent.api.fileStat({ sandbox: box.id, path: "/" })).type, "folder");
    await assert.rejects(agent.api.sandboxGet({ sandbox: box.id }), hutch.PermissionDeniedError);
  });
  await t.test("an ephemeral sandbox has gone, and says why", async () => {
    await assert.rejects(ephemeral.run("true"), { code: "destroyed", message: /ephemeral: false/ });
  });
  await t.test("closing a command still kills it", async () => {
    await sleeper.close();
    assert.equal((await box.run("pidof sleep")).stdout, "");
  });
  await t.test("events go on", async () => {
    await box.pause();
    assert.equal(((await paused).value as hutch.Event).sandbox, box.id);
  });
});
