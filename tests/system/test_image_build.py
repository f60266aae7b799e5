"""`hutch image build`, and start commands. Each image that is run costs a boot, so few are."""

import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing

import msgpack
import pytest

from harness.env import BUILD, PATIENCE, wait_until
from harness.images import entry, extract, roots, tar

NAME = "built"
SERVER = "echo started on $(hostname) as $(id -u) in $PWD; echo $$ >pid; exec httpd -f -p 8080"


class Builder:
    def __init__(self, daemon, context):
        self.daemon, self.context = daemon, context

    def put(self, name, text):
        (self.context / name).parent.mkdir(parents=True, exist_ok=True)
        (self.context / name).write_text(text)

    def arguments(self, dockerfile, *flags):
        self.put("Dockerfile", dockerfile)
        return ["image", "build", "-t", NAME, *flags, self.context]

    def build(self, dockerfile, *flags):
        """Returns the id, and for each step whether it was cached."""
        done = self.daemon.cli(*self.arguments(dockerfile, *flags))
        self.said = done.stderr.decode()
        steps = re.findall(r"^hutch: \[\d+/\d+\] (cached: )?", self.said, re.MULTILINE)
        return done.stdout.decode().strip(), [bool(step) for step in steps]

    def fail(self, dockerfile, *flags, status=125):
        done = self.daemon.cli(*self.arguments(dockerfile, *flags), check=False)
        assert (done.returncode, done.stdout) == (status, b""), done
        return done.stderr.decode()

    def fail_to_write(self, dockerfile, *flags):
        """Stops at the first RUN that has output, by a means that is in no key."""
        with open("/dev/full", "wb") as full:
            command = self.daemon.cli_command(*self.arguments(dockerfile, *flags))
            assert subprocess.run(command, stderr=full, timeout=PATIENCE).returncode == 125

    def cache(self, *flags):
        return json.loads(self.daemon.cli("image", "cache", "--json", *flags).stdout)

    def lend(self):
        yield self
        self.cache("--clear")
        self.daemon.cli("image", "rm", NAME, check=False)


@pytest.fixture
def builder(daemon, tmp_path):
    yield from Builder(daemon, tmp_path / "context").lend()


@pytest.fixture
def online_builder(online_daemon, tmp_path):
    yield from Builder(online_daemon, tmp_path / "context").lend()


