"""libhutch as it is installed: its example, its symbols, and programs that outlive a release."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys

import pytest

from harness.env import BUILD, PATIENCE, SOURCE

EXAMPLE = SOURCE / "examples/c/run.c"
ELDER = SOURCE / "tests/system/programs/elder.c"
NEXT_RELEASE = """
[method."sandbox.create".params.later]
type = "u64?"
since = {0}
doc = "New."
[struct.idle.fields.later]
type = "u64?"
since = {0}
doc = "New."
[struct.tier.fields.later]
type = "u64?"
since = {0}
doc = "New."
[method."sandbox.later"]
since = {0}
doc = "New."
"""


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=PATIENCE, **options)


class Installed:
    def __init__(self, root):
        output("make", "-s", "-C", BUILD, "install-libhutch", f"DESTDIR={root}")
        self.root = root
        (self.lib,) = (path.parent for path in root.rglob("libhutch.so"))

    def flags(self, *options):
        env = {"PKG_CONFIG_LIBDIR": f"{self.lib}/pkgconfig", "PKG_CONFIG_SYSROOT_DIR": self.root}
        return shlex.split(output("pkg-config", *options, "hutch", env=os.environ | env))

    def compile(self, source, name, *first):
        flags = self.flags("--cflags", "--libs")
        output("cc", "-Wall", "-Wextra", "-Werror", *first, source, "-o", self.root / name, *flags)
        return self.root / name


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("staged"))


@pytest.fixture(scope="module")
def example(installed):
    program = installed.compile(EXAMPLE, "run")
    return lambda path, *argv, **options: run(program, installed.lib, path, *argv, **options)


@pytest.fixture(scope="module")
def next_release(installed, tmp_path_factory):
    """A folder with the headers and library of a release whose structs have grown."""
    folder = tmp_path_factory.mktemp("next")
    spec = shutil.copytree(SOURCE / "proto-spec", folder / "spec")
    wire = (spec / "wire.toml").read_text()
    protocol = int(re.search(r"^protocol = (\d+)", wire, re.M)[1])
    wire = wire.replace(f"protocol = {protocol}", f"protocol = {protocol + 1}")
    (spec / "wire.toml").write_text(wire)
    with (spec / "sandbox.toml").open("a") as file:
        file.write(NEXT_RELEASE.format(protocol + 1))
    output(sys.executable, "-B", spec / "generate.py", folder)

    client = SOURCE / "src/clients/c"
    sources = [*client.glob("*.c"), folder / "clients/c/calls.c", folder / "rpc/schema.c"]
    libraries = [flag for flag in installed.flags("--static", "--libs") if flag != "-lhutch"]
    output(
        *("cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", folder / "libhutch.so.0"),
        *(f"-I{path}" for path in (folder, SOURCE / "src", client)),
        f"-Wl,--version-script,{folder}/clients/c/libhutch.map",
        *(*sources, BUILD / "librpc.a", BUILD / "libbase.a", *libraries),
    )
    return folder


def run(program, lib, path, *argv, tenant="", **options):
    env = os.environ | {"LD_LIBRARY_PATH": str(lib), "HUTCH_SOCKET": str(path)}
    env["HUTCH_TENANT"] = tenant
    return subprocess.run(
        [program, *argv], env=env, capture_output=True, text=True, timeout=PATIENCE, **options
    )


def exports(library):
    return output("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()


def test_the_example_builds_with_pkg_config_and_streams(daemon, example):
    result = example(daemon.socket, "sh", "-c", "seq 100000; echo oops >&2; exit 3")
    assert (result.returncode, result.stderr) == (3, "oops\n")
    assert result.stdout.split() == [str(n + 1) for n in range(100000)]


def test_the_example_acts_for_a_tenant_or_not_at_all(daemon, client, example):
    made = example(daemon.socket, "hostname", tenant="initech").stdout.strip()
    refused = example(daemon.socket, "hostname", tenant="no such")
    assert (refused.returncode, refused.stdout) == (125, "")
    client.call("connection.assume", tenant="initech")
    events = client.call("event.read", kinds=["sandbox.created"])["events"]
    assert [(event["tenant"], event["sandbox"]) for event in events] == [("initech", made)]


def test_the_example_links_statically_too(daemon, installed):
    program = installed.root / "static"
    flags = installed.flags("--static", "--cflags", "--libs")
    output("cc", EXAMPLE, "-o", program, "-Wl,-Bstatic", *flags, "-Wl,-Bdynamic")
    assert run(program, "", daemon.socket, "echo", "hi").stdout == "hi\n"


def test_the_shared_library_has_a_soname_and_only_versioned_names_of_its_own(installed):
    library = installed.lib / "libhutch.so"
    assert "soname: [libhutch.so.0]" in output("readelf", "--dynamic", library)
    names = [name for name in exports(library) if not re.fullmatch(r"HUTCH_\d+", name)]
    assert "hutch_sandbox_create@@HUTCH_1" in names
    assert [name for name in names if not re.fullmatch(r"hutch_\w+@@HUTCH_\d+", name)] == []


def test_a_program_works_with_a_later_library(daemon, installed, next_release):
    program = installed.compile(ELDER, "elder")
    result = run(program, next_release, daemon.socket)
    assert (result.stdout, result.returncode) == ("900000 2 3\n", 0), result.stderr
    (added,) = (name for name in exports(next_release / "libhutch.so.0") if "later@" in name)
    assert added.split("@@")[1] not in exports(installed.lib / "libhutch.so")


def test_an_earlier_library_refuses_a_program(daemon, installed, next_release):
    program = installed.compile(ELDER, "younger", f"-I{next_release}")
    assert run(program, installed.lib, daemon.socket).stdout == "incompatible\n"


def test_programs_take_turns_on_an_inherited_connection(daemon, example):
    holder = daemon.connect()
    fd = holder.socket.fileno()
    for _ in range(3):
        holder.send("ping")  # and never reads the replies
    for word in ("one", "two"):
        assert example(f"fd:{fd}", "echo", word, pass_fds=[fd]).stdout == f"{word}\n"
    assert len(holder.sandboxes()) == 2  # ephemeral, and the connection is still open


def test_a_descriptor_that_is_no_connection_is_refused(example):
    with socket.socket(socket.AF_UNIX) as unconnected:
        fd = unconnected.fileno()
        for number in (1, 999, fd):
            result = example(f"fd:{number}", "true", pass_fds=[fd])
            assert (
                result.stderr == f"run: descriptor {number} is not an open connection to hutchd\n"
            )
    for text in ("fd:", "fd:-1", "fd:3x"):
        assert example(text, "true").stderr.startswith(f"run: the socket {text}: ")
