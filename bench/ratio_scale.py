"""What idle sandboxes cost, and whether calls slow down when there is ten times as much."""

import os
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from compare import Daemon, alternate, cpu_time_s, descendants, timed, vmm_pid
from rig import Result, Rig, cycle, no_slower, under
from rpc import Connection

FACTOR = 10
BATCH, SLOW_BATCH = 25, 5
PAGE_MOST = 200


def add_sandboxes(daemon: Daemon, count: int) -> None:
    def add(_: int) -> None:
        hutch = Connection(daemon.socket)
        hutch.run_true(hutch.call("sandbox.create")["id"])

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(add, range(count)))


def memory_kib(pid: int) -> int:
    """What it has written to. The pages of its program and libraries are the file cache's."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(("Anonymous:", "Swap:")))


def idle(rig: Rig) -> Iterator[Result]:
    count = rig.args.sandboxes
    with rig.daemon() as daemon:
        before_kib = memory_kib(daemon.pid)
        add_sandboxes(daemon, count)
        guests = {vmm_pid(machine) for machine in daemon.machines()}
        daemon.hutch.call("pool.set", size=2)
        daemon.wait_for_pools()

        groups = ({daemon.pid, *descendants(daemon.pid)} - guests, guests)
        start, before_s = time.perf_counter(), [sum(map(cpu_time_s, pids)) for pids in groups]
        time.sleep(rig.args.seconds)
        own, theirs = (
            (sum(map(cpu_time_s, pids)) - earlier_s) / (time.perf_counter() - start)
            for pids, earlier_s in zip(groups, before_s, strict=True)
        )
        each_kib = (memory_kib(daemon.pid) - before_kib) / count

    share = "{:.2%} of a core".format
    yield under(f"The daemon's memory for each of {count} idle", each_kib, 64, "{:.1f} KiB".format)
    yield under("CPU of the daemon and its pool meanwhile", own, 0.01, share)
    yield Result("CPU of those sandboxes' own VMMs", share(theirs))


class Subject:
    """A daemon that has `count` of one kind of thing, and one of each other kind."""

    def __init__(self, daemon: Daemon, kind: str, count: int, page: int) -> None:
        self.daemon, self.hutch = daemon, daemon.hutch
        counts = {"sandboxes": 1, "snapshots": 1, "connections": 1, kind: count}
        self.pages = {"sandboxes": 1, "snapshots": 1, kind: page}

        add_sandboxes(daemon, counts["sandboxes"] - 1)
        self.sandbox = self.hutch.call("sandbox.create")["id"]
        for _ in range(counts["snapshots"]):
            self.snapshot = self.take_snapshot()
        self.others = [Connection(daemon.socket) for _ in range(counts["connections"] - 1)]
        for other in self.others:
            other.call("ping")

    def take_snapshot(self) -> str:
        return str(self.hutch.call("snapshot.create", sandbox=self.sandbox, disk_only=True)["id"])

    def batch(self, method: str, **params: object) -> Callable[[], float]:
        return lambda: statistics.median(self.hutch.time(method, **params) for _ in range(BATCH))

    def last_page(self, method: str, kind: str) -> Callable[[], float]:
        """The last that is full."""
        full = params = {"limit": self.pages[kind]}
        while len((page := self.hutch.call(method, **params))[kind]) == self.pages[kind]:
            full = params
            if "next" not in page:
                break
            params = params | {"cursor": page["next"]}
        return self.batch(method, **full)

    def quick_calls(self) -> dict[str, Callable[[], float]]:
        """Those that the loop answers by itself."""
        return {
            "`ping`": self.batch("ping"),
            "`capacity`": self.batch("capacity"),
            "`sandbox.get`": self.batch("sandbox.get", sandbox=self.sandbox),
            "`sandbox.list`, first page": self.batch("sandbox.list", limit=self.pages["sandboxes"]),
            "`sandbox.list`, last page": self.last_page("sandbox.list", "sandboxes"),
            "`snapshot.get`": self.batch("snapshot.get", snapshot=self.snapshot),
            "`snapshot.list`, first page": self.batch(
                "snapshot.list", limit=self.pages["snapshots"]
            ),
            "`snapshot.list`, last page": self.last_page("snapshot.list", "snapshots"),
        }

    def slow_calls(self) -> dict[str, Callable[[], float]]:
        def repeated(action: Callable[[], object]) -> Callable[[], float]:
            return lambda: statistics.median(timed(action) for _ in range(SLOW_BATCH))

        def pause_and_resume() -> None:
            self.hutch.call("sandbox.pause", sandbox=self.sandbox)
            self.hutch.call("sandbox.resume", sandbox=self.sandbox)

        def snapshot_and_delete() -> None:
            self.hutch.call("snapshot.delete", snapshot=self.take_snapshot())

        return {
            "`sandbox.stats`": self.batch("sandbox.stats", sandbox=self.sandbox),
            "`event.read`": self.batch("event.read", sandbox=self.sandbox, limit=1),
            "`process.run`": repeated(partial(self.hutch.run_true, self.sandbox)),
            "Pause and resume": repeated(pause_and_resume),
            "Snapshot and delete": partial(timed, snapshot_and_delete),
            "Create, run and destroy": partial(timed, partial(cycle, self.hutch)),
        }


@contextmanager
def on_one_cpu(*threads: int) -> Iterator[None]:
    """Whether a client and a loop share a CPU matters more to a quick call than anything else."""
    cpus = os.sched_getaffinity(0)
    for thread in threads:
        os.sched_setaffinity(thread, {min(cpus)})
    try:
        yield
    finally:
        for thread in threads:
            os.sched_setaffinity(thread, cpus)


def tenfold(kind: str, rig: Rig) -> Iterator[Result]:
    many = max(getattr(rig.args, kind), FACTOR)
    few = many // FACTOR
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))

    def compare(calls: Callable[[Subject], dict[str, Callable[[], float]]]) -> Iterator[Result]:
        large_calls, small_calls = calls(large), calls(small)
        for name, call in large_calls.items():
            large_s, small_s = alternate(max(rig.args.rounds // 2, 1), call, small_calls[name])
            yield no_slower(f"{name}, {many} {kind}", large_s, f"with {few}", small_s, 1.5)

    with rig.daemon() as first, rig.daemon() as second:
        page = min(few, PAGE_MOST)
        large, small = Subject(first, kind, many, page), Subject(second, kind, few, page)
        with on_one_cpu(0, first.pid, second.pid):
            yield from compare(Subject.quick_calls)
        yield from compare(Subject.slow_calls)
