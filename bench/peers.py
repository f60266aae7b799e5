"""What hutch is measured against. Each returns the seconds until `true` has exited."""

import ctypes
import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rpc import Link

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
    """A TAP that leads nowhere. The calling thread is left in the namespace that is made for it."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) < 0:
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"bare", IFF_TAP | IFF_NO_PI | IFF_VNET_HDR))
    return tap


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
        with ThreadPoolExecutor(1) as passing_thread:
            self.tap = passing_thread.submit(open_lone_tap).result()

        words = iter(Path(f"/proc/{vmm_pid}/cmdline").read_text().rstrip("\0").split("\0"))
        self.command = []
        for word in words:
            value = next(words) if word in ("-sandbox", "-mon", "-chardev") else ""
            if word == "-chardev" and "id=monitor" not in value:
                self.command += [word, value]
            elif not value and word != "-S":
                self.command.append(word)

    def run_true(self) -> float:
        subprocess.run(["cp", "-f", self.template / "disk", self.folder], check=True)
        path = self.folder / "link.sock"
        path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, (self.template / "state").open() as state:
            listener.bind(str(path))
            listener.listen()
            # By the numbers that they have in a jail.
            fds = {"5": listener.fileno(), "6": state.fileno(), "7": self.tap}
            argv = [
                re.sub(r"(?<=\bfd[=:])\d+", lambda number: str(fds[number[0]]), word)
                for word in self.command
            ]

            start = time.perf_counter()
            qemu = subprocess.Popen(argv, cwd=self.folder, pass_fds=list(fds.values()))
        try:
            link = Link(path)
            link.call(
                "guest.setup", hostname="bare", time_ns=time.time_ns(), entropy=os.urandom(64)
            )
            link.run_true("bare")
            return time.perf_counter() - start
        finally:
            qemu.kill()
            qemu.wait()
