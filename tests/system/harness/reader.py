"""Someone who tries the examples of one page, in order, on a host where hutch is installed.

The reader has namespaces in which the host is read-only, the test's daemon is at the usual paths,
and the network is the test internet. All blocks in one language are one program, which stops
between them until it is told to go on. So a block has the variables of those before it.
"""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack
from pathlib import Path

from . import node, outside
from .env import BUILD, PATIENCE, SOURCE
from .pages import is_shown

HOST = """
mount -t tmpfs run /run
for folder in /etc /tmp /usr/local /var/lib; do
    layer=/run/layers$folder
    mkdir -p $layer/upper $layer/work
    mount -t overlay -o lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work layer $folder
done
mkdir -p /etc/hutch /run/hutch /var/lib/hutch
rm -f /etc/hutch/hutchd.conf
mount --bind "$1/state" /var/lib/hutch
ln -s "$1/socket" /run/hutch/hutch.sock
mount --bind "$1" "$1"
for folder in / /home /opt /usr /var; do
    ! mountpoint -q $folder || mount -o remount,bind,ro $folder
done
echo ready
read -r _
"""

PYTHON = """
import ast, asyncio, os, sys

def run(blocks, turn):
    runner, names = asyncio.Runner(), {"__name__": "__main__"}
    for place, text in blocks:
        os.read(turn, 1)
        code = compile(text, place, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if awaited := eval(code, names):
            runner.run(awaited)
        os.write(turn, b"\\n")
    os.read(turn, 1)

run(%r, %d)
"""

TYPESCRIPT = """
import * as turnFiles from "node:fs";
const awaitTurn = () =>
  new Promise((go) => turnFiles.read(%(turn)d, Buffer.alloc(1), 0, 1, null, go));
const endTurn = () => turnFiles.writeSync(%(turn)d, "\\n");
"""
IMPORT = re.compile(r"^import\s+(type\s+)?([^;]*?)\s+from\s+(\S+?);?$", re.MULTILINE)

C_HEADERS = ("hutch/hutch.h", "assert.h", "poll.h", "stdio.h", "stdlib.h", "string.h", "unistd.h")


def imports_of(code):
    """One statement for each name, so that those which blocks repeat can be dropped."""
    for only_type, names, module in IMPORT.findall(code):
        if names.startswith("{"):
            each = filter(None, map(str.strip, names.strip("{}").split(",")))
            yield from (f"import {only_type}{{ {name} }} from {module};" for name in each)
        else:
            yield f"import {only_type}{names} from {module};"


def build_variable(name):
    return re.search(rf"^{name} = ?(.*)$", (BUILD / "Makefile").read_text(), re.MULTILINE)[1]


