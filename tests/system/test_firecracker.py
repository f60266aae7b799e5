"""Choosing between Firecracker and QEMU, and the disk rate limits that both keep."""

import time
from pathlib import Path

import pytest

from harness.backends import FIRECRACKER

AUTOMATIC = {"vmm.backend": None, "vmm.firecracker": None}
UNPROBED = ("kernel", "images", "boot")


def choice_of(daemon):
    info = daemon.connect().call("daemon.info")
    return info["backend"], info["isolation"]


def install_dud(daemon, version):
    """Programs that tell their version, and can do nothing else."""
    folder = daemon.state / "firecracker"
    folder.mkdir()
    for name in ("firecracker", "jailer"):
        (folder / name).write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && exec echo {name} v{version}\n'
            "echo this one is a dud >&2; exit 1\n"
        )
        (folder / name).chmod(0o755)


@pytest.mark.only("firecracker")
def test_it_is_chosen_once_installed_and_qemus_sandboxes_live_on(new_daemon):
    daemon = new_daemon(inherited=(*UNPROBED, "templates"))
    daemon.start(AUTOMATIC | {"vmm.firecracker": "/nowhere", "daemon.on_exit": "keep"})
    assert choice_of(daemon) == ("qemu", "hardware")
    assert "/nowhere/firecracker" in daemon.log()
    old = daemon.connect().create()
    daemon.stop()

    (daemon.state / "firecracker").symlink_to(FIRECRACKER.settings["vmm.firecracker"])
    client = daemon.start(AUTOMATIC).connect()
    assert choice_of(daemon) == ("firecracker", "hardware")
    new = client.create()
    assert (old.info["backend"], new.info["backend"]) == ("qemu", "firecracker")
    assert Path(f"/proc/{daemon.vmm_pid(new)}/comm").read_text().startswith("firecracker")
    assert old.through(client).sh("echo on") == new.sh("echo on") == "on\n"


@pytest.mark.only("qemu")
@pytest.mark.parametrize(
    ("version", "reason"),
    [
        pytest.param("1.17.0", "this one is a dud", id="broken", marks=pytest.mark.lab),
        pytest.param("1.16.1", "hang after a pause", id="refused"),
    ],
)
def test_qemu_takes_over_and_every_start_says_why(on_kvm, new_daemon, version, reason):
    daemon = new_daemon(inherited=UNPROBED)
    install_dud(daemon, version)
    for starts in (1, 2):
        assert choice_of(daemon.start(AUTOMATIC)) == ("qemu", "hardware")
        daemon.stop()
        assert daemon.log().count(reason) == starts


@pytest.mark.only("qemu")
def test_a_refused_version_that_is_insisted_on_stops_the_daemon(new_daemon):
    daemon = new_daemon(inherited=UNPROBED)
    install_dud(daemon, "1.15.1")
    said = daemon.refuses_to_start({"vmm.backend": "firecracker"})
    assert "Firecracker 1.15.1 is refused, since its vsock connections can break" in said


@pytest.mark.parametrize(
    ("setting", "value", "work"),
    [
        ("sandbox.disk_bandwidth", "1M", "bs=512k count=24"),
        ("sandbox.disk_iops", 10, "bs=4k count=120"),
    ],
    ids=["bytes", "operations"],
)
def test_a_disk_limit_binds_a_sandbox_from_an_older_template(new_daemon, setting, value, work):
    box = new_daemon().start({setting: value}).connect().create()
    assert box.info["source"] == "restore"
    began = time.monotonic()
    box.sh(f"dd if=/dev/vdb of=/dev/null iflag=direct {work}")
    # That is 12 seconds' worth, less a first burst. A busy host can only make it take longer.
    assert time.monotonic() - began > 9
