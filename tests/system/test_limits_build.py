"""The limits of `hutch image build`. See docs/limits.md."""

import subprocess

from harness.env import BUILD, PATIENCE
from harness.go_between import go_between
from harness.images import entry, tar

MIB = 1 << 20
FAILED = 125


def with_headers_of(size):
    """An archive of one empty file, whose headers take exactly that many bytes."""

    def extension(blocks):
        info, _ = entry("x", pax_headers={"comment": "x" * (blocks * 512 - 600)})
        return info.tobuf()[:-512]

    whole, rest = divmod(size // 512 - 1, 1500)
    headers = extension(1500) * whole + extension(rest)
    assert len(headers) == size - 512
    return headers + tar(entry("file"))


def test_headers_in_a_built_root(daemon, tmp_path):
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
        done, _ = build(2 * MIB)
        assert done.returncode == 0, done
        daemon.cli("image", "rm", "odd")
        for size in (2 * MIB + 512, 5 * MIB):
            done, taken = build(size)
            assert (done.returncode, "headers are too long" in done.stderr) == (FAILED, True), done
            assert taken < 4 * MIB
    finally:
        daemon.cli("image", "cache", "--clear")
