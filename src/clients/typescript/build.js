// Makes dist/ from the schema and src/. It needs Python 3.11 for the generator, and no C compiler.
// HUTCH_SOURCE names the top of hutch's source tree, if this folder has been copied out of it.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import process from "node:process";

const top = resolve(process.env.HUTCH_SOURCE ?? "../../..");
const compiler = "node_modules/typescript/bin/tsc";

// Standard output is npm's, which prints the tarball's name there.
function run(program, args, options) {
  execFileSync(program, args, { stdio: ["ignore", 2, 2], ...options });
}

// `npm pack` installs no dependency first.
if (!existsSync(compiler)) run("npm", ["ci", "--ignore-scripts", "--include=dev"]);
run(
  process.env.PYTHON ?? "python3",
  ["-B", "-m", "generator.typescript", resolve("src/generated")],
  { cwd: resolve(top, "proto-spec") },
);
rmSync("dist", { recursive: true, force: true });
run(process.execPath, [compiler]);
writeFileSync("LICENSE", readFileSync(resolve(top, "LICENSE")));
