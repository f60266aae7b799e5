"""Whole folders, in and out."""

import ctypes
import errno
import gzip
import hashlib
import io
import os
import random
import signal
import stat
import struct
import subprocess
import tarfile
from contextlib import closing, suppress
from pathlib import Path
from tarfile import CHRTYPE, DIRTYPE, FIFOTYPE, LNKTYPE, REGTYPE, SYMTYPE

import pytest

from harness.env import PATIENCE, wait_until
from harness.rpc import WINDOW
from harness.stand_in import StandIn

MIB = 1 << 20
FAILED = 125


def entry(name, kind=REGTYPE, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(data)
    info.mode = 0o755 if kind == DIRTYPE else 0o644
    for key, value in fields.items():
        setattr(info, key, value)
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8") + data + bytes(-len(data) % 512)


def with_mode(header, mode):
    header = header[:100] + b"%07o\0" % mode + header[108:148] + b" " * 8 + header[156:]
    return header[:148] + b"%06o\0 " % sum(header) + header[156:]


def tar(*entries):
    return b"".join(entries) + bytes(1024)


def members(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {member.name: member for member in archive}


def describe(top):
    """All that a copy should keep."""

    def facts(path):
        info = path.lstat()
        contents = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        return info.st_mode, info.st_mtime_ns, not path.is_dir() and info.st_nlink, contents

    return {path.relative_to(top): facts(path) for path in [top, *top.rglob("*")]}


def upload(box, stream, data, end=True, **params):
    request = box.send("file.upload", stream=stream, **params)
    box.client.upload(stream, data, request, end)
    return request


def refuse_nameless_files():
    """Makes every file system answer this process's O_TMPFILE as NFS does."""
    allow, fail, masked_equal = 0x7FFF0000, 0x50000, 7
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    openat = seccomp.seccomp_syscall_resolve_name(b"openat")
    flags = struct.pack("IIQQ", 2, masked_equal, os.O_TMPFILE, os.O_TMPFILE)
    assert seccomp.seccomp_rule_add_array(rules, fail | errno.EOPNOTSUPP, openat, 1, flags) == 0
    assert seccomp.seccomp_load(rules) == 0


def test_cp_of_folders_has_dockers_habits(daemon, box, tmp_path):
    source, back = tmp_path / "src", tmp_path / "back"
    deep = source / ("long" * 40) / "shut"
    deep.mkdir(parents=True)
    (source / "empty").mkdir(mode=0o700)
    (deep / "data").write_bytes(random.Random(1).randbytes(MIB))
    # Not UTF-8, and then two that would be one if they were normalised.
    for name in (b"\xff\n -", "\u00e9".encode(), "e\u0301".encode()):
        (source / os.fsdecode(name)).write_bytes(name)
    os.link(deep / "data", source / "twin")
    (source / "link").symlink_to(os.fsdecode(b"/no/\xfe"))
    (tmp_path / "alias").symlink_to("src")
    deep.chmod(0o555)
    os.chown(source / "empty", 12, 34)

    def cp(*args, **options):
        args = [str(arg).replace("@", f"{box.id}:") for arg in args]
        return daemon.cli("cp", *args, cwd=tmp_path, **options)

    cp("-u", "nobody", "src", "@/tmp/new/copy")
    assert box.sh("find /tmp/new ! -user nobody") == ""
    cp("@/tmp/new/copy", "back")
    assert describe(back) == describe(source)
    assert back.stat().st_uid == 0
    cp("@/tmp/new/copy/", "back")
    assert describe(back / "copy") == describe(source)
    cp("@/tmp/new/copy/.", "back/empty")
    assert (back / "empty/twin").exists()
    assert stat.S_IMODE((back / "empty").stat().st_mode) == 0o700

    box.sh("mkdir /in /contents; ln -s /in /contents/empty")
    cp("-a", "src/", "@/in")
    cp("src/.", "@/contents")
    cp("alias", "@/in")
    cp("-L", "alias", "@/in/followed")
    assert box.sh("stat -c %u:%g /in/src/empty; readlink /in/alias") == "12:34\nsrc\n"
    box.sh("test -f /contents/twin -a -L /contents/empty -a -f /in/followed/twin")
    cp("-a", "@/in/src/empty", "owned")
    assert (tmp_path / "owned").stat().st_gid == 34
    cp("@/in/alias", "back")
    assert str((back / "alias").readlink()) == "src"

    packed = cp("@/in/src", "-").stdout
    assert {"src", "src/twin"} < set(members(packed))
    cp("-", "@/piped/", input=gzip.compress(packed))
    box.sh("cmp /piped/src/twin /in/src/twin")
    assert b"tar archive" in cp("-", "@/in", input=b"text" * 999, check=False).stderr

    # A link that one copy has brought out is not followed by the next.
    victim = tmp_path / "victim"
    victim.write_text("mine")
    box.sh(f"mkdir /t; ln -s {victim} /t/file; ln -s {tmp_path} /t/folder; mkfifo /t/pipe")
    assert b"left out: 1" in cp("@/t", "t").stderr
    assert b"cannot find" in cp("@/t/folder", "fresh", check=False).stderr
    box.sh("cd /t; rm *; echo theirs >file; mkdir folder; echo theirs >folder/victim")
    cp("@/t/file", "t")
    assert cp("@/t/folder", "t", check=False).returncode == FAILED
    assert (victim.read_text(), (tmp_path / "t/file").read_text()) == ("mine", "theirs\n")


def test_cp_without_nameless_files_leaves_no_draft(daemon, box, tmp_path):
    def as_from_a_shell():
        refuse_nameless_files()
        os.setpgid(0, 0)

    box.sh("mkdir /d; echo new >/d/file")
    (tmp_path / "file").write_text("old")
    daemon.cli("cp", f"{box.id}:/d/.", tmp_path, preexec_fn=as_from_a_shell)
    box.sh("truncate -s 200M /d/file")
    command = daemon.cli_command("cp", f"{box.id}:/d/.", tmp_path)
    with subprocess.Popen(command, preexec_fn=as_from_a_shell) as process:
        wait_until(lambda: any(tmp_path.glob(".hutch-*")), "a draft")
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(PATIENCE) == 128 + signal.SIGINT
    assert os.listdir(tmp_path) == ["file"]
    assert (tmp_path / "file").read_text() == "new\n"


def test_archives_keep_what_an_image_needs(box):
    capability = "\1\0\0\2\0\x20" + "\0" * 14
    exact = {"SCHILY.xattr.security.capability": capability, "mtime": "1000.123456789"}
    archive = tar(
        entry("d", DIRTYPE, uid=5, gid=6, mode=0o2750, mtime=77),
        entry("d/ping", data=b"elf", uid=3000000, gid=8, mode=0o4711, pax_headers=exact),
        entry("d/null", CHRTYPE, devmajor=1, devminor=3, mode=0o666),
        entry("d/link", SYMTYPE, linkname="ping", uid=9),
        entry("implied/pipe", FIFOTYPE),
        entry("d/pong", LNKTYPE, linkname="d/ping"),
    )
    tally = box.client.wait(upload(box, 1, archive, path="/r", owners=True, xattrs=True))
    assert tally == {"entries": 6, "bytes": 3, "skipped": 0}
    box.sh("mkdir /r/mounted; mount --bind /r/d /r/mounted")
    box.call("file.download", path="/", stream=2, xattrs=True, one_file_system=True)
    root = members(box.client.received[2])
    assert {".", "./proc", "./r/mounted", "./etc/passwd", "./r/implied/pipe"} < set(root)
    assert not [name for name in root if name.startswith(("./proc/", "./dev/", "./r/mounted/"))]
    folder, null, link = (root[f"./r/d{name}"] for name in ("", "/null", "/link"))
    assert (folder.uid, folder.gid, folder.mode, folder.mtime) == (5, 6, 0o2750, 77)
    assert (null.type, null.devminor, null.mode) == (CHRTYPE, 3, 0o666)
    assert (link.linkname, link.uid) == ("ping", 9)
    first, second = sorted((root["./r/d/ping"], root["./r/d/pong"]), key=lambda m: m.islnk())
    assert (first.uid, first.mode, first.size, second.linkname) == (3000000, 0o4711, 3, first.name)
    assert exact.items() <= first.pax_headers.items()

    beyond = tar(entry("up", SYMTYPE, linkname="/tmp"), entry("up/file"))
    assert box.client.wait_error(upload(box, 3, beyond, path="/r")).code == "invalid_argument"
    box.client.wait(upload(box, 4, beyond, path="/r", follow=True))

    cut = tar(entry("whole"), entry("file", data=bytes(2 * MIB)))[:MIB]
    box.sh("mkdir /cut; echo old >/cut/file")
    assert box.client.wait_error(upload(box, 5, cut, path="/cut")).code == "invalid_argument"
    request = upload(box, 6, cut, end=False, path="/cut")
    box.client.notify("rpc.cancel", id=request)
    assert box.client.wait_error(request).code == "cancelled"
    assert box.sh("ls -A /cut /tmp; cat /cut/file") == "/cut:\nfile\nwhole\n\n/tmp:\nfile\nold\n"

    box.sh("mount -t tmpfs -o size=64k small /cut; truncate -s 1000G /r/endless")
    assert box.client.wait_error(upload(box, 7, cut, path="/cut")).code == "no_space"
    box.client.grants_credit = False
    request = box.send("file.download", path="/r/endless", stream=8)
    box.client.pump_until(lambda: len(box.client.received[8]) == WINDOW)
    assert box.sh("echo answering") == "answering\n"
    box.client.notify("rpc.cancel", id=request)
    assert box.client.wait_error(request).code == "cancelled"


def test_a_hostile_archive_stays_in_the_destination(daemon, box, tmp_path):
    outside, home = tmp_path / "outside", tmp_path / "home"
    outside.mkdir()
    (outside / "victim").write_text("mine")
    untouched = describe(outside)
    way_out = entry("out", SYMTYPE, linkname=str(outside))

    def copy(archive):
        """Returns what cp says, if it fails."""
        command = daemon.cli_command("cp", f"{box.id}:/d", home)
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            folder = {"type": "folder", "size": 0, "mode": 0, "uid": 0, "gid": 0, "modified_ms": 0}
            agent.say(1, agent.expect("file.stat")[0], None, folder)
            call, params = agent.expect("file.download")
            sent, credit = 0, WINDOW
            while True:
                piece = archive[sent:credit]
                agent.notify("stream.data", stream=params["stream"], offset=sent, data=piece)
                if (sent := sent + len(piece)) == len(archive):
                    break
                _, method, (grant,) = frame = agent.next_frame()[-3:]
                if method == "rpc.cancel":
                    break
                if method == "ping":
                    agent.say(1, frame[0], None, {})
                credit += grant.get("bytes", 0)
            agent.say(1, call, None, {"entries": 0, "bytes": 0, "skipped": 0})
            said = process.communicate(timeout=PATIENCE)[1].decode()
        assert describe(outside) == untouched
        assert set(home.iterdir()) <= {home / "d"}
        assert not (home / "d").is_symlink()
        assert process.returncode in (0, FAILED)
        return said if process.returncode else None

    home.mkdir()
    with closing(StandIn(daemon, box)) as agent:
        agent.welcome()
        assert "top" in copy(tar(entry(".", SYMTYPE, linkname=str(outside))))
        # libarchive takes a hard link's type from its mode, which tarfile will not write.
        assert "top" in copy(tar(with_mode(entry(".", LNKTYPE, linkname="."), stat.S_IFDIR)))
        assert ".." in copy(tar(entry("../sibling")))
        assert ".." in copy(tar(entry("hard", LNKTYPE, linkname="../../outside/victim")))
        assert "in the way" in copy(tar(way_out, entry("out/victim", data=b"theirs")))
        assert "in the way" in copy(tar(entry("hard", LNKTYPE, linkname="out/victim")))
        assert "cannot link" in copy(tar(entry("hard", LNKTYPE, linkname=f"{outside}/victim")))
        assert "cannot write" in copy(tar(entry("out", DIRTYPE, mode=0o777)))
        assert "broken" in copy(tar(entry("cut", data=bytes(9999)))[:5000])
        chain = entry("x", pax_headers={"comment": "x" * 900_000})[:-512]
        assert "too long" in copy(tar(chain * 3, entry("late")))

        (home / "d/setuid").touch()
        (home / "d/setuid").chmod(0o4755)
        assert "not a plain file" in copy(tar(entry("hard", LNKTYPE, linkname="setuid")))
        (home / "d/setuid").unlink()

        marked = {"SCHILY.xattr.user.mark": "x"}
        archive = tar(
            entry("shared", data=b"theirs"),
            entry(".", DIRTYPE, mode=0o777),
            entry("soft", SYMTYPE, linkname=f"{outside}/victim"),
            entry("soft", data=b"theirs"),
            entry(f"{outside}/absolute"),
            entry("device", CHRTYPE, devmajor=1, devminor=3),
            entry("pipe", FIFOTYPE),
            entry("folder", DIRTYPE, mode=0o7755),
            entry("program", mode=0o7755, uid=5, pax_headers=marked),
        )
        os.link(outside / "victim", home / "d/shared")
        assert copy(archive) is None

    made = {path.name: path.lstat() for path in [home / "d", *(home / "d").rglob("*")]}
    assert not {"device", "pipe", "cut", "hard", "late"} & set(made)
    assert {"absolute", "folder", "program"} < set(made)
    assert not any(info.st_mode & 0o7000 or info.st_uid for info in made.values())
    assert (stat.S_IMODE(made["d"].st_mode), os.listxattr(home / "d/program")) == (0o755, [])


@pytest.mark.parametrize("size_mib", [12, pytest.param(1024, marks=pytest.mark.thorough)])
def test_size_does_not_cost_memory(daemon, client, tmp_path, size_mib):
    box = client.create(disk_mib=4096) if size_mib > 100 else client.create()
    (tmp_path / "d").mkdir()
    block = random.Random(2).randbytes(MIB - 1)
    with (tmp_path / "d/file").open("wb") as file:
        file.writelines(block + bytes([n % 256]) for n in range(size_mib))

    def peak_kib(status):
        return int(status.split("VmHWM:")[1].split()[0])

    def digest(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def cp(source, destination):
        """Returns the most memory that it or its child has had, by when it last looked."""
        command, peaks = daemon.cli_command("cp", source, destination), [0]
        # ASan would keep what is freed.
        env = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=0"}
        with subprocess.Popen(command, env=env) as process:
            own = Path(f"/proc/{process.pid}/task/{process.pid}")
            while process.returncode is None:
                with suppress(OSError, IndexError):
                    for pid in (process.pid, *(own / "children").read_text().split()):
                        peaks.append(peak_kib(Path(f"/proc/{pid}/status").read_text()))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.01)
        assert process.returncode == 0
        return max(peaks)

    agent_kib = peak_kib(box.sh("cat /proc/1/status"))
    least_kib = cp(f"{box.id}:/etc", tmp_path)
    peaks_kib = [
        cp(tmp_path / "d", f"{box.id}:/"),
        cp(f"{box.id}:/d/file", tmp_path / "file"),
        cp(tmp_path / "file", f"{box.id}:/d/file"),
        cp(f"{box.id}:/d", tmp_path / "back"),
    ]
    assert digest(tmp_path / "back/file") == digest(tmp_path / "d/file")
    assert max(peaks_kib) - least_kib < 6 * 1024
    assert peak_kib(box.sh("cat /proc/1/status")) - agent_kib < 6 * 1024
    for name in ("d/file", "file", "back/file"):
        (tmp_path / name).unlink()
