"""hutch doctor. It sees a made-up host through a mount namespace, and the real one is untouched."""

import json
import os
import shlex
import subprocess

import msgpack
import pytest

from harness.backends import QEMU
from harness.daemon import Daemon
from harness.env import BUILD, PATIENCE, PREPARED

CONTROLLERS = "/sys/fs/cgroup/cgroup.controllers"
KSM = "/sys/kernel/mm/ksm/run"
SMT = "/sys/devices/system/cpu/smt/active"
MULTIHIT = "/sys/devices/system/cpu/vulnerabilities/itlb_multihit"
NX_HUGE_PAGES = "/sys/module/kvm/parameters/nx_huge_pages"
TIMER_PERIOD = "/sys/module/kvm/parameters/min_timer_period_us"
TUN = "/dev/net/tun"
RELEASE = "/proc/sys/kernel/osrelease"
MOUNTS = "/proc/$$/mounts"
MODULES = f"/lib/modules/{os.uname().release}"
SWAP_HEADING = "Filename Type Size Used Priority\n"

SOUND_HOST = {
    "/proc/swaps": SWAP_HEADING,
    RELEASE: "6.12.9-amd64\n",
    MOUNTS: "cgroup2 /sys/fs/cgroup cgroup2 rw,nsdelegate 0 0\n",
    CONTROLLERS: "cpuset cpu io memory pids\n",
    KSM: "0\n",
    SMT: "0\n",
    MULTIHIT: "KVM: Mitigation: Split huge pages\n",
    NX_HUGE_PAGES: "Y\n",
    TIMER_PERIOD: "1000\n",
    f"{MODULES}/modules.builtin": "kernel/net/nf_tables.ko\nkernel/net/sch_ingress.ko\n",
    f"{MODULES}/modules.dep": "a/nft_tproxy.ko.xz:\na/nft_reject_inet.ko.xz:\nb/cls_bpf.ko:\n",
}
LINUX_6_1 = {RELEASE: "6.1.0-40-amd64\n"}
CGROUP_V1 = {CONTROLLERS: None} | {
    f"/sys/fs/cgroup/{name}/cgroup.procs": "" for name in ["memory", "cpu", "pids"]
}
# These depend on the real /dev/kvm, and on a daemon.
UNSTAGED = {"kvm", "daemon"}


@pytest.fixture
def site():
    """A state folder with Firecracker, on whose host KVM works. Its daemon is not started."""
    site = Daemon(PREPARED, QEMU, inherited=("kernel", "images"))
    (site.state / "probe").write_bytes(msgpack.packb({"setting": "", "backend": "qemu"}))
    (site.state / "firecracker").mkdir()
    for program in ["firecracker", "jailer"]:
        (site.state / "firecracker" / program).touch()
    yield site
    site.finish()


