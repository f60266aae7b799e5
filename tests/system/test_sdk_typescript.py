"""Runs the TypeScript SDK's own tests, in src/clients/typescript/test, against a real daemon."""

import os
import re
import signal
import socket
import subprocess

import pytest

from harness import node
from harness.env import PATIENCE, SOURCE

OWN_SETTINGS = {"daemon.on_exit": "keep", "roles.user": "users"}


def run_tests(name, folder, daemon=None):
    """Does to the daemon what the tests ask for on the way."""
    script = node.package("typescript-tests") / f"test/dist/{name}.test.js"
    log = folder / "log"
    actions = {
        b"start\n": lambda: daemon.start(OWN_SETTINGS),
        b"stop\n": lambda: daemon.stop(),
        b"kill\n": lambda: daemon.stop(signal.SIGKILL),
    }
    ours, theirs = socket.socketpair()
    env = os.environ | {
        "HUTCH_SOCKET": str(daemon.socket if daemon else folder / "none"),
        "HUTCH_SOURCE": str(SOURCE),
        "HUTCH_TEST_CONTROL": str(theirs.fileno()),
    }
    with theirs, log.open("w") as output:
        tests = subprocess.Popen(
            ["node", "--test-reporter=tap", script],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
        )
    try:
        ours.settimeout(2 * PATIENCE)
        with ours, ours.makefile("rb") as requests:
            for request in requests:
                actions[request]()
                ours.sendall(b"\n")
        assert tests.wait(PATIENCE) == 0
    finally:
        tests.kill()
        tests.wait()
        print(log.read_text())
    totals = dict(re.findall(r"^# (tests|pass) (\d+)$", log.read_text(), re.MULTILINE))
    assert totals["pass"] == totals["tests"] != "0"


def test_the_wire(tmp_path):
    run_tests("wire", tmp_path)


@pytest.mark.parametrize("name", ["commands", "files", "life"])
def test_with_a_daemon(daemon, name, tmp_path):
    run_tests(name, tmp_path, daemon)


def test_through_restarts(new_daemon, tmp_path):
    run_tests("restart", tmp_path, new_daemon().start(OWN_SETTINGS))