def test_a_built_image_has_its_files_and_begins_with_its_server_up(builder, client, tmp_path):
    builder.put(".dockerignore", "**/*.key\n")
    builder.put("site/index.html", "hello\n")
    builder.put("site/deep/caf\xe9", "deep\n")
    builder.put("site/deep/private.key", "no\n")
    builder.put("a.conf", "a\n")
    builder.put("b.conf", "b\n")
    (builder.context / "site/link").symlink_to("/etc/passwd")
    dockerfile = r"""
        ARG BASE=busybox
        FROM $BASE
        ARG WORD=default
        ENV GREETING="good $WORD"
        RUN echo app:x:1234:77::/:/bin/sh >>/etc/passwd; echo staff:x:50: >>/etc/group; \
            # What update-ca-certificates would do:
            cd /etc/ssl/certs; ln -s /usr/local/share/ca-certificates/hutch.crt hutch.pem; \
            (echo own; cat hutch.pem) >/etc/bundle; \
            echo "shown $WORD"; setsid sleep 1234 >/dev/null 2>&1 &
        USER app
        WORKDIR /srv/www
        COPY --chown=app:staff site .
        COPY --chmod=600 *.conf /etc/app/
        COPY a.conf /usr/bin
        EXPOSE 8080
        RUN ["sh", "-c", "! pidof sleep && echo $WORD $(id -u) >made"]
        CMD ["cat", "made"]
    """
    ready = "wget -q -O- 127.0.0.1:8080 && test -e looked || ! touch looked"
    builder.build(dockerfile, "--build-arg", "WORD=day", "--start", SERVER, "--ready", ready)
    assert "\nshown day\n" in builder.said and "line 16: EXPOSE is ignored" in builder.said
    assert not client.sandboxes()

    config = client.call("image.get", image=NAME)["config"]
    base = client.call("image.get", image="busybox")["config"]
    assert config["env"] == base.get("env", {}) | {"GREETING": "good day"}
    assert (config["user"], config["cwd"], config["cmd"]) == ("app", "/srv/www", ["cat", "made"])
    assert config["start"]["command"] == ["/bin/sh", "-c", SERVER]

    root = extract(builder.daemon, NAME, tmp_path / "root")

    def facts(path):
        status = (root / path).lstat()
        return status.st_uid, status.st_gid, status.st_mode & 0o777

    assert (root / "srv/www/made").read_text() == "day 1234\n"
    assert os.listdir(root / "srv/www/deep") == ["caf\xe9"]
    assert os.readlink(root / "srv/www/link") == "/etc/passwd"
    assert facts("srv/www")[:2] == (1234, 77) and facts("srv/www/deep")[:2] == (1234, 50)
    assert facts("etc/app/a.conf") == facts("etc/app/b.conf") == (0, 0, 0o600)
    assert (root / "bin/a.conf").exists() and (root / "usr/bin").is_symlink()

    for folder in ("proc", "sys", "dev", "etc/ssl/certs", "usr/local/share/ca-certificates"):
        assert not os.listdir(root / folder), folder
    for name in ("hosts", "hostname", "resolv.conf"):
        assert not (root / "etc" / name).read_text(), name
    assert not (root / "etc/hutch").exists() and (root / "etc/bundle").read_text() == "own\n"

    one = client.create(image=NAME)
    client.call("pool.set", image=NAME, size=1)
    wait_until(lambda: client.call("pool.list")["pools"][0]["ready"], "the pool to fill")
    two = client.create(image=NAME)
    client.call("pool.set", image=NAME, size=0)
    assert (one.info["source"], two.info["source"]) == ("boot", "pool")
    for box in (one, two):
        assert box.sh("wget -q -O- 127.0.0.1:8080; ls looked") == "hello\nlooked\n"
        assert box.sh("hostname; hostname -i") == f"{box.id}\n127.0.1.1\n"
    assert one.sh("cat /proc/sys/kernel/random/uuid") != two.sh("cat /proc/sys/kernel/random/uuid")
    (process,) = one.call("process.list")["processes"]
    assert (process["process"], process["service"], process["running"]) == ("start", True, True)
    assert process["pid"] == int(one.sh("cat pid"))
    one.call("process.kill", process="start")
    output = one.call("process.attach", process="start")["stdout"]
    assert output == b"started on hutch as 1234 in /srv/www\n"


def test_steps_are_cached_until_what_they_depend_on_changes(builder):
    dockerfile = """
        FROM busybox
        RUN cat /proc/sys/kernel/random/uuid >/unique
        COPY input /
        ARG N=1
        RUN echo $N >/n
    """
    builder.put("input", "1")
    first, cached = builder.build(dockerfile)
    assert cached == [False, False, False]

    builder.put("input", "1")
    builder.put("unrelated", "")
    assert builder.build(dockerfile) == (first, [True, True, True])
    assert "making the image" not in builder.said
    builder.daemon.cli("image", "rm", NAME)
    assert builder.build(dockerfile) == (first, [True, True, True])
    assert builder.build(dockerfile + "CMD other")[0] != first
    assert builder.build(dockerfile, "--build-arg", "N=2")[1] == [True, True, False]
    builder.put("input", "2")
    assert builder.build(dockerfile)[1] == [True, False, False]

    before = builder.cache()
    assert b"COPY input /" in builder.daemon.cli("image", "cache").stdout
    assert builder.build(dockerfile.split("COPY")[0], "--no-cache")[1] == [False]
    after = builder.cache("--clear")
    assert len(before) == len(after) == 6 and before[0] not in after
    assert after[-1]["labels"]["hutch.build.step"].startswith("RUN cat")
    assert not builder.cache()


def test_what_ran_under_other_rules_is_not_reused(builder):
    """`apt-get update` exits with 0 when it reaches nothing."""
    dockerfile = "FROM busybox\nCOPY Dockerfile /\nRUN true\nRUN false"
    builder.fail(dockerfile, status=1)
    said = builder.fail(dockerfile, "--allow", "example.com", status=1)
    assert "cached: COPY" in said and "cached: RUN" not in said


