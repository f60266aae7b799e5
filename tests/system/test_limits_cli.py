"""The limits of the `hutch` command. See docs/limits.md."""

import subprocess
from contextlib import ExitStack

from harness.env import BUILD, PATIENCE, wait_until
from harness.go_between import go_between
from harness.images import with_headers_of
from harness.limits import MIB
from harness.ports import forward, serve

FAILED = 125


def complaint(daemon, *args, **options):
    done = daemon.cli(*args, check=False, **options)
    assert done.returncode == FAILED, done
    return done.stderr.decode()


def padded(text, size):
    lines, rest = divmod(size - len(text), 64)
    return text + ("#" * 63 + "\n") * lines + "\n" * rest


def build_from_nothing(daemon, context, dockerfile):
    """A Dockerfile that is let in fails for the lack of its image."""
    (context / "Dockerfile").write_text(dockerfile)
    return complaint(daemon, "image", "build", "-t", "odd", context)


def test_size_of_a_dockerfile(daemon, tmp_path, limit):
    assert "absent" in build_from_nothing(daemon, tmp_path, padded("FROM absent\n", limit))
    said = build_from_nothing(daemon, tmp_path, padded("FROM absent\n", limit + 1))
    assert ("Dockerfile" in said, "absent" in said) == (True, False)


def test_instructions(daemon, tmp_path, limit):
    most = "FROM absent\n" + "USER 0\n" * (limit - 1)
    assert "absent" in build_from_nothing(daemon, tmp_path, most)
    assert "instructions" in build_from_nothing(daemon, tmp_path, most + "USER 0\n")


def test_file_of_rules(daemon, tmp_path, limit):
    command = ["policy", "check", "--allow-file", tmp_path / "rules", "example.com"]
    (tmp_path / "rules").write_text(padded("example.com\n", limit))
    daemon.cli(*command)
    (tmp_path / "rules").write_text(padded("example.com\n", limit + 1))
    assert f"{tmp_path}/rules" in complaint(daemon, *command)


def test_forwarded_ports(daemon, box, limit):
    with forward(daemon, box, *range(1, limit + 1)) as forwarder:
        assert len(forwarder.ports) == limit
    assert str(limit) in complaint(daemon, "port", box.id, *["0:1"] * (limit + 1))


def test_forwarded_connections(daemon, box, limit):
    def opened():
        return len(box.events("port.opened"))

    serve(box, "127.0.0.1 7000")
    box.sh("kill -STOP $(pidof serve)")  # its backlog is enough, and forks nothing
    with forward(daemon, box, 7000) as forwarder, ExitStack() as stack:
        first, *_, last = [stack.enter_context(forwarder.connect(7000)) for _ in range(limit + 1)]
        wait_until(lambda: opened() >= limit, "them to open")
        box.sh("true")
        assert opened() == limit
        last.sendall(b"ex")
        box.sh("kill -CONT $(pidof serve)")
        first.close()
        assert last.recv(1) == b"x"


def test_headers_in_a_built_root(daemon, tmp_path, limit):
    """The guest makes the archive of its root, and this one sends what it likes instead."""
    (tmp_path / "Dockerfile").write_text("FROM busybox\nCOPY root.tar /\n")

    def build(size):
        """Returns how it ended, and how much of the archive it took."""
        download, taken = {}, 0

        def edit(frame):
            nonlocal taken
            match frame:
                case [0, id_, "file.download", [{"sandbox": sandbox, "stream": stream}]]:
                    download.update(id=id_, stream=stream)
                    params = {"sandbox": sandbox, "stream": stream, "path": "/root.tar"}
                    return [0, id_, "file.read", [params]]
                case [1, id_, None, _] if id_ == download.get("id"):
                    return [1, id_, None, {"entries": 1, "bytes": 0, "skipped": 0}]
                case [2, "stream.data", [piece]] if piece["stream"] == download.get("stream"):
                    taken += len(piece["data"])
            return frame

        (tmp_path / "root.tar").write_bytes(with_headers_of(size))
        with go_between(daemon, edit) as path:
            command = [BUILD / "hutch", "image", "build", "-t", "odd", tmp_path]
            options = {"capture_output": True, "text": True, "timeout": PATIENCE}
            return subprocess.run(["env", f"HUTCH_SOCKET={path}", *command], **options), taken

    try:
        done, _ = build(limit)
        assert done.returncode == 0, done
        daemon.cli("image", "rm", "odd")
        for size in (limit + 512, limit + 3 * MIB):
            done, taken = build(size)
            assert (done.returncode, "headers are too long" in done.stderr) == (FAILED, True), done
            assert taken < limit + 2 * MIB
    finally:
        daemon.cli("image", "cache", "--clear")
