"""Offline bundles: hutch setup --write-bundle, and --bundle on a host with no network or tools."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile

import pytest

from harness.daemon import Daemon, link_or_copy
from harness.env import BUILD, PATIENCE, PREPARED

FAILED = 125
# No network, and none of the programs with which set-up makes a kernel or an image.
BARE_HOST = """
for tool in mmdebstrap apt-get apt-cache dpkg-deb mkfs.erofs zstd; do
    if path=$(command -v $tool); then mount --bind /dev/null "$path"; fi
done
exec "$@"
"""
OFFLINE = ["unshare", "--net", "--mount", "sh", "-ec", BARE_HOST, "-"]


def set_up(state, *flags, status=0, wrapper=OFFLINE):
    """Returns what it said."""
    command = [*wrapper, BUILD / "hutch", "setup", f"--state-dir={state}", "--no-firecracker"]
    result = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stdout) == (status, ""), result
    assert not (state / "setup.tmp").exists()
    return result.stderr


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def contents_of(state):
    files = (path for name in ("kernel", "images") for path in (state / name).rglob("*"))
    return {str(f.relative_to(state)): sha256(f.read_bytes()) for f in files if f.is_file()}


def inodes_of(state):
    return {path: path.stat().st_ino for path in state.rglob("*")}


def zstd(data, *flags):
    return subprocess.run(
        ["zstd", "-c", *flags], input=data, capture_output=True, check=True
    ).stdout


def toy(release="6.12.1", **more):
    """The files of a bundle that set-up takes, though it would not boot."""
    kernel = {"version": 1, "release": release, "digest": "a" * 64, "package_digest": "b" * 64}
    return {
        "kernel/kernel.json": json.dumps(kernel).encode(),
        "kernel/vmlinux": b"Linux " + release.encode(),
        "kernel/modules/00-one.ko": b"a module",
        "images/busybox.erofs": b"".join(hashlib.sha256(b"%d" % i).digest() for i in range(9000)),
    } | more


def pack(files, members=None, **fields):
    """As docs/install.md has the format. `members` are packed in place of the listed files."""
    listed = [{"path": p, "size": len(data), "sha256": sha256(data)} for p, data in files.items()]
    manifest = {"version": 1, "architecture": "amd64", "files": listed} | fields
    return tar({"bundle.json": json.dumps(manifest).encode()} | (members or files))


def tar(members):
    """Text makes a symbolic link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return zstd(packed.getvalue(), "--no-check")


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def without(files, path):
    return {name: data for name, data in files.items() if name != path}


@pytest.fixture
def state(tmp_path):
    """Set up from a toy."""
    (tmp_path / "first").write_bytes(pack(toy()))
    set_up(tmp_path / "state", f"--bundle={tmp_path}/first")
    return tmp_path / "state"


@pytest.mark.parametrize(
    "images", [["busybox"], pytest.param(["busybox", "debian"], marks=pytest.mark.thorough)]
)
def test_a_sandbox_runs_from_a_bundle(request, shared_daemon, images):
    daemon = Daemon(shared_daemon.state, shared_daemon.backend, inherited=("probe",))
    request.addfinalizer(daemon.finish)
    source, bundle = daemon.folder / "source", daemon.folder / "bundle"
    source.mkdir(mode=0o700)
    for name in ("kernel", "images"):
        shutil.copytree(PREPARED / name, source / name, copy_function=link_or_copy)
    set_up(source, f"--write-bundle={bundle}", *(f"--image={name}" for name in images))

    assert "cannot set up the guest kernel" in set_up(daemon.state, status=FAILED)
    assert "is ready" in set_up(daemon.state, f"--bundle={bundle}")
    for name in ("kernel", *(f"images/names/{image}.json" for image in images)):
        subprocess.run(["diff", "-r", source / name, daemon.state / name], check=True)
    daemon.start()
    assert daemon.cli("image", "ls", "-q").stdout.decode().split() == images
    assert daemon.cli("run", f"--image={images[-1]}", "uname", "-s").stdout == b"Linux\n"


def test_a_bundle_replaces_what_differs_and_nothing_else(state, tmp_path):
    before = inodes_of(state)
    assert set_up(state, f"--bundle={tmp_path}/first") == ""
    assert inodes_of(state) == before

    newer = toy("6.12.2", **{"images/debian.erofs": b"a root", "images/future.erofs": b"?"})
    (tmp_path / "newer").write_bytes(pack(newer))
    set_up(state, f"--bundle={tmp_path}/newer", "--image=busybox")
    assert (state / "kernel/vmlinux").read_bytes() == b"Linux 6.12.2"
    assert os.listdir(state / "images/names") == ["busybox.json"]
    assert all(before[path] == inode for path, inode in inodes_of(state / "images").items())

    set_up(state, f"--bundle={tmp_path}/newer")
    assert sorted(os.listdir(state / "images/names")) == ["busybox.json", "debian.json"]
    assert (state / f"images/sha256/{sha256(b'a root')}.erofs").read_bytes() == b"a root"


