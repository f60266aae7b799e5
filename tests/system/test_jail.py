"""What confines a VMM, as the host's kernel reports it."""

import stat
from pathlib import Path

import pytest

from harness.cgroups import UNIFIED, groups_of
from harness.daemon import status_of


@pytest.fixture
def vmm(daemon, box):
    return Path(f"/proc/{daemon.vmm_pid(box)}")


def tasks_of(vmm):
    for task in (vmm / "task").iterdir():
        try:
            status = status_of(task)
        except (FileNotFoundError, ProcessLookupError):
            continue
        if not status["Name"][0].startswith("kvm-"):  # the kernel's own helpers
            yield status


@pytest.mark.lab
def test_it_has_its_own_user_no_capability_and_a_seccomp_filter(daemon, client, vmm):
    uid = status_of(vmm)["Uid"][0]
    neighbour = Path(f"/proc/{daemon.vmm_pid(client.create())}")
    assert int(uid) > 65535
    assert uid != status_of(neighbour)["Uid"][0]
    for status in tasks_of(vmm):
        assert set(status["Uid"] + status["Gid"]) == {uid}
        assert status["Groups"] == []
        assert all(int(status[key][0], 16) == 0 for key in ("CapPrm", "CapEff", "CapAmb"))
        assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])


@pytest.mark.lab
def test_it_has_its_own_namespaces_and_none_of_the_hosts_network(daemon, vmm):
    for name in ("mnt", "pid", "net", "ipc", "uts", "cgroup"):
        assert (vmm / "ns" / name).readlink() != Path("/proc/self/ns", name).readlink(), name
    if daemon.backend.name == "firecracker":
        assert (vmm / "ns/net").samefile(daemon.network())
    else:
        devices = {
            line.split(":")[0].strip() for line in (vmm / "net/dev").read_text().splitlines()
        }
        assert not devices & {"eth0", *daemon.taps()}
        assert (vmm / "net/route").read_text().splitlines()[1:] == []
    assert (vmm / "environ").read_bytes() == b""


@pytest.mark.lab
def test_its_root_holds_nothing_but_its_own_machine(daemon, vmm):
    own = {"qemu": {"console", "dev/kvm"}, "firecracker": {"api.sock", "link.sock"}}
    root = vmm / "root"
    files = {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}
    assert "disk" in files
    assert files <= {"image", "disk"} | own[daemon.backend.name]
    for folder in (root, *filter(Path.is_dir, root.rglob("*"))):
        assert (folder.stat().st_uid, folder.stat().st_mode & 0o022) == (0, 0), "room for more"
    assert len((vmm / "mountinfo").read_text().splitlines()) == 1


@pytest.mark.lab
def test_it_can_write_no_file_that_another_uses(daemon, client, vmm):
    def files(process):
        """Each regular file that it can reach, and whether it could write to it."""
        uid = int(status_of(process)["Uid"][0])
        found = {}
        for path in [*(process / "fd").iterdir(), *(process / "root").rglob("*")]:
            about = path.stat()
            opened_to_write = path.is_symlink() and path.lstat().st_mode & stat.S_IWUSR
            if stat.S_ISREG(about.st_mode):
                key = (about.st_dev, about.st_ino)
                writable = opened_to_write or about.st_uid == uid or about.st_mode & 0o022
                found[key] = found.get(key) or bool(writable)
        return found

    ours, theirs = files(vmm), files(Path(f"/proc/{daemon.vmm_pid(client.create())}"))
    shared = ours.keys() & theirs.keys()
    assert len(shared) >= 2  # the image and the template's memory
    assert not any(ours[key] or theirs[key] for key in shared)
    assert any(ours.values())


@pytest.mark.lab
def test_it_is_limited_in_memory_cpu_processes_and_file_size(box, vmm):
    groups = groups_of(vmm.name)

    def limit(controller, v1, v2):
        return int((groups[controller] / (v2 if UNIFIED else v1)).read_text().split()[0])

    assert 256 < limit("memory", "memory.limit_in_bytes", "memory.max") >> 20 < 512
    assert limit("cpu", "cpu.cfs_quota_us", "cpu.max") == 125_000
    assert limit("pids", "pids.max", "pids.max") < 100
    (line,) = (
        x for x in (vmm / "limits").read_text().splitlines() if x.startswith("Max file size")
    )
    assert int(line.split()[4]) == 256 << 20


def test_a_guest_may_use_all_its_memory_and_disk_without_hitting_the_limit(box):
    box.sh(
        "dd if=/dev/zero of=/dev/shm/fill bs=1M count=60; dd if=/dev/zero of=/fill bs=1M count=200"
    )
    assert "200+0 records in" in box.sh("sync; dd if=/fill of=/dev/null bs=1M 2>&1")
