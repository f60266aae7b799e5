"""hutch setup, on a state folder that has its kernel and images. Downloads go to loopback alone."""

import fcntl
import hashlib
import io
import os
import stat
import subprocess
import tarfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgpack
import pytest

from harness.backends import QEMU
from harness.daemon import Daemon
from harness.env import BUILD, FAKE_KVM, PATIENCE, PREPARED, TIME_SCALE

FAILED = 125
FIRECRACKER = "release-v1.2.3-x86_64/firecracker-v1.2.3-x86_64"
JAILER = "release-v1.2.3-x86_64/jailer-v1.2.3-x86_64"
PROGRAMS = {"firecracker": b"the VMM", "jailer": b"its jailer"}


def archive(members):
    """Bytes make a set-user-id file, and text makes a symbolic link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.mode, member.uid = 0o6777, 1234
            if isinstance(contents, str):
                member.type, member.linkname, contents = tarfile.SYMTYPE, contents, b""
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents))
    return packed.getvalue()


def pin(data):
    return f"--firecracker-sha256={hashlib.sha256(data).hexdigest()}"


def answer(body, length=None):
    return b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (length or len(body), body)


def redirect(location):
    return b"HTTP/1.0 302 Found\r\nLocation: %b\r\n\r\n" % location


RELEASE = archive(
    {
        f"{FIRECRACKER}.debug": b"symbols",
        "firecracker-v1.2.3-aarch64": b"for another machine",
        FIRECRACKER: PROGRAMS["firecracker"],
        JAILER: PROGRAMS["jailer"],
    }
)
NEXT_RELEASE = archive({"firecracker": b"newer", "jailer": b"newer"})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        with suppress(ConnectionError):
            self.wfile.write(self.server.answers.get(self.path, b"HTTP/1.0 404 Not Found\r\n\r\n"))


@pytest.fixture
def mirror():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.answers = {"/release": answer(RELEASE)}
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


class Site(Daemon):
    """A state folder to set up, with a daemon that is not yet started."""

    def __init__(self, mirror):
        super().__init__(PREPARED, QEMU, inherited=("kernel", "images"))
        self.env = {
            "PATH": os.environ["PATH"],
            "HUTCH_FIRECRACKER_URL": f"{mirror.url}/release",
            # Were that variable ignored, the request would still end here.
            "https_proxy": mirror.url,
        }

    def run(self, *command, status=0):
        options = {"env": self.env, "timeout": PATIENCE, "preexec_fn": self.cgroup.join}
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert result.returncode == status, result
        return result

    def setup(self, *flags, status=0, wrapper=()):
        """Returns what it said."""
        command = [BUILD / "hutch", "setup", f"--state-dir={self.state}", "--image=busybox"]
        result = self.run(*wrapper, *command, *flags, status=status)
        assert result.stdout == ""
        assert not (self.state / "setup.tmp").exists()
        return result.stderr

    def probe(self, status=0, wrapper=()):
        command = self.command({"vmm.backend": None, "daemon.time_scale": TIME_SCALE}, ["--probe"])
        return self.run(*wrapper, *command, status=status)

    def record_verdict(self, **verdict):
        (self.state / "probe").write_bytes(msgpack.packb({"setting": "another boot"} | verdict))

    def file(self, data):
        (self.folder / "file").write_bytes(data)
        return self.folder / "file"

    def programs(self):
        found = (self.state / "firecracker").glob("*")
        return {path.name: path.read_bytes() for path in found if path.name != "release.json"}

    def inodes(self):
        paths = [self.state, *self.state.rglob("*")]
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}

    def assert_repeats_nothing(self, *flags, **options):
        before = self.inodes()
        assert self.setup(*flags, **options) == ""
        assert self.inodes() == before


@pytest.fixture
def site(mirror):
    site = Site(mirror)
    yield site
    site.finish()


@pytest.fixture
def kvm_site(site):
    """As when a daemon has found that KVM works, and holds the folder: set-up takes its word."""
    site.record_verdict(backend="qemu")
    with (site.state / "hutchd.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield site


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--frob\x1b"], r"unknown option '--frob\x1b'"),
        (["extra"], "unexpected argument 'extra'"),
        (["--kernel"], "no value for '--kernel'"),
        (["--firecracker="], "no value for '--firecracker='"),
        (["--image=plan9"], "plan9"),
        (["--firecracker-sha256=abc"], "64 lowercase hexadecimal digits"),
        (["--firecracker-url=file:///dev/null"], "not an http:// or https:// URL"),
        (["--firecracker=a", "--firecracker-url=http://127.0.0.1/"], "choose one"),
        (["--firecracker=a", "--no-firecracker"], "no other flag"),
    ],
)
def test_a_bad_option_is_named_and_changes_nothing(site, flags, said):
    before = site.inodes()
    assert said in site.setup(*flags, status=FAILED)
    assert site.inodes() == before


@pytest.mark.parametrize("fault", ["not a Debian package", "cut short", "vmlinuz"])
def test_a_bad_kernel_package_leaves_the_old_kernel(site, fault):
    payload = archive({"./usr/share/doc/readme": os.urandom(100_000)})
    payload = payload[:50_000] if fault == "cut short" else payload
    payload += bytes(len(payload) % 2)
    header = f"!<arch>\n{'data.tar.gz':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(payload):<10}`\n"
    package = site.file(payload if fault == "not a Debian package" else header.encode() + payload)
    kernel = {path: inode for path, inode in site.inodes().items() if "/kernel/" in str(path)}

    said = site.setup("--kernel", package, status=FAILED)
    assert str(package) in said
    assert fault in said
    assert kernel.items() <= site.inodes().items()


def test_without_kvm_nothing_is_fetched_and_the_probe_is_not_repeated(site, mirror):
    assert "KVM does not work" in site.setup(pin(RELEASE), wrapper=FAKE_KVM)
    site.assert_repeats_nothing(pin(RELEASE), wrapper=FAKE_KVM)
    assert (mirror.requests, site.programs()) == ([], {})

    assert site.probe(wrapper=FAKE_KVM).stdout == "qemu emulated\n"
    site.start({"vmm.backend": None}, wrapper=FAKE_KVM)
    assert "cannot use KVM" not in site.log()


def test_an_old_verdict_for_kvm_is_checked(site, mirror):
    site.record_verdict(backend="qemu")
    assert "KVM used to work" in site.setup(pin(RELEASE), wrapper=FAKE_KVM)
    assert mirror.requests == []


@pytest.mark.lab
def test_a_real_boot_decides_whether_to_fetch(site, mirror):
    isolation = site.probe().stdout.split()[1]
    site.setup(pin(RELEASE))
    expected = {"hardware": (["/release"], PROGRAMS), "emulated": ([], {})}
    assert (mirror.requests, site.programs()) == expected[isolation]
    site.assert_repeats_nothing(pin(RELEASE))


def test_the_probe_leaves_sandboxes_alone(new_daemon):
    daemon = new_daemon().start({"daemon.on_exit": "keep"})
    box = daemon.connect().create()

    def refusal():
        command = daemon.command(flags=["--probe"])
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert (result.returncode, result.stdout) == (2, "")
        return result.stderr

    assert "another hutchd" in refusal()
    daemon.stop()
    assert "left machines" in refusal()
    assert box.through(daemon.start().connect()).sh("echo on") == "on\n"


def test_a_release_is_downloaded_once(kvm_site, mirror):
    mirror.answers["/moved?key=secret"] = redirect(b"/release")
    url = mirror.url.replace("//", "//user:secret@") + "/moved?key=secret"
    said = kvm_site.setup(pin(RELEASE), "--firecracker-url", url)
    assert f"downloading {mirror.url}/moved\n" in said
    assert kvm_site.programs() == PROGRAMS

    kvm_site.assert_repeats_nothing(pin(RELEASE))
    kvm_site.assert_repeats_nothing()
    assert mirror.requests == ["/moved?key=secret", "/release"]


def test_one_can_do_without(kvm_site, mirror):
    assert kvm_site.setup("--no-firecracker") == ""
    kvm_site.env["HUTCH_FIRECRACKER_URL"] = "none"
    assert kvm_site.setup() == ""
    assert mirror.requests == []


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        pytest.param(lambda: answer(NEXT_RELEASE), "SHA-256", id="wrong digest"),
        pytest.param(lambda: answer(RELEASE[:99], len(RELEASE)), "cannot download", id="cut off"),
        pytest.param(lambda: b"HTTP/1.0 404 \x1b[2J\r\n\r\n", "404", id="not found"),
        pytest.param(lambda: b"", "cannot download", id="no reply"),
        pytest.param(lambda: answer(b"", 1 << 40), "over 64 MiB", id="said to be huge"),
        pytest.param(lambda: b"HTTP/1.0 200 OK\r\n\r\n" + bytes(65 << 20), "over 64", id="huge"),
        pytest.param(lambda: redirect(b"/release"), "redirects", id="circular"),
        pytest.param(lambda: redirect(b"file:///dev/null"), "cannot download", id="to a file"),
    ],
)
def test_a_failed_download_means_qemu_and_is_retried_only_when_asked(
    kvm_site, mirror, reply, cause
):
    mirror.answers["/release"] = reply()
    said = kvm_site.setup(pin(RELEASE))
    assert cause in said
    assert "QEMU on KVM will be used" in said
    assert "\x1b" not in said
    assert not (kvm_site.state / "firecracker").exists()

    mirror.answers["/release"] = answer(RELEASE)
    mirror.requests.clear()
    kvm_site.assert_repeats_nothing(pin(RELEASE))
    assert mirror.requests == []
    kvm_site.setup(pin(RELEASE), "--retry-firecracker")
    assert kvm_site.programs() == PROGRAMS


def test_the_pinned_digest_holds_for_a_mirror_and_for_a_file(kvm_site):
    assert "SHA-256" in kvm_site.setup()
    assert "SHA-256" in kvm_site.setup("--firecracker", kvm_site.file(RELEASE), status=FAILED)
    assert kvm_site.programs() == {}


def test_another_digest_replaces_the_release_only_if_it_arrives(kvm_site, mirror):
    kvm_site.setup(pin(RELEASE))
    assert "that was there is kept" in kvm_site.setup(pin(NEXT_RELEASE))
    assert kvm_site.programs() == PROGRAMS
    mirror.answers["/next"] = answer(NEXT_RELEASE)
    kvm_site.setup(pin(NEXT_RELEASE), f"--firecracker-url={mirror.url}/next")
    assert kvm_site.programs() == dict.fromkeys(PROGRAMS, b"newer")


def test_a_local_archive_needs_no_probe_and_no_network(site, mirror):
    flags = [pin(RELEASE), "--firecracker", site.file(RELEASE)]
    site.setup(*flags)
    assert site.programs() == PROGRAMS
    site.assert_repeats_nothing(*flags)
    assert mirror.requests == []
    assert not (site.state / "probe").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(b"no archive" * 100, "damaged", id="no archive"),
        pytest.param(RELEASE[: len(RELEASE) // 2], "cut short", id="cut off"),
        pytest.param(archive({FIRECRACKER: b"x"}), "no jailer", id="missing"),
        pytest.param(archive({FIRECRACKER: b"", JAILER: b"x"}), "no firecracker", id="empty"),
        pytest.param(archive({FIRECRACKER: "/bin/sh", JAILER: b"x"}), "no firecracker", id="link"),
        pytest.param(archive({JAILER: b"x", "jailer": b"y"}), "more than one jailer", id="twice"),
    ],
)
def test_a_bad_local_archive_is_an_error_and_leaves_the_old_release(site, data, cause):
    site.setup(pin(RELEASE), "--firecracker", site.file(RELEASE))
    said = site.setup(pin(data), "--firecracker", site.file(data), status=FAILED)
    assert f"cannot install Firecracker from {site.folder}/file" in said
    assert cause in said
    assert site.programs() == PROGRAMS


def test_an_archive_chooses_no_path_owner_or_mode(site):
    outside = site.folder / "outside"
    outside.mkdir()
    hostile = archive(
        {
            "door": str(outside),
            "door/through": b"x",
            f"{outside}/absolute": b"x",
            "../../../outside/climbed": b"x",
            "../../../outside/firecracker": PROGRAMS["firecracker"],
            f"{outside}/jailer": PROGRAMS["jailer"],
        }
    )
    site.setup(pin(hostile), "--firecracker", site.file(hostile))
    assert list(outside.iterdir()) == []
    assert site.programs() == PROGRAMS
    for name in PROGRAMS:
        info = (site.state / "firecracker" / name).lstat()
        assert (stat.filemode(info.st_mode), info.st_uid) == ("-r-xr-xr-x", 0)
