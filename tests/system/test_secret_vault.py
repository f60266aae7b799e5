"""Keeping secrets: the calls, the command, the key and bad input. No test here needs a guest."""

import json
import os
import pty
import signal
import sqlite3
import subprocess
import termios
from contextlib import closing

import pytest

from harness.env import PATIENCE, wait_until
from harness.search import files_with, process_holds

VALUE = b"vault-7c1d0e6b/value+9f"
HOST = {"rules": ["api.example.com"]}


def listed(daemon):
    return {s["name"]: s for s in json.loads(daemon.cli("secret", "ls", "--json").stdout)}


def states(daemon):
    return {name: secret["state"] for name, secret in listed(daemon).items()}


def put(daemon, name, *flags, value=VALUE, check=True):
    return daemon.cli("secret", "set", name, *flags, input=value, check=check)


@pytest.fixture
def vault(daemon, client):
    yield daemon
    while secrets := client.call("secret.list")["secrets"]:
        for request in [client.send("secret.delete", name=s["name"]) for s in secrets]:
            client.wait(request)


def test_flags_become_one_canonical_binding_that_a_new_value_keeps(vault):
    flags = "--host API.example.com --host *.example.net --port 8443 --path /a/ --path /b"
    flags += " --method get --method POST --query key --expires 2100-01-01T02:00:00+02:00"
    put(vault, "K", *flags.split(), "--header", "X-Key:  token {} ")
    binding = {
        "rules": [
            f"GET,POST https://{host}:8443{path}"
            for host in ("api.example.com", "*.example.net")
            for path in ("/a/", "/b")
        ],
        "header": "X-Key: token {}",
        "in_query": ["key"],
    }
    assert listed(vault)["K"]["binding"] == binding
    assert listed(vault)["K"]["expires_ms"] == 4102444800000

    put(vault, "K", value=b"the second value\r\n")
    assert listed(vault)["K"]["binding"] == binding
    assert "expires_ms" not in listed(vault)["K"]

    assert b"so short" in put(vault, "K", "--host", "example.com", value=b"abc\n").stderr
    row = vault.cli("secret", "ls").stdout.decode().splitlines()[1]
    assert row.split() == ["K", "ready", "disk", "-", "Authorization", "https://example.com/"]
    vault.cli("secret", "rm", "K")
    assert b"no secret 'K'" in vault.cli("secret", "rm", "K", check=False).stderr


def test_bad_input_is_refused_without_repeating_the_value_or_losing_the_old_one(vault, client):
    put(vault, "K", "--host", "example.com")
    before = listed(vault)
    for value, flags, words in [
        (VALUE + b"\n\n", "", "line break"),
        (VALUE + b"\r\nX-Evil: 1", "", "line break"),
        (VALUE + b"\0", "", "NUL"),
        (VALUE + b"\x1b", "", "control character"),
        (VALUE + b" \n", "", "space"),
        (b"\n", "", "empty"),
        (VALUE * 1000, "", "over 8192 bytes"),
        (VALUE, VALUE.decode(), "standard input"),
        (VALUE, "--file /nowhere", "cannot open /nowhere"),
        (VALUE, "--path /a", "--host too"),
        (VALUE, "--expires 2001-01-01T00:00:00Z", "already passed"),
        (VALUE, "--expires soon", "neither a duration"),
        (VALUE, "--host *", "every host"),
        (VALUE, "--host http://example.com", "only sent over TLS"),
        (VALUE, "--host tls://example.com", "does not see"),
        (VALUE, "--host tcp://example.com:22", "does not see"),
        (VALUE, "--host 198.51.100.1", "does not see"),
        (VALUE, "--host public", "does not see"),
        (VALUE, f"--host example.com --header Authorization:{VALUE.decode()}", "one {}"),
        (VALUE, "--host example.com --header A:{}{}", "one {}"),
        (VALUE, "--host example.com --header A:{}\r\nB:1", "control character"),
        (VALUE, "--host example.com --header host:{}", "cannot go in the Host header"),
        (VALUE, "--host example.com --in-header a:b", "not the name of a header"),
        (VALUE, "--host example.com --query a&b", "not the name of a query parameter"),
    ]:
        result = put(vault, "K", *filter(None, flags.split(" ")), value=value, check=False)
        assert result.returncode == 125 and words in result.stderr.decode(), (flags, result)
        assert VALUE not in result.stderr
    assert VALUE not in put(vault, f"K={VALUE.decode()}", check=False).stderr
    assert "needs a host" in client.refused("secret.set", name="new", value=VALUE).message
    assert "line break" in client.refused("secret.set", name="K", value=VALUE + b"\n").message
    assert listed(vault) == before