def test_no_cache_drops_the_steps_that_it_does_not_reach(builder):
    dockerfile = "FROM busybox\nRUN echo\nRUN true\nRUN false"
    builder.fail(dockerfile, status=1)
    assert len(builder.cache()) == 2
    builder.fail_to_write(dockerfile, "--no-cache")
    assert not builder.cache()


@pytest.mark.thorough
def test_a_snapshot_that_only_has_an_entrys_name_is_left_alone(builder, client):
    dockerfile = "FROM busybox\nRUN echo\nRUN false"
    builder.fail(dockerfile, status=1)
    name = builder.cache("--clear")[0]["name"]
    client.create(image="busybox").call("snapshot.create", name=name)
    assert "cached: RUN" not in builder.fail(dockerfile, status=1)
    builder.fail_to_write(dockerfile, "--no-cache")
    client.call("snapshot.delete", snapshot=name)


def test_the_dockerfile_may_come_from_any_standard_input(builder):
    builder.put("-.dockerignore", "[")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"FROM busybox\nADD a b")
        ours.shutdown(socket.SHUT_WR)
        arguments = builder.arguments("", "-f", "-")
        done = builder.daemon.cli(*arguments, stdin=theirs, cwd=builder.context, check=False)
    assert b"standard input: line 2: ADD" in done.stderr


def test_a_build_that_fails_or_is_interrupted_leaves_nothing(builder, client, tmp_path):
    daemon, before = builder.daemon, roots(builder.daemon)
    (tmp_path / "outside").write_text("private")
    builder.put("a", "")
    (builder.context / "link").symlink_to(tmp_path / "outside")

    for line in ("ADD a /", "COPY link /", "COPY ../outside /"):
        said = builder.fail(f"FROM busybox\nRUN true\n{line}")
        assert "Dockerfile: line 3: " in said and "[1/" not in said
    assert "image pull" in builder.fail("FROM absent")
    assert "has no 'ghost'" in builder.fail("FROM busybox\nCOPY --chown=ghost a /")
    assert "must end with /" in builder.fail("FROM busybox\nCOPY a Dockerfile /new")
    assert "Not a directory" in builder.fail("FROM busybox\nCOPY a /etc/passwd/a")
    said = builder.fail("FROM busybox\nRUN echo why >&2; exit 7", status=7)
    assert "\nwhy\n" in said and "line 2: RUN: it failed with status 7" in said

    arguments = builder.arguments("FROM busybox\nRUN trap 'exit 0' INT; echo up; sleep 999")
    for how, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        with subprocess.Popen(daemon.cli_command(*arguments), stderr=subprocess.PIPE) as build:
            assert b"up\n" in build.stderr
            build.send_signal(how)
            assert build.wait(PATIENCE) == status
    wait_until(lambda: not client.sandboxes(), "the sandbox to go")
    assert roots(daemon) == before and not builder.cache()


def test_run_reaches_only_what_is_allowed(online_builder, internet):
    builder, host = online_builder, "allowed.example.com"
    dockerfile = f'FROM busybox\nRUN wget -q -O /page {host} && test -n "$TOKEN"\nENV KEPT=$TOKEN'
    builder.daemon.cli("secret", "set", "TOKEN", "--host", host, input=b"a value for builds")
    try:
        builder.fail(dockerfile, status=1)
        assert not internet.requests()
        builder.build(dockerfile, "--allow", host, "--secret", "TOKEN")
    finally:
        builder.daemon.cli("secret", "rm", "TOKEN")
    assert [request["status"] for request in internet.requests(host)] == [200]
    env = json.loads(builder.daemon.cli("image", "inspect", NAME).stdout)["config"]["env"]
    assert env["KEPT"] == "" and "TOKEN" not in env


def test_an_import_takes_a_start_command_as_part_of_its_id(builder, client):
    def run(*flags, **options):
        return builder.daemon.cli("image", "import", *flags, "-", NAME, input=root, **options)

    root = tar(entry("file"))
    assert b"expected --start" in run("--ready", "true", check=False).stderr
    assert run().stdout != run("--start", '["/a", "b"]', "--start-timeout", "5s").stdout
    start = client.call("image.get", image=NAME)["config"]["start"]
    assert start == {"command": ["/a", "b"], "timeout_ms": 5000}


