"""What only a host with KVM and cgroup v2 can show. tests/lab/check runs these in the lab."""

from contextlib import suppress
from pathlib import Path

import pytest

from harness.cgroups import UNIFIED, groups_of
from harness.env import wait_until

pytestmark = pytest.mark.lab


@pytest.fixture
def on_cgroup_v2():
    if not UNIFIED:
        pytest.skip("this host has cgroup v1")


def test_the_probe_finds_kvm_and_a_sandbox_runs_on_it(on_kvm, daemon, box):
    assert box.sh("echo $((6 * 7))") == "42\n"
    assert not {"vmx", "svm"} & set(box.sh("grep ^flags /proc/cpuinfo").split())
    descriptors = Path(f"/proc/{daemon.vmm_pid(box)}/fd").iterdir()
    assert "anon_inode:kvm-vcpu:0" in {path.resolve().name for path in descriptors}


def test_the_kernel_holds_a_vmm_to_its_cgroups_limits(on_cgroup_v2, daemon, box):
    group = groups_of(daemon.vmm_pid(box))["memory"]
    assert group.name == f"hutch-{daemon.machine_of(box).name}"
    swap = group / "memory.swap.max"  # only with swap accounting
    assert not swap.exists() or swap.read_text() == "0\n"

    before = int((group / "memory.current").read_text())
    box.sh("dd if=/dev/zero of=/dev/shm/fill bs=1M count=8")
    assert int((group / "memory.current").read_text()) > before + (4 << 20)

    # No guest can reach the limit, so the limit comes down to the guest.
    with suppress(OSError):  # the group may go before the write returns
        (group / "memory.max").write_text("4M")
    wait_until(lambda: box.state() == "failed", "the sandbox to fail")
    assert "ran out of memory" in box.call("sandbox.get")["failure"]["message"]
