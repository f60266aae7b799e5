"""What hutch is measured against. Each `run_true` returns the seconds until that has exited."""

import copy
import ctypes
import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rpc import TIMEOUT_S, Link

CLONE_NEWNET = 0x40000000
TUNSETIFF = 0x400454CA
IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x0002, 0x1000, 0x4000


class Runsc:
    """gVisor, on the same root as the busybox image, without network or cgroups to slow it."""

    def __init__(self, folder: Path, image: Path) -> None:
        self.folder = folder
        folder.mkdir()
        subprocess.run(["fsck.erofs", f"--extract={folder}/rootfs", image], check=True)
        process = {"args": ["/bin/true"], "cwd": "/", "user": {"uid": 0, "gid": 0}}
        config = {"ociVersion": "1.0.0", "process": process, "root": {"path": "rootfs"}}
        (folder / "config.json").write_text(json.dumps(config))

    def run_true(self) -> float:
        options = [f"--root={self.folder}/state", "--network=none", "--ignore-cgroups"]
        start = time.perf_counter()
        subprocess.run(["runsc", *options, "run", "bench"], cwd=self.folder, check=True)
        return time.perf_counter() - start


def open_lone_tap() -> int:
    """A TAP that leads nowhere, in a network namespace of its own."""

    def leave_and_open() -> int:
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) < 0:
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        tap = os.open("/dev/net/tun", os.O_RDWR)
        flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"bare", flags))
        return tap

    with ThreadPoolExecutor(1) as passing_thread:
        return passing_thread.submit(leave_and_open).result()


class BareGuest:
    """A guest that has been set up. Only one that has a monitor takes commands."""

    def __init__(self, began: float, link: Link, monitor: socket.socket) -> None:
        self.began, self.link, self.monitor = began, link, monitor
        self.lines = monitor.makefile("rb")

    def expect(self, key: str) -> Any:
        while key not in (message := json.loads(self.lines.readline())):
            if "error" in message:
                raise RuntimeError(f"QEMU refused: {message}")
        return message[key]

    def command(self, name: str, fds: Sequence[int] = (), /, **arguments: object) -> Any:
        line = json.dumps({"execute": name, "arguments": arguments}).encode()
        socket.send_fds(self.monitor, [line], fds)
        return self.expect("return")

    def save_all(self, path: Path) -> float:
        """For how long QEMU's own snapshot stops it: unthrottled, with no disk and no sync."""
        self.command("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        self.command(
            "migrate-set-capabilities", capabilities=[{"capability": "events", "state": True}]
        )
        path.unlink(missing_ok=True)
        with path.open("wb") as file:
            self.command("getfd", [file.fileno()], fdname="full")
        start = time.perf_counter()
        self.command("stop")
        self.command("migrate", uri="fd:full")
        while (status := self.expect("data").get("status")) != "completed":
            if status == "failed":
                raise RuntimeError("QEMU could not save the guest")
        return time.perf_counter() - start


class BareQemu:
    """
    The floor for a restore: QEMU with a real sandbox's options and snapshot, but no daemon, jail,
    cgroup, seccomp filter or monitor. Its files and TAP are made ready before the clock starts.
    """

    def __init__(self, folder: Path, vmm_pid: int, template: Path, image: Path) -> None:
        self.folder = folder
        self.template = template
        folder.mkdir()
        (folder / "image").symlink_to(image)
        subprocess.run(["cp", template / "memory", folder], check=True)
        self.tap = open_lone_tap()

        words = iter(Path(f"/proc/{vmm_pid}/cmdline").read_text().rstrip("\0").split("\0"))
        self.command = []
        for word in words:
            value = next(words) if word in ("-sandbox", "-mon", "-chardev") else ""
            if word == "-chardev" and "id=monitor" not in value:
                self.command += [word, value]
            elif not value and word != "-S":
                self.command.append(word)

    def sibling(self, folder: Path) -> "BareQemu":
        """One that can run at the same time. They share their memory file, as sandboxes do."""
        sibling = copy.copy(self)
        sibling.folder, sibling.tap = folder, open_lone_tap()
        folder.mkdir()
        for name in ("image", "memory"):
            (folder / name).symlink_to(self.folder / name)
        return sibling

    @contextmanager
    def restored(self, monitor: bool = False) -> Iterator[BareGuest]:
        subprocess.run(["cp", "-f", self.template / "disk", self.folder], check=True)
        path = self.folder / "link.sock"
        path.unlink(missing_ok=True)
        ours, theirs = socket.socketpair()
        ours.settimeout(TIMEOUT_S)
        with (
            theirs,
            socket.socket(socket.AF_UNIX) as listener,
            (self.template / "state").open() as state,
        ):
            listener.bind(str(path))
            listener.listen()
            # By the numbers that they have in a jail.
            fds = {"5": listener.fileno(), "6": state.fileno(), "7": self.tap}
            argv = [
                re.sub(r"(?<=\bfd[=:])\d+", lambda number: str(fds[number[0]]), word)
                for word in self.command
            ]
            if monitor:
                fds["4"] = theirs.fileno()
                argv += ["-chardev", f"socket,id=qmp,fd={fds['4']}", "-mon", "qmp,mode=control"]

            start = time.perf_counter()
            qemu = subprocess.Popen(argv, cwd=self.folder, pass_fds=list(fds.values()))
        try:
            link = Link(path)
            link.call(
                "guest.setup", hostname="bare", time_ns=time.time_ns(), entropy=os.urandom(64)
            )
            guest = BareGuest(start, link, ours)
            if monitor:
                guest.command("qmp_capabilities")
            yield guest
        finally:
            qemu.kill()
            qemu.wait()
            ours.close()

    def run_true(self) -> float:
        with self.restored() as guest:
            guest.link.run_true("bare")
            return time.perf_counter() - guest.began
