import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import * as hutch from "hutch";
import { all, busybox, outcomeOf, program, until } from "./support.js";

await using client = new hutch.Client();

const ids = async () => (await all(client.sandboxes({ limit: 1 }))).map(({ id }) => id);

await test("a program that forgets to close still ends, and its sandbox with it", async () => {
  const child = program(`
    const box = await hutch.Sandbox.create({ image: "busybox" });
    await box.stream("sleep 600");
    console.log((await box.run("sleep 0.1; printf done")).stdout);`);

  assert.deepEqual(await outcomeOf(child), [0, "done\n"]);
  await until(async () => (await ids()).length === 0);
});

await test("a create that is aborted leaves nothing", async () => {
  const controller = new AbortController();
  const created = busybox({ client, ephemeral: false, signal: controller.signal });

  await until(async () => (await ids()).length === 1);
  controller.abort();
  await created.then(
    (box) => box.close(),
    (error: Error) => assert.equal(error.name, "AbortError"),
  );
  await until(async () => (await ids()).length === 0);
});

await test("only the handle that made a sandbox destroys it", async () => {
  const id = await (await busybox({ name: "work", ephemeral: false })).detach();

  await (await hutch.Sandbox.attach("work")).close();
  assert.deepEqual(await ids(), [id]);
  await using box = await hutch.Sandbox.attach("work", { client });
  await box.destroy();
  await box.destroy();
  await assert.rejects(hutch.Sandbox.attach("work"), hutch.SandboxNotFoundError);
});

await test("forks diverge and outlive their parent, and a rollback goes back", async () => {
  const parent = await busybox({ allow: ["example.com"] });
  await parent.files.write("/state", "saved");
  const saved = await parent.snapshot();
  await parent.files.write("/state", "forked");
  {
    await using child = await parent.fork({ allow: [] });

    await parent.rollback(saved);
    assert.equal(await parent.files.readText("/state"), "saved");
    assert.deepEqual((await parent.policy()).allow, ["example.com"]);
    await assert.rejects(parent.detach(), /ephemeral: false/);
    await parent.close();
    assert.equal(await child.files.readText("/state"), "forked");
    assert.deepEqual((await child.policy()).allow, []);
  }
  await client.deleteSnapshot(saved);
  assert.deepEqual(await ids(), []);
});

await test("a reader hears of a suspend, and can go on after it", async () => {
  await using box = await busybox();
  await using cat = await box.stream("echo up; cat", { keepStdin: true });

  await cat.read();
  await box.suspend();
  await assert.rejects(cat.read(), hutch.SuspendedError);
  await cat.write("again");
  assert.equal((await cat.read())?.text, "again");
  assert.equal((await all(box.events({ kinds: ["sandbox.suspended"] }))).length, 1);

  await client.setSecret("KEY", "sk-0123456789", { hosts: ["api.example.com"] });
  const warned = once(process, "warning");
  await box.setPolicy({ allow: ["public"], deny: ["example.com"] });
  assert.equal(((await warned)[0] as Error).name, "HutchWarning");
  await box.setGrants(["KEY"]);
  assert.ok((await box.run('test -n "$KEY"')).ok);
  await box.setGrants([]);
  await client.deleteSecret("KEY");
  assert.deepEqual(await all(client.secrets()), []);
});

await test("a tenant's sandbox is its own, and can be shared in part", async () => {
  await using box = await busybox({ tenant: "acme", name: "work" });

  assert.equal((await box.info()).tenant, "acme");
  await assert.rejects(hutch.Sandbox.attach(box.id), hutch.SandboxNotFoundError);
  await assert.rejects(busybox({ tenant: "" }), hutch.InvalidArgumentError);
  await assert.rejects(busybox({ tenant: "acme", client }), hutch.InvalidArgumentError);

  const connection = await box.share(["process"]);
  const child = program(
    `for (const word of ["one", "two"]) {
      const box = await hutch.Sandbox.attach("work");
      console.log((await box.run(["printf", word])).stdout);
      await box.destroy().catch((error) => console.log(error.code));
      await box.close();
    }`,
    connection,
  );
  connection.destroy();
  assert.deepEqual(await outcomeOf(child), [0, "one\npermission_denied\ntwo\npermission_denied\n"]);

  const named = program(`
    process.env.HUTCH_TENANT = "acme";
    console.log((await new hutch.Client().api.tenantGet()).name);`);
  assert.deepEqual(await outcomeOf(named), [0, "acme\n"]);
});