def test_the_same_files_give_the_same_bundle(state, tmp_path):
    one, two, other = tmp_path / "one", tmp_path / "two", tmp_path / "other"
    set_up(state, "--image=busybox", f"--write-bundle={one}")
    set_up(other, f"--bundle={one}", f"--write-bundle={two}")
    assert one.read_bytes() == two.read_bytes()
    assert contents_of(other) == contents_of(state)
    with tarfile.open(fileobj=io.BytesIO(zstd(one.read_bytes(), "-d"))) as archive:
        assert archive.getnames() == ["bundle.json", *toy()]


def bad_bundles():
    """Each has a good kernel that differs from the one in place, ahead of its fault."""
    files = toy("6.12.2")
    good, root = pack(files), "images/busybox.erofs"
    return {
        "empty": (b"", "it is not a bundle;"),
        "a web page": (b"<html>404</html>\n", "it is not a bundle;"),
        "another archive": (tar({"etc/passwd": b""}), "it is not a bundle"),
        "only its start": (good[:100], "its start is damaged"),
        "half": (good[: len(good) // 2], "damaged or cut short"),
        "all but a byte": (good[:-1], "damaged or cut short"),
        "a flipped bit": (flip(good, len(good) * 2 // 3), f"{root}: wrong SHA-256"),
        "a file short": (pack(files, without(files, root)), f"{root}: it is not as listed"),
        "a file more": (pack(files, files | {"kernel/more": b""}), "an unlisted file"),
        "another size": (pack(files, files | {root: b""}), f"{root}: it is not as listed"),
        "a link": (pack(files | {root: b""}, files | {root: "vmlinux"}), "it is not as listed"),
        "a path outside": (pack(files | {"kernel/../../escaped": b""}), "has no place"),
        "no kernel": (pack(without(files, "kernel/vmlinux")), "it lists no kernel"),
        "no JSON": (tar({"bundle.json": b"{"}), "damaged or cut short (bundle.json"),
        "another machine": (pack(files, architecture="arm64"), "it is for arm64"),
        "a later format": (pack(files, version=2), "format 2"),
    }


def test_a_bad_bundle_changes_nothing(state, tmp_path):
    before, bad = inodes_of(state), tmp_path / "bad"
    for name, (data, complaint) in bad_bundles().items():
        bad.write_bytes(data)
        for folder in (state, tmp_path / "new"):
            said = set_up(folder, f"--bundle={bad}", status=FAILED, wrapper=())
            assert said.startswith(f"hutch: cannot use {bad}: ") and complaint in said, name
        assert inodes_of(state) == before and not (tmp_path / "new").exists(), name


def test_a_kernel_that_will_not_do_changes_nothing(state, tmp_path):
    before, bad, image = inodes_of(state), tmp_path / "bad", {"images/debian.erofs": b"a root"}
    for files, complaint in [
        (toy("6.1.0"), "Linux 6.1.0 is too old"),
        (toy() | {"kernel/kernel.json": b"[]"}, "cannot read its kernel.json"),
    ]:
        bad.write_bytes(pack(files | image))
        assert complaint in set_up(state, f"--bundle={bad}", status=FAILED)
        assert inodes_of(state) == before


def test_mistaken_flags(state, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    before, first = inodes_of(tmp_path), f"--bundle={tmp_path}/first"
    for flags, complaint in [
        ([f"--bundle={tmp_path}/absent"], "No such file"),
        ([f"--bundle={tmp_path}/pipe"], "not a regular file"),
        ([f"--bundle={tmp_path}"], "not a regular file"),
        ([first, "--image=debian"], "has no debian image"),
        ([first, "--kernel=linux.deb"], "choose one of"),
        ([first, f"--write-bundle={tmp_path}/pipe"], "not a regular file"),
        ([first, f"--write-bundle={state}"], "not a regular file"),
        ([first, f"--write-bundle={tmp_path}/absent/bundle"], "No such file"),
    ]:
        assert complaint in set_up(state, *flags, status=FAILED)
        assert inodes_of(tmp_path) == before


def test_a_write_that_fails_keeps_the_old_bundle(state, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    script = f"""
        mount -t tmpfs -o size=64k small {small}; echo old >{small}/bundle
        "$@" || test "$(ls {small}; cat {small}/bundle)" != "$(echo bundle; echo old)" || exit 7
    """
    wrapper = ["unshare", "--mount", "sh", "-ec", script, "-"]
    flags = ["--image=busybox", f"--write-bundle={small}/bundle"]
    assert "No space left" in set_up(state, *flags, status=7, wrapper=wrapper)

    (root,) = (state / "images/sha256").iterdir()
    root.write_bytes(b"rot")
    assert f"{root} is damaged" in set_up(state, *flags, status=FAILED)
    assert os.listdir(small) == []
