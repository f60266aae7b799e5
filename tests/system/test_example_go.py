"""examples/go, which shows that the specification is enough to write a client."""

import os
import subprocess

import pytest

from harness.env import PATIENCE, SOURCE, wait_until


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("go") / "run"
    subprocess.run(
        ["go", "build", "-buildvcs=false", "-o", path],
        cwd=SOURCE / "examples/go",
        env=os.environ | {"CGO_ENABLED": "0"},
        check=True,
    )
    return path


@pytest.fixture
def start(program, daemon):
    env = {"HUTCH_SOCKET": str(daemon.socket)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return lambda *args: subprocess.Popen([program, *args], env=env, text=True, **pipes)


def test_it_streams_a_command_for_a_tenant(start, client):
    script = "hostname; until [ -e /go ]; do sleep 0.05; done; seq 100000; echo oops >&2; exit 3"
    client.call("connection.assume", tenant="acme")
    with start("acme", "sh", "-c", script) as run:
        try:
            sandbox = run.stdout.readline().strip()
            assert client.call("sandbox.get", sandbox=sandbox)["tenant"] == "acme"
            client.call("file.write", sandbox=sandbox, path="/go")
            stdout, stderr = run.communicate(timeout=PATIENCE)
        finally:
            run.kill()
    assert (run.returncode, stderr) == (3, "oops\n")
    assert stdout.split() == [str(n + 1) for n in range(100000)]
    wait_until(lambda: not client.sandboxes(), "the sandbox to end with its connection")


def test_it_runs_nothing_if_the_tenant_is_refused(start):
    run = start("no such", "echo", "ran")
    stdout, stderr = run.communicate(timeout=PATIENCE)
    assert (run.returncode, stdout) == (125, "")
    assert stderr.startswith('run: invalid_argument: "connection.assume: tenant')
