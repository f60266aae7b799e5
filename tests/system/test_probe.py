"""Choosing the isolation."""

import msgpack

from harness.env import FAKE_KVM

UNPROBED = ("kernel", "images")


def isolation(daemon):
    return daemon.connect().call("daemon.info")["isolation"]


def test_a_kvm_that_opens_but_boots_nothing_means_emulation_and_is_probed_once(new_daemon):
    daemon = new_daemon(inherited=UNPROBED).start({"vmm.backend": None}, wrapper=FAKE_KVM)
    assert isolation(daemon) == "emulated"
    daemon.stop()
    assert "no security boundary" in daemon.log()
    probes = daemon.log().count("cannot use KVM")
    daemon.start({"vmm.backend": None}, wrapper=FAKE_KVM).stop()
    assert daemon.log().count("cannot use KVM") == probes > 0


def test_an_emulated_kernel_does_without_the_instruction_that_would_crash_it(box):
    flags = box.sh("grep ^flags /proc/cpuinfo").split()
    assert "sse2" in flags
    assert "cx16" not in flags or box.info["isolation"] == "hardware"


def test_hardware_can_be_required(new_daemon):
    daemon = new_daemon(inherited=UNPROBED)
    said = daemon.refuses_to_start({"vmm.isolation": "hardware"}, wrapper=FAKE_KVM)
    assert "hardware isolation is required" in said


def test_a_host_that_had_hardware_isolation_drops_it_only_when_told(new_daemon):
    daemon = new_daemon(inherited=UNPROBED)
    (daemon.state / "probe").write_bytes(msgpack.packb({"setting": "last boot", "backend": "qemu"}))
    for _ in range(2):
        assert "KVM used to work" in daemon.refuses_to_start(wrapper=FAKE_KVM)
    daemon.start({"vmm.isolation": "emulated", "vmm.backend": None}, wrapper=FAKE_KVM)
    assert isolation(daemon) == "emulated"
