"""Root in a guest finds nothing of the host's or a neighbour's, and a jailed VMM can do little.

Each search reports every canary that it meets. The guest has canaries of its own, which a search
must find: that shows that it would have found the others.
"""

import os
import re
import secrets
import shutil
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness.env import BUILD, PATIENCE
from harness.programs import built, install, load_vsock_loopback

CANARY = re.compile(rb"@canary-[0-9a-f]{32}")
CID_LOCAL, CID_HOST, CID_GUEST = 1, 2, 3
SERVED_PORT, AGENT_PORT, LAST_PORT = 1000, 1024, 1056
# The guest kernel makes these up. Whatever else is mounted is searched.
SYNTHETIC = {"proc", "sysfs", "cgroup2", "devpts", "mqueue"}


def new_canary():
    return f"@canary-{secrets.token_hex(16)}"


class Tenant:
    """A sandbox with a canary in its environment, on its disk, in its memory and on a port."""

    def __init__(self, client):
        self.env, self.disk, self.memory, self.port = (new_canary() for _ in range(4))
        self.canaries = {self.env, self.disk, self.memory, self.port}
        self.box = client.create(env={"SECRET": self.env})
        self.search = install(self.box, "canary")
        load_vsock_loopback(self.box)
        self.box.sh(f"echo {self.disk} >/secret; echo {self.memory} >/dev/shm/secret; sync")
        self.search("serve", SERVED_PORT, self.port)


def canaries_in_memory_of(pid):
    """Reads all that a process has mapped. For a VMM, that includes its guest's memory."""
    found, step = set(), 4 << 20
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for span, access, *_ in map(str.split, maps.readlines()):
            start, end = (int(address, 16) for address in span.split("-"))
            for at in range(start, end, step) if access.startswith("r") else ():
                with suppress(OSError, OverflowError):  # the kernel's own pages
                    block = os.pread(memory.fileno(), min(step + 64, end - at), at)
                    found.update(CANARY.findall(block) if b"@" in block else ())
    return {canary.decode() for canary in found}


@contextmanager
def answering(path, text):
    def answer():
        with listener.accept()[0] as connection:
            connection.sendall(text.encode())

    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        listener.bind(path)
        os.chmod(path, 0o666)
        listener.listen()
        thread = threading.Thread(target=answer)
        thread.start()
        yield
        thread.join()
    os.unlink(path)


def test_root_in_a_guest_finds_no_canary_but_its_own(new_daemon):
    daemon = new_daemon()
    for folder in (daemon.folder, daemon.state, daemon.state / "images"):
        (folder / "secret").write_text(new_canary())
    inherited = new_canary()
    client = daemon.start(env=os.environ | {"SECRET": inherited}).connect()
    assert inherited in Path(f"/proc/{daemon.process.pid}/environ").read_text(errors="replace")

    # One neighbour has come and gone, so that whatever is reused would show. The other is alive.
    Tenant(client).box.destroy()
    neighbour, guest = Tenant(client), Tenant(client)
    box, search = guest.box, guest.search

    assert canaries_in_memory_of(daemon.vmm_pid(box)) == guest.canaries

    devices = [f"/dev/{name}" for name in box.sh("ls /sys/class/block").split()]
    assert len(devices) == 2  # the image and the disk
    assert set(search("files", *devices)) == {guest.disk}

    mounts = [line.split() for line in box.sh("cat /proc/mounts").splitlines()]
    folders = [folder for _, folder, kind, *_ in mounts if kind not in SYNTHETIC]
    assert set(search("files", *folders)) == {guest.disk, guest.memory}
    assert set(search("files", "/proc/cmdline", "/proc/1/environ", "/proc/self/environ")) == {
        guest.env
    }

    assert search("vsock", CID_HOST, 0, LAST_PORT) == []
    # Where vsock reaches the host at all, it ends at sockets in the guest's own jail.
    if (door := daemon.machine_of(box) / "root/link.sock").exists():
        with answering(f"{door}_{SERVED_PORT}", planted := new_canary()):
            assert planted in search("vsock", CID_HOST, SERVED_PORT, SERVED_PORT)
    for tenant in (guest, neighbour):
        # Guests have the same CID, if they have one, and it leads nowhere but home.
        heard = tenant.search("vsock", CID_LOCAL, SERVED_PORT, AGENT_PORT)
        heard += tenant.search("vsock", CID_GUEST, SERVED_PORT, SERVED_PORT)
        assert {line for line in heard if not line.startswith("open:")} == {tenant.port}


# A jail runs programs from /usr alone. So, in a mount namespace of its own, this makes /usr a
# folder that holds the test's program, and links to all that was there.
ENTER_JAIL = """
mount --rbind /usr "$0/system" && mount --bind "$0/usr" /usr &&
exec unshare --pid --fork "$@" 3<"$0/filter"
"""
ALLOW_ALL = struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000)  # BPF_RET, SECCOMP_RET_ALLOW


@pytest.fixture
def inmate(daemon, box):
    """Runs programs/inmate.c in a real machine's jail, as its user. Returns how each try ended."""
    machine, stage = daemon.machine_of(box), daemon.folder / "stage"
    for folder in (machine / "root/usr", stage / "system", stage / "usr"):
        folder.mkdir(parents=True)
    for name in os.listdir("/usr"):
        (stage / "usr" / name).symlink_to(stage / "system" / name)
    shutil.copy(built("inmate"), stage / "usr/inmate")
    (stage / "usr").chmod(0o777)  # so that only the mount can refuse a write
    uid = (machine / "root/disk").stat().st_uid

    def run(*args, seccomp=None):
        (stage / "filter").write_bytes(seccomp or subprocess.check_output([built("print-filter")]))
        jail = [BUILD / "hutch-jail", machine, str(uid), str(1 << 20), "/usr/inmate", *args]
        command = ["unshare", "--mount", "sh", "-c", ENTER_JAIL, stage, *jail]
        output = subprocess.check_output(
            command, stdin=subprocess.DEVNULL, text=True, timeout=PATIENCE
        )
        return dict(map(str.split, output.splitlines()))

    yield run
    shutil.rmtree(stage)


@pytest.mark.only("qemu")
def test_the_seccomp_filter_refuses_sockets_processes_namespaces_and_the_like(inmate):
    unfiltered = inmate("calls", seccomp=ALLOW_ALL)
    assert unfiltered["socket"] == unfiltered["clone-process"] == "done"
    # A container that the tests run in may itself refuse clone3 in this way.
    assert {call for call, ending in unfiltered.items() if ending == "ENOSYS"} <= {"clone3"}
    assert inmate("calls") == dict.fromkeys(unfiltered, "ENOSYS") | {"getpid": "done"}


@pytest.mark.only("qemu")
def test_a_jailed_process_can_write_only_its_disk_and_console(daemon, client, box, inmate):
    root = daemon.machine_of(box) / "root"
    neighbours_disk = daemon.machine_of(client.create()) / "root/disk"
    inside = [f"/{path.relative_to(root)}" for path in root.rglob("*") if not path.is_dir()]
    outside = [str(neighbours_disk), f"/../../{neighbours_disk.parts[-3]}/root/disk"]
    endings = inmate("write", *inside, *outside, "/new", "/usr/new")

    written = {path for path, ending in endings.items() if ending == "done"}
    assert written - {"/dev/kvm"} == {"/disk", "/console"}
    assert endings["/image"] == endings["/new"] == "EACCES"
    assert endings["/usr/new"] == "EROFS"
    assert {endings[path] for path in outside} == {"ENOENT"}
