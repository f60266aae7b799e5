"""A real hutchd on a state folder of its own."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from .cgroups import Cgroup
from .env import BUILD, PATIENCE, TIME_SCALE, wait_until
from .limits import memory_cap
from .rpc import Client, RpcError

SETTINGS = {
    "daemon.on_exit": "destroy",
    "daemon.time_scale": f"{TIME_SCALE * 2:g}",
    "sandbox.image": "busybox",
    "sandbox.memory": "256M",
    "sandbox.disk": "256M",
    "network.resolver": "127.0.0.1:9",  # where nothing listens
    "pool.size": "0",
    "capacity.disk_reserve": "64M",
}
# What one state folder can take over from another, to save booting and probing again.
INHERITED = ("kernel", "images", "boot", "ca", "templates", "probe")
TAP = "slot"  # how their names start


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        subprocess.run(["cp", "-p", "--sparse=always", source, target], check=True)


def status_of(task):
    lines = (task / "status").read_text().splitlines()
    return {key: value.split() for key, value in (line.split(":", 1) for line in lines)}


def uid_of(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return int(status_of(Path(f"/proc/{pid}"))["Uid"][0])


class Daemon:
    def __init__(self, inherit_from, backend, inherited=INHERITED):
        self.folder = Path(tempfile.mkdtemp(prefix="hutch-test-", dir="/var/tmp"))
        self.folder.chmod(0o755)
        self.state = self.folder / "state"
        self.socket = self.folder / "socket"
        self.log_path = self.folder / "log"
        self.backend = backend
        self.cgroup = Cgroup(self.folder.name.removeprefix("hutch-"))
        self.process = None
        self.clients = []

        self.state.mkdir(mode=0o700)
        for source in (inherit_from / name for name in inherited):
            if source.is_dir():
                shutil.copytree(
                    source, self.state / source.name, symlinks=True, copy_function=link_or_copy
                )
            elif source.exists():
                shutil.copy(source, self.state)

    def command(self, settings=None, flags=()):
        settings = SETTINGS | self.backend.settings | (settings or {})
        overrides = [f"--set={key}={value}" for key, value in settings.items() if value is not None]
        paths = ["--config=/dev/null", f"--state-dir={self.state}", f"--socket={self.socket}"]
        return [BUILD / "hutchd", *paths, *overrides, *flags]

    def spawn(self, settings=None, flags=(), wrapper=(), **options):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*wrapper, *self.command(settings, flags)],
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options,
                preexec_fn=self.cgroup.join,
            )

    def start(self, settings=None, **options):
        def listening():
            assert self.process.poll() is None, self.log()
            with suppress(FileNotFoundError, ConnectionError), Client(self.socket) as client:
                return client.call("ping") == {}

        self.spawn(settings, **options)
        wait_until(listening, "the daemon to listen")
        memory_cap.admit(self)
        return self

    def refuses_to_start(self, settings=None, **options):
        """Returns what it said."""
        before = len(self.log())
        self.spawn(settings, **options)
        assert self.process.wait(PATIENCE) == 1, self.log()
        self.process = None
        return self.log()[before:]

    def stop(self, how=signal.SIGTERM):
        process, self.process = self.process, None
        process.send_signal(how)
        status = process.wait(PATIENCE)
        assert status == (-how if how == signal.SIGKILL else 0), self.log()

    def connect(self):
        self.clients.append(Client(self.socket))
        return self.clients[-1]

    def cli(self, *args, check=True, **options):
        options = {"stdin": None if "input" in options else subprocess.DEVNULL} | options
        result = subprocess.run(
            self.cli_command(*args), capture_output=True, timeout=PATIENCE, **options
        )
        assert not check or result.returncode == 0, result
        return result

    def cli_command(self, *args):
        return ["env", f"HUTCH_SOCKET={self.socket}", BUILD / "hutch", *map(str, args)]

    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def machines(self):
        return {path.name for path in (self.state / "machines").glob("*")}

    def machine_of(self, sandbox):
        """The folder of a sandbox's VMM."""
        kinds = ["sandbox.created", "sandbox.adopted", "sandbox.resumed", "sandbox.rolled_back"]
        with Client(self.socket) as client:
            events = client.call("event.read", sandbox=sandbox.id, kinds=kinds)["events"]
        return self.state / "machines" / events[-1]["details"]["machine"]

    def vmm_pid(self, sandbox):
        return self.pid_in(self.machine_of(sandbox))

    @staticmethod
    def pid_in(machine):
        """Its gate may be in the group too and, on older kernels, a kernel thread of KVM's."""
        members = (machine / "cgroups/0/cgroup.procs").read_text().split()
        (pid,) = (pid for pid in members if uid_of(pid) == (machine / "console").stat().st_uid)
        return int(pid)

    @staticmethod
    @contextmanager
    def stopped(pid):
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def network(self):
        """A path to the slots' namespace."""
        own = Path(f"/proc/{self.process.pid}/ns/net").readlink()
        for path in sorted(
            Path(f"/proc/{self.process.pid}/fd").iterdir(), key=lambda p: int(p.name)
        ):
            with suppress(FileNotFoundError):
                if (target := path.readlink()) != own and target.name.startswith("net:"):
                    return path
        raise AssertionError("the daemon holds no network namespace")

    def taps(self):
        """How many frames each has had from its guest, by name."""
        command = ["nsenter", f"--net={self.network()}", "cat", "/proc/self/net/dev"]
        rows = map(str.split, subprocess.check_output(command, text=True).splitlines()[2:])
        return {name[:-1]: int(frames) for name, _, frames, *_ in rows if name.startswith(TAP)}

    def children(self):
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return {int(pid) for path in lists for pid in path.read_text().split()}

    def helpers(self):
        """The processes that it keeps for itself: the nursery and the resolver."""
        found = {}
        for pid in self.children():
            with suppress(FileNotFoundError, ProcessLookupError):
                found[Path(f"/proc/{pid}/exe").readlink().name] = pid
        return {name: found[name] for name in ("hutch-gate", "hutch-resolver") if name in found}

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def memory_kib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0])

    def tidy(self):
        """Closes a test's connections, and destroys its sandboxes and snapshots."""
        while self.clients:
            self.clients.pop().close()
        if not self.process:
            return
        with Client(self.socket) as client:
            tenants = client.call("tenant.list")["tenants"]
        for tenant in tenants:
            if any(quota["used"] for quota in tenant["quotas"]):
                self.tidy_tenant(tenant["name"])

    def tidy_tenant(self, tenant):
        def admitted():
            """The daemon may not yet have seen the test's connections close."""
            with suppress(RpcError):
                return client.call("connection.assume", tenant=tenant) == {}

        with Client(self.socket) as client:
            wait_until(admitted, "room for a connection")
            while sandboxes := client.sandboxes():
                for request in [client.send("sandbox.destroy", sandbox=s["id"]) for s in sandboxes]:
                    try:
                        client.wait(request)
                    except RpcError as error:
                        assert error.code == "sandbox_not_found"
            for snapshot in client.snapshots():
                assert snapshot["kind"] in ("manual", "imported")
                client.call("snapshot.delete", snapshot=snapshot["id"])

    def leaks(self):
        """What is on the host that a daemon without sandboxes or pools has no use for."""
        own = {self.process.pid, *self.helpers().values()} if self.process else set()
        mounts = Path("/proc/self/mountinfo").read_text().splitlines()
        found = {
            "processes": self.cgroup.processes() - own,
            "cgroups": self.cgroup.machines(),
            "machines": self.machines(),
            "drafts": list(self.state.glob("templates/draft-*")),
            "snapshots": list(self.state.glob("snapshots/*")),
            "mounts": [line for line in mounts if f" {self.state}/" in line],
        }
        if self.process:
            found["children"] = self.children() - own
            found["TAPs"] = self.taps()
        else:
            found["uid leases"] = self.leases()
        return {kind: items for kind, items in found.items() if items}

    def leases(self):
        found = []
        for lease in Path("/run/hutch/uids").glob("*"):
            with suppress(FileNotFoundError):
                found += [lease] if lease.readlink() == self.state else []
        return found

    def finish(self):
        """Stops it, checks that it left nothing behind, and removes what the test made."""
        try:
            self.tidy()
            if self.process:
                self.stop()
            assert not self.leaks()
            assert "Sanitizer" not in self.log()
        finally:
            if self.process:
                self.process.kill()
                self.process.wait()
            print(self.log()[-6000:])
            self.cgroup.remove()
            for lease in self.leases():
                lease.unlink()
            shutil.rmtree(self.folder)