class Reader:
    def __init__(self, daemon, internet, examples):
        self.examples = examples
        self.folder = Path(tempfile.mkdtemp(prefix="reader-", dir=daemon.folder))
        self.home = self.folder / "home"
        self.home.mkdir(parents=True)
        self.log = self.folder / "output"
        self.log.touch()
        self.stack = ExitStack()
        self.programs = {}
        self.env = {
            "HOME": self.home,
            "LANG": "C.UTF-8",
            "PATH": f"{self.folder}:{BUILD}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": BUILD / "python",
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "SOURCE": SOURCE,
            "BUILD": BUILD,
        }
        if any(re.search(r"^from (e2b|mcp) ", e.code, re.MULTILINE) for e in examples):
            self.env["PYTHONPATH"] = outside.python_path()
        self.install_tools()
        namespaces = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
        self.host = subprocess.Popen(
            [*internet.home.wrapper, *namespaces, "sh", "-ec", HOST, "-", daemon.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        assert self.host.stdout.readline() == b"ready\n"
        return self

    def __exit__(self, *_):
        """The end of the namespaces is the end of all that the examples left running."""
        self.host.communicate(timeout=PATIENCE)
        self.stack.close()
        print(self.log.read_text(errors="replace")[-6000:])

    def install_tools(self):
        """`cc` and `pkg-config` find the library that was built, as if it were installed."""
        flags = f"-I{SOURCE}/src/clients/c -I{BUILD}/generated -L{BUILD} -Wl,-rpath,{BUILD}"
        libraries = build_variable("MSGPACK_LIBS")
        compiler = f"gcc -Wall -Werror -Wno-unused {build_variable('SANITIZE')} {flags}"
        for name, command in {"sudo": 'env "$@"', "cc": f'{compiler} "$@" {libraries}'}.items():
            (self.folder / name).write_text(f"#!/bin/sh\nexec {command}\n")
            (self.folder / name).chmod(0o755)
        (self.folder / "hutch.pc").write_text(
            "Name: hutch\nDescription:\nVersion:\nLibs: -lhutch\n"
        )
        self.env["PKG_CONFIG_PATH"] = self.folder

    def spawn(self, *command, **options):
        spaces = f"/proc/{self.host.pid}/ns"
        enter = [f"--mount={spaces}/mnt", f"--net={spaces}/net", f"--pid={spaces}/pid_for_children"]
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                ["nsenter", *enter, "env", "-C", self.home, *command],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **options,
            )
        self.stack.callback(process.wait, PATIENCE)
        return process

    def shell(self, script):
        return self.spawn("bash", "-eo", "pipefail", "-c", script).wait(PATIENCE) == 0

    def write_sh(self, examples, turn):
        wait = f"read -r _ <&{turn}\n"
        blocks = (f"{{\n{e.program}}} {turn}>&-\n(exit $?)\necho >&{turn}\n" for e in examples)
        return ["bash", "-eo", "pipefail", "-c", wait + wait.join(blocks) + wait]

    def write_python(self, examples, turn):
        return [sys.executable, "-c", PYTHON % ([(str(e), e.program) for e in examples], turn)]

    def write_ts(self, examples, turn):
        """Each block's scope lies within the last one's, so it may declare a name again."""
        imports = {statement for e in examples for statement in imports_of(e.program)}
        blocks = [
            f"{{\n{IMPORT.sub('', e.program)};endTurn(); await awaitTurn();" for e in examples
        ]
        head = [TYPESCRIPT % {"turn": turn}, *sorted(imports), "await awaitTurn();"]
        (self.home / "page.mts").write_text("\n".join([*head, *blocks, "}" * len(blocks)]))
        package = node.package()
        modules = self.home / "node_modules"
        name = json.loads((package / "package.json").read_text())["name"]
        (modules / name).parent.mkdir(parents=True, exist_ok=True)
        (modules / name).symlink_to(package)
        options = "--strict --skipLibCheck --module nodenext --target es2022 --lib esnext"
        types = f"--typeRoots {package}/node_modules/@types --types node"
        compiler = f"{package}/node_modules/.bin/tsc {options} {types} page.mts"
        return ["sh", "-c", f"{compiler} && exec node page.mjs"]

    def take_turn(self, language):
        if language not in self.programs:
            own = [e for e in self.examples if e.language == language and is_run(e)]
            ours, theirs = socket.socketpair()
            self.stack.enter_context(ours).settimeout(PATIENCE)
            with theirs:
                command = getattr(self, f"write_{language}")(own, theirs.fileno())
                self.spawn(*command, pass_fds=[theirs.fileno()])
            self.programs[language] = ours
        try:
            self.programs[language].sendall(b"\n")
            return self.programs[language].recv(1) == b"\n"
        except (ConnectionError, TimeoutError):
            return False

    def run_c(self, example):
        """A block without `main` is the body of one, in which `hutch` is connected."""
        code = example.program
        if not re.search(r"\bmain\(", code):
            code = "".join(f"#include <{header}>\n" for header in C_HEADERS) + (
                "int main(void) { struct hutch *hutch = hutch_new();\n"
                f"assert(hutch_connect(hutch, NULL) == 0); {{ {code} }} hutch_close(hutch); }}"
            )
        (self.home / "block.c").write_text(code)
        return self.shell("cc block.c -o block -lhutch; ./block")

    def run_go(self, example):
        (self.home / "block.go").write_text(example.program)
        return self.shell("go run block.go")

    def run(self, example):
        """Whether it worked."""
        match example.language:
            case "sh" | "python" | "ts":
                return self.take_turn(example.language)
            case "c":
                return self.run_c(example)
            case "go":
                return self.run_go(example)
            case "ini":
                (self.home / "block.conf").write_text(example.program)
                return self.shell("hutchd --check --config block.conf")
            case "json":
                return json.loads(example.code) is not None
            case "toml":
                return bool(tomllib.loads(example.code))
        raise AssertionError(f"{example}: there is no way to run '{example.language}'")

    def follow(self, example):
        marks = example.marks
        if "given" in marks:
            assert self.shell(marks["given"]), f"{example}: what is given failed"
        if "file" in marks:
            path, text = shlex.quote(marks["file"]), shlex.quote(example.code)
            assert self.shell(f'mkdir -p "$(dirname {path})"; printf %s {text} >{path}')
        if not is_run(example):
            return
        start = self.log.stat().st_size
        worked = self.run(example)
        printed = self.log.read_bytes()[start:].decode(errors="replace")
        assert worked, f"{example} failed:\n{example.code}\n{printed}"
        assert example.output is None or is_shown(example.output, printed), (
            f"{example} shows:\n{example.output}\nbut printed:\n{printed}"
        )


def is_run(example):
    return not example.marks.keys() & {"not run", "from", "file"}
