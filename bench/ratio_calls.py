"""`ping` against Redis's PING: alone, pipelined, and while sandboxes come and go."""

import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from compare import Daemon, serving
from rig import Result, Rig, cycle, keeps_up, no_slower
from rpc import Connection

DEPTH = 100
PAUSE_US = 1000
TURN_MOST_S = 0.002


class Times(NamedTuple):
    p50_s: float
    p99_s: float


def race(rig: Rig, daemon: Daemon, rounds: int, depth: int = 1, pause_us: int = 0) -> list[Times]:
    """Ours, and then Redis's."""
    redis = rig.new_path("redis")
    with serving(redis, "redis-server", "--port", "0", "--unixsocket", redis, "--save", ""):
        command = [rig.args.build / "bench-ping", daemon.socket, redis, rounds, depth, pause_us]
        lines = subprocess.check_output(list(map(str, command))).splitlines()
    return [Times(*(int(ns) / 1e9 for ns in line.split())) for line in lines]


def ping(rig: Rig) -> Iterator[Result]:
    with rig.daemon() as daemon:
        ours, theirs = race(rig, daemon, rig.args.pings)
        yield no_slower("`ping`, one client", ours.p50_s, "Redis", theirs.p50_s, 1)
        ours, theirs = race(rig, daemon, max(rig.args.pings // 5, 1), DEPTH)
        measure = f"`ping`, {DEPTH} at a time"
        yield keeps_up(measure, DEPTH / ours.p50_s, "Redis", DEPTH / theirs.p50_s, 0.7)


@contextmanager
def churning(daemon: Daemon, clients: int) -> Iterator[list[str]]:
    """Yields the sources of the sandboxes that have come and gone."""
    sources: list[str] = []
    stop = threading.Event()

    def client() -> None:
        hutch = Connection(daemon.socket)
        while not stop.is_set():
            sources.append(cycle(hutch)[1])

    with ThreadPoolExecutor(clients) as threads:
        futures = [threads.submit(client) for _ in range(clients)]
        try:
            yield sources
        finally:
            stop.set()
    for future in futures:
        future.result()


def turns(daemon: Daemon) -> dict[float, int]:
    """For each bound, how many turns of the loop have taken at most that much CPU."""
    prefix = 'hutch_loop_turn_cpu_seconds_bucket{le="'
    lines = daemon.hutch.call("daemon.metrics")["text"].splitlines()
    buckets = (line.removeprefix(prefix).split('"} ') for line in lines if line.startswith(prefix))
    return {float(bound): int(count) for bound, count in buckets}


def judge_turns(before: dict[float, int], after: dict[float, int]) -> Result:
    counts = {bound: after[bound] - before[bound] for bound in sorted(after)}
    total = max(counts.values())
    longest = next(bound for bound, count in counts.items() if count == total)
    over = total - counts[TURN_MOST_S]
    figures = f"at most {longest * 1e3:g} ms; {over} of {total} are over the bar"
    return Result("CPU of the longest loop turn", figures, bar="2 ms", met=over == 0)


def churn(rig: Rig) -> Iterator[Result]:
    rounds = int(rig.args.seconds * 1e6 / PAUSE_US / 2)
    with rig.daemon() as daemon:
        daemon.hutch.call("pool.set", size=2)
        before = turns(daemon)
        with churning(daemon, rig.args.clients) as sources:
            ours, theirs = race(rig, daemon, rounds, pause_us=PAUSE_US)
            served = len(sources)
        after = turns(daemon)
    if not served:
        sys.exit("no sandbox came and went meanwhile; raise --seconds")
    measure = f"`ping` p99, in a churn of {served} sandboxes"
    yield no_slower(measure, ours.p99_s, "Redis", theirs.p99_s, 2)
    yield judge_turns(before, after)
