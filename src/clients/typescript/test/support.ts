// tests/system/test_sdk_typescript.py starts a daemon, names it in HUTCH_SOCKET, and runs a file.
import { type ChildProcessByStdio, spawn } from "node:child_process";
import { once } from "node:events";
import { read, writeSync } from "node:fs";
import type { Socket } from "node:net";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { type CreateOptions, Sandbox } from "hutch";

export function busybox(options?: CreateOptions): Promise<Sandbox> {
  return Sandbox.create({ image: "busybox", ...options });
}

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found = [];

  for await (const item of items) found.push(item);
  return found;
}

/** The harness has the deadline. */
export async function until(condition: () => Promise<unknown>): Promise<void> {
  while (!(await condition())) await sleep(20);
}

/** Has the harness do this to the daemon. */
export async function daemon(action: "start" | "stop" | "kill"): Promise<void> {
  const control = Number(process.env.HUTCH_TEST_CONTROL);

  writeSync(control, `${action}\n`);
  await promisify(read)(control, Buffer.alloc(1), 0, 1, null);
}

/** Starts a user's program. A `connection` is its only way to the daemon. */
export function program(source: string, connection?: Socket) {
  const entry = new URL("../../dist/index.js", import.meta.url).href;
  const script = `import * as hutch from "${entry}";\n${source}`;

  return spawn(process.execPath, ["--input-type=module", "--eval", script], {
    stdio: ["ignore", "pipe", "inherit", connection ?? "ignore"],
    env: { ...process.env, ...(connection && { HUTCH_SOCKET: "fd:3" }) },
  }) as ChildProcessByStdio<null, Readable, null>;
}

/** Its exit status and all that it printed. */
export async function outcomeOf(child: ReturnType<typeof program>): Promise<[unknown, string]> {
  const exited = once(child, "exit");
  const printed = (await all(child.stdout.setEncoding("utf8"))).join("");

  return [(await exited)[0], printed];
}
