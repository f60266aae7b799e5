"""What hutch is measured against. Each returns the seconds until `true` has exited."""

import json
import os
import shlex
import socket
import subprocess
import time
from pathlib import Path

from rpc import Link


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


class BareQemu:
    """
    The floor for a restore: QEMU with a real sandbox's options and snapshot, but no daemon, jail,
    cgroup, seccomp filter or monitor. Its files are made ready before the clock starts.
    """

    def __init__(self, folder: Path, vmm_pid: int, template: Path, image: Path) -> None:
        self.folder = folder
        self.template = template
        folder.mkdir()
        (folder / "image").symlink_to(image)
        subprocess.run(["cp", template / "memory", folder], check=True)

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
            fds = {"fd=5": f"fd={listener.fileno()}", "fd:6": f"fd:{state.fileno()}"}
            command = shlex.join(self.command)
            for old, new in fds.items():
                command = command.replace(old, new)
            argv = shlex.split(command)

            start = time.perf_counter()
            qemu = subprocess.Popen(
                argv, cwd=self.folder, pass_fds=(listener.fileno(), state.fileno())
            )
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