def test_a_terminal_does_not_show_the_value_and_gets_its_echo_back(vault):
    def echoes():
        return termios.tcgetattr(theirs)[3] & termios.ECHO

    def ask():
        command = vault.cli_command("secret", "set", "K", "--host", "example.com")
        process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
        shown = b""
        while not shown.endswith(b"(not shown): "):
            shown += os.read(ours, 1)
        return process

    ours, theirs = pty.openpty()
    with open(ours, "wb"), open(theirs, "wb"):
        process = ask()
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == -signal.SIGTERM and echoes()

        process = ask()
        os.write(ours, VALUE + b"\n")
        assert process.wait(PATIENCE) == 0 and echoes()
        shown = b""
        while not shown.endswith(b"K\r\n"):
            shown += os.read(ours, 1)
        assert shown == b"\r\nK\r\n"


def test_a_tenant_has_room_for_so_many(vault, client):
    names = [f"s{i:04}" for i in range(1024)]
    for half in (names[512:], names[:512]):
        for request in [client.send("secret.set", name=n, value=VALUE, binding=HOST) for n in half]:
            client.wait(request)
    assert client.refused("secret.set", name="more", value=VALUE, binding=HOST).code == "no_space"
    client.call("secret.set", name=names[0], value=VALUE)
    assert list(listed(vault)) == names


def test_only_the_right_key_opens_them_and_a_wrong_one_destroys_nothing(new_daemon):
    daemon = new_daemon().start()
    put(daemon, "kept", "--host", "example.com")
    put(daemon, "fleeting", "--host", "example.com")
    put(daemon, "fleeting", "--memory-only")
    put(daemon, "fleeting")
    assert process_holds(daemon.process.pid, b"fleeting")
    assert not process_holds(daemon.process.pid, VALUE)
    daemon.stop()
    assert files_with(daemon.state.glob("hutch.db*"), b"https://example.com/")
    assert not files_with([*daemon.state.glob("hutch.db*"), daemon.log_path], VALUE)

    generated, outside = daemon.state / "secrets.key", daemon.folder / "secrets.key"
    assert generated.stat().st_mode & 0o777 == 0o600
    generated.rename(outside)
    assert f"cannot open {generated}" in daemon.refuses_to_start()
    assert not generated.exists()
    wrong = daemon.folder / "wrong"
    for contents, words in ((b"w" * 64, "is the wrong key"), (b"short", "has under 32 bytes")):
        wrong.write_bytes(contents)
        assert f"{wrong} {words}" in daemon.refuses_to_start({"secrets.key_file": wrong})

    daemon.start({"secrets.storage": "memory"})
    put(daemon, "another", "--host", "example.com")
    assert states(daemon) == {"kept": "locked", "another": "ready"}
    assert b"is locked" in put(daemon, "kept", check=False).stderr
    daemon.stop()

    daemon.start(env=os.environ | {"CREDENTIALS_DIRECTORY": str(daemon.folder)})
    assert states(daemon) == {"kept": "ready"}
    daemon.stop()

    # Whoever can write to the database still cannot send a value to a host of their own.
    with closing(sqlite3.connect(daemon.state / "hutch.db")) as database, database:
        (row,) = database.execute("SELECT value FROM secrets").fetchone()
        database.execute("UPDATE secrets SET value = ?", [row.replace(b".com", b".net")])
    outside.write_bytes(outside.read_bytes().strip())
    daemon.start({"secrets.key_file": outside})
    assert states(daemon) == {"kept": "locked"}
    wait_until(lambda: "is damaged" in daemon.log(), "the warning")
