"""What a snapshot holds of a guest's memory and disk, whatever came before it."""

import os
import signal
import stat
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from harness.env import wait_until
from harness.faults import STALL, Faults

# Copies new bytes from memory to the disk and back for ever, and stops if they ever differ.
CHURN = """
    cd /dev/shm
    while dd if=/dev/urandom of=a$0 bs=64k count=4 && cp a$0 /b$0 && cp /b$0 c$0 && cmp a$0 c$0
    do echo >> laps$0; done
"""


class Witness:
    """Puts data in a guest, and knows what each descendant of that guest must have."""

    def __init__(self, box, writers=1):
        self.sums, self.writers = "", range(writers)
        for writer in self.writers:
            box.sh(f"touch /dev/shm/laps{writer}; sh -c '{CHURN}' {writer} >/dev/null 2>&1 &")

    def add(self, box, mib=2):
        name = f"kept{len(self.sums)}"
        self.sums += box.sh(
            f"dd if=/dev/urandom of=/dev/shm/{name} bs=1M count={mib} && "
            f"head -c 300000 /dev/shm/{name} > /{name} && md5sum /dev/shm/{name} /{name}"
        )

    def check(self, box):
        names = " ".join(self.sums.split()[1::2])
        assert box.sh(f"sync; echo 3 > /proc/sys/vm/drop_caches; md5sum {names}") == self.sums
        for writer in self.writers:
            laps = f"$(wc -l < /dev/shm/laps{writer})"
            box.sh(f"n={laps}; until [ {laps} -gt $((n + 1)) ]; do usleep 20000; done")


def descend(client, box):
    """Leaves nothing of the parent but a child."""
    snapshot = box.call("snapshot.create")["id"]
    box.destroy()
    child = client.create(snapshot=snapshot)
    client.call("snapshot.delete", snapshot=snapshot)
    return child


def discard_a_snapshot(box):
    box.client.call("snapshot.delete", snapshot=box.call("snapshot.create")["id"])


@pytest.mark.parametrize("cpus", [1, pytest.param(2, marks=pytest.mark.thorough)])
def test_three_generations_under_heavy_writes(client, cpus):
    box = client.create(cpus=cpus)
    witness = Witness(box, cpus)
    for _ in range(3):
        witness.add(box, 1)
        discard_a_snapshot(box)
        box = descend(client, box)
    witness.check(box)


@pytest.mark.thorough
def test_a_guest_that_booted_cold_is_saved_like_any_other(client, box):
    box.sh("echo disk > /kept; echo memory > /dev/shm/lost")
    snapshot = box.call("snapshot.create", disk_only=True)["id"]
    cold = client.create(snapshot=snapshot)
    client.call("snapshot.delete", snapshot=snapshot)
    assert cold.sh("cat /kept; ls /dev/shm") == "disk\n"
    witness = Witness(cold)
    witness.add(cold)
    discard_a_snapshot(cold)
    witness.add(cold)
    witness.check(descend(client, cold))


@pytest.mark.thorough
def test_memory_above_the_hole_at_3_gib_survives_two_snapshots(client):
    def free_pages_above_4_gib():
        zone = box.sh("cat /proc/zoneinfo").split("zone   Normal")[1]
        return int(zone.split("pages free")[1].split()[0])

    box = client.create(memory_mib=4096)
    witness = Witness(box)
    for _ in range(2):
        before = free_pages_above_4_gib()
        witness.add(box, 32)
        assert before - free_pages_above_4_gib() > 4096, "the data is not where it should be"
        discard_a_snapshot(box)
    witness.check(descend(client, box))


def test_a_save_that_the_vmm_refuses_harms_neither_it_nor_the_next(daemon, client, box):
    witness = Witness(box, writers=0)
    witness.add(box, 1)
    state = daemon.machine_of(box) / "root/state"
    os.mknod(state, stat.S_IFCHR | 0o600, os.stat("/dev/full").st_rdev)
    assert f"{daemon.backend.name} refused" in box.refused("snapshot.create").message.lower()
    state.unlink()
    witness.check(descend(client, box))


def test_no_vmm_can_write_a_snapshot_or_what_it_shares(daemon, client, box):
    snapshot = box.call("snapshot.create")["id"]
    child = client.create(snapshot=snapshot)
    discard_a_snapshot(child)
    saved = [path.stat() for path in daemon.state.glob(f"snapshots/{snapshot}/*")]
    assert len(saved) == 5
    assert all((about.st_uid, about.st_mode & 0o222) == (0, 0) for about in saved)

    held = set()
    for sandbox in (box, child):
        for descriptor in Path(f"/proc/{daemon.vmm_pid(sandbox)}/fd").iterdir():
            with suppress(FileNotFoundError):
                if any(os.path.samestat(descriptor.stat(), about) for about in saved):
                    assert not descriptor.lstat().st_mode & 0o200, descriptor.readlink()
                    held.add(descriptor.stat().st_ino)
    assert len(held) >= 2  # the image and the memory
    client.call("snapshot.delete", snapshot=snapshot)


@pytest.fixture
def xfs():
    with tempfile.TemporaryDirectory(prefix="hutch-test-", dir="/var/tmp") as scratch:
        image, store = Path(scratch, "image"), Path(scratch, "store")
        store.mkdir()
        subprocess.run(["truncate", "--size=2G", image], check=True)
        subprocess.run(["mkfs.xfs", "-q", "-m", "reflink=1", image], check=True)
        subprocess.run(["mount", "-o", "loop", image, store], check=True)
        yield store
        subprocess.run(["umount", store], check=True)


@pytest.mark.thorough
def test_on_reflinks_a_snapshot_after_one_that_ran_out_of_space_is_whole(xfs, new_daemon):
    def run_out_of_space():
        # After the daemon has seen that there is room, and just before the pages are written.
        faults.arm(STALL, only="stop")
        request = box.send("snapshot.create")
        wait_until(faults.struck, "the guest to be stopped")
        os.sync()
        space = os.statvfs(xfs)
        with (xfs / "filler").open("wb") as filler, suppress(OSError):
            # To the end, since XFS takes back what it has set aside only when it runs out.
            for offset in range(0, 2 << 30, 4 << 20):
                os.posix_fallocate(filler.fileno(), offset, 4 << 20)
        faults.disarm()
        error = box.client.wait_error(request)
        assert (error.code, "save the guest" in error.message) == ("no_space", True), error
        (xfs / "filler").unlink()
        wait_until(lambda: os.statvfs(xfs).f_bavail > space.f_bavail / 2, "the space to be freed")

    def check_a_child():
        snapshot = box.call("snapshot.create")["id"]
        # Its checksums were mostly taken over from an earlier one. This has them checked.
        (daemon.state / "snapshots" / snapshot / "memory").touch()
        child = box.client.create(snapshot=snapshot, wait_ms=60_000)
        witness.check(child)
        child.destroy()

    daemon = new_daemon()
    subprocess.run(["cp", "-a", daemon.state, xfs], check=True)
    daemon.state = xfs / "state"
    settings = {"capacity.disk_reserve": "1M"}
    faults = Faults(daemon)
    box = daemon.start(settings, env=faults.env).connect().create()
    witness = Witness(box, writers=0)
    witness.add(box)
    check_a_child()

    witness.add(box, 24)
    run_out_of_space()
    check_a_child()

    witness.add(box, 24)
    run_out_of_space()
    daemon.stop(signal.SIGKILL)
    box = box.through(daemon.start(settings).connect())
    check_a_child()