def doctor(site, *flags, files=None, options="dev,exec"):
    """Runs it with `files` over the sound host's, and the state folder mounted with `options`."""
    state = shlex.quote(str(site.state))
    script = [
        "mount -t tmpfs none /sys",
        # A container may have no /lib/modules to mount on.
        f"mkdir -p {site.folder}/lib/modules",
        f"mount -t overlay -o lowerdir={site.folder}/lib:/usr/lib none /usr/lib",
        "mount -t tmpfs none /lib/modules",
        'if found=$(command -v firecracker); then mount --bind /dev/null "$found"; fi',
        f"mount --bind {state} {state}",
        f"mount -o remount,bind,ro,{options} {state}",
    ]
    for n, (path, text) in enumerate((SOUND_HOST | (files or {})).items()):
        if text is None:
            script += ["mount -t tmpfs none /dev/net"] * (path == TUN)
            continue
        own = site.folder / f"file{n}"
        own.write_text(text)
        if path.startswith(("/sys/", MODULES)):
            script.append(f"install -D {own} {path}")
        else:
            script.append(f"mount --bind {own} {path}")
    staging = ["unshare", "--mount", "sh", "-ec", "\n".join([*script, 'exec "$@"']), "-"]
    command = [*staging, BUILD / "hutch", "doctor", f"--state-dir={site.state}", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.stderr == ""
    return result


def checks(site, *flags, **host):
    result = doctor(site, "--json", *flags, **host)
    report = json.loads(result.stdout)
    failed = any(check["status"] == "failed" for check in report["checks"])
    assert (result.returncode, report["ok"]) == (int(failed), not failed)
    for check in report["checks"]:
        assert ("fix" in check) == (check["status"] in ("warning", "failed"))
    return {check["check"]: check for check in report["checks"]}


def complaints(site, **host):
    found = checks(site, **host).items()
    return {name: check for name, check in found if "fix" in check and name not in UNSTAGED}


def sole_warning(site, name, **host):
    found = complaints(site, **host)
    assert {name: check["status"] for name, check in found.items()} == {name: "warning"}
    return found[name]


@pytest.mark.parametrize(
    "files",
    [
        {},
        {KSM: None, SMT: None},
        {KSM: "2\n"},
        LINUX_6_1 | {NX_HUGE_PAGES: "never\n"},
        LINUX_6_1 | {MOUNTS: "cgroup2 /sys/fs/cgroup cgroup2 rw,favordynmods 0 0\n"},
    ],
)
def test_a_sound_host_gets_no_advice(site, files):
    assert complaints(site, files=files) == {}


@pytest.mark.parametrize(
    ("name", "files", "fix"),
    [
        ("swap", {"/proc/swaps": SWAP_HEADING + "/swapfile file 1024 0 -2\n"}, "swapoff"),
        ("ksm", {KSM: "1\n"}, KSM),
        ("smt", {SMT: "1\n"}, "nosmt"),
        ("timers", {TIMER_PERIOD: "200\n"}, TIMER_PERIOD),
        ("cgroups", CGROUP_V1, "unified_cgroup_hierarchy"),
        ("vm-creation", LINUX_6_1, "favordynmods"),
    ],
)
def test_a_setting_gets_a_warning_and_its_fix(site, name, files, fix):
    assert fix in sole_warning(site, name, files=files)["fix"]


def test_nx_huge_pages_is_advised_only_on_a_cpu_without_the_flaw(site):
    assert "nx_huge_pages" not in sole_warning(site, "vm-creation", files=LINUX_6_1)["fix"]
    immune = LINUX_6_1 | {MULTIHIT: "Not affected\n"}
    assert "nx_huge_pages=never" in sole_warning(site, "vm-creation", files=immune)["fix"]


@pytest.mark.parametrize(
    ("options", "said"),
    [("nodev,exec", "nodev,"), ("dev,noexec", "noexec,"), ("nodev,noexec", "nodev and noexec,")],
)
def test_a_mount_that_forbids_a_jail(site, options, said):
    assert f"mounted {said}" in sole_warning(site, "state-mount", options=options)["detail"]


def test_a_state_folder_that_others_can_write_or_replace(site):
    for folder, mode, owner in [
        (site.state, 0o770, 0),
        (site.state, 0o1707, 0),
        (site.state, 0o700, 1234),
        (site.folder, 0o757, 0),
        (site.folder, 0o1777, 1234),
    ]:
        folder.chmod(mode)
        os.chown(folder, owner, 0)
        assert sole_warning(site, "state-access")["detail"].startswith(f"{folder} is writable")
        folder.chmod(0o700)
        os.chown(folder, 0, 0)
    site.folder.chmod(0o1777)
    assert complaints(site) == {}


def test_firecracker_is_missed_only_where_kvm_works(site):
    (site.state / "firecracker/jailer").unlink()
    assert f"hutch setup --state-dir {site.state}" in sole_warning(site, "firecracker")["fix"]
    (site.state / "probe").write_bytes(msgpack.packb({"setting": "", "cause": "no boot"}))
    found = checks(site)
    assert (found["firecracker"]["status"], found["kvm"]["status"]) == ("skipped", "warning")


def test_a_fault_sets_the_exit_status(site):
    (site.state / "kernel/kernel.json").unlink()
    found = complaints(site, files={CONTROLLERS: "cpuset cpu pids\n"})
    assert (found["kernel"]["status"], found["cgroups"]["status"]) == ("failed", "failed")
    assert "hutch setup" in found["kernel"]["fix"]
    assert "memory" in found["cgroups"]["detail"]


def test_a_kernel_that_cannot_give_guests_a_network(site):
    found = complaints(site, files={TUN: None, f"{MODULES}/modules.dep": "a/nft_tproxy.ko:\n"})
    assert (found["tun"]["status"], found["filtering"]["status"]) == ("failed", "failed")
    assert "modprobe tun" in found["tun"]["fix"]
    assert "no nft_reject_inet" in found["filtering"]["detail"]
    unlisted = checks(site, files={f"{MODULES}/modules.dep": None})
    assert (unlisted["tun"]["status"], unlisted["filtering"]["status"]) == ("ok", "skipped")


def test_the_table_has_each_fix_under_its_finding(site):
    result = doctor(site, files={KSM: "1\n"})
    rows = [line.split()[:2] for line in result.stdout.splitlines()]
    assert result.returncode == 0
    assert ["ok", "swap"] in rows
    assert rows[rows.index(["warning", "ksm"]) + 1][0] == "fix:"
    assert rows[rows.index(["warning", "daemon"]) + 1][0] == "fix:"


def test_a_running_daemon_is_examined(daemon, client):
    info = client.call("daemon.info")
    found = checks(daemon, f"--socket={daemon.socket}")
    assert [found[name]["status"] for name in ["daemon", "backend", "capacity"]] == ["ok"] * 3
    assert found["backend"]["detail"].startswith(f"{info['backend']} {info['backend_version']}")
    expected = {
        ("qemu", "emulated"): ("warning", "skipped"),
        ("qemu", "hardware"): ("ok", "warning"),
        ("firecracker", "hardware"): ("ok", "ok"),
    }[info["backend"], info["isolation"]]
    assert (found["isolation"]["status"], found["firecracker"]["status"]) == expected