def test_a_start_command_that_fails_is_quoted(builder, client):
    builder.build("FROM busybox", "--start", "echo out; echo no config >&2; exit 3")
    error = client.refused("sandbox.create", image=NAME, name="doomed")
    assert "ended with status 3; it last wrote: no config" in str(error)
    logs = client.call("sandbox.logs", sandbox="doomed")
    assert logs["failure"]["step"] == "start" and logs["console"].endswith(b"out\nno config\n")


@pytest.mark.thorough
def test_a_start_command_that_is_missing_is_not_taken_for_the_callers(builder):
    builder.build("FROM busybox", "--start", '["/absent"]')
    done = builder.daemon.cli("run", "--image", NAME, "true", check=False)
    assert done.returncode == 125 and re.search(b"start command.*/absent", done.stderr), done


@pytest.mark.thorough
def test_a_start_command_can_be_done_without(builder, client):
    builder.build("FROM busybox", "--start", "touch /started; sleep 999", "--ready", "ls /started")
    box = client.create(image=NAME)
    snapshot = box.call("snapshot.create", disk_only=True)["id"]
    cold = client.create(snapshot=snapshot)
    client.call("snapshot.delete", snapshot=snapshot)
    assert not cold.call("process.list")["processes"]
    assert cold.sh("ls /started; hostname") == f"/started\n{cold.id}\n"

    builder.daemon.cli("run", "--image", NAME, "--no-start", "--", "test", "!", "-e", "/started")
    builder.build(f"FROM {NAME}", "--no-start")
    assert "start" not in client.call("image.get", image=NAME)["config"]


@pytest.mark.thorough
def test_an_entry_that_cannot_be_resumed_is_booted(new_daemon, tmp_path):
    builder = Builder(new_daemon().start(), tmp_path / "context")
    builder.build("FROM busybox\nRUN echo kept >/file")
    builder.daemon.stop()
    with closing(sqlite3.connect(builder.daemon.state / "hutch.db")) as database, database:
        ((value,),) = database.execute("SELECT value FROM snapshots")
        row = msgpack.unpackb(value)
        row["manifest"]["backend_version"] = "0.1"
        database.execute("UPDATE snapshots SET value = ?", [msgpack.packb(row)])

    builder.daemon.start()
    assert builder.cache()[0]["incompatible"]
    assert builder.build("FROM busybox\nRUN echo kept >/file\nRUN cat /file")[1] == [True, False]
    assert "\nkept\n" in builder.said
    builder.cache("--clear")


@pytest.mark.thorough
def test_a_start_has_a_deadline_and_no_network_and_builds_do_not_run_it(builder, client):
    start = "touch /started; nc 198.51.100.10 80; sleep 999"
    flags = ["--start", start, "--ready", "echo not yet; false", "--start-timeout", "2s"]
    builder.build("FROM busybox", *flags)
    error = str(client.refused("sandbox.create", image=NAME, name="late"))
    assert "check did not pass within" in error and "refused" in error
    assert b"not yet" in client.call("sandbox.logs", sandbox="late")["console"]

    builder.build(f"FROM {NAME}\nRUN test ! -e /started")
    assert "start" in client.call("image.get", image=NAME)["config"]
    builder.build("FROM busybox", "--start", "touch /started")
    assert client.create(image=NAME).sh("ls /started") == "/started\n"


@pytest.mark.thorough
@pytest.mark.only("qemu")
def test_a_boot_that_panics_is_tried_once_more(new_daemon, monkeypatch):
    """The kernel panics when its first process ends, and this daemon's agent does so at once."""
    daemon = new_daemon(inherited=("kernel", "images"))
    programs = daemon.folder / "bin"
    programs.mkdir()
    for program in [BUILD / "hutchd", *BUILD.glob("hutch-*")]:
        source = BUILD / "test-survey" if program.name == "hutch-agent" else program
        if source.is_file():
            subprocess.run(["cp", source, programs / program.name], check=True)
    monkeypatch.setattr("harness.daemon.BUILD", programs)
    client = daemon.start({"vmm.isolation": "emulated"}).connect()

    assert "panicked" in str(client.refused("sandbox.create"))
    assert daemon.log().count("template will be booted again") == 1
