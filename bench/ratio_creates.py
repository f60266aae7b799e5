"""From a create to the first exit, and the rate at which sandboxes can come and go."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from compare import Daemon, alternate, cpu_time_s
from peers import Runsc
from rig import Result, Rig, cycle, keeps_up, no_slower, under
from rpc import Connection


def create_and_run(daemon: Daemon, source: str) -> float:
    daemon.wait_for_pools()
    elapsed, served_by = cycle(daemon.hutch)
    if served_by != source:
        sys.exit(f"a create was served by '{served_by}', not '{source}'")
    daemon.wait_for_pools()  # since the refill would slow the peer
    return elapsed


def pool(rig: Rig) -> Iterator[Result]:
    runsc = Runsc(rig.new_path("runsc"), rig.bare.template / "image")
    with rig.daemon() as daemon:
        daemon.hutch.call("pool.set", size=1)
        ours = partial(create_and_run, daemon, "pool")
        ours_s, theirs_s = alternate(rig.args.rounds, ours, runsc.run_true)
    yield no_slower("Create and run, from the pool", ours_s, "`runsc run`", theirs_s, 0.1)


def restore(rig: Rig) -> Iterator[Result]:
    with rig.daemon() as daemon:
        ours = partial(create_and_run, daemon, "restore")
        ours_s, theirs_s = alternate(rig.args.rounds, ours, rig.bare.run_true)
    yield no_slower("Create and run, pool off", ours_s, "bare QEMU", theirs_s, 1.15)


def rate(
    clients: Sequence[Callable[[], object]], cycles: int, finish: Callable[[], None] = lambda: None
) -> float:
    """Cycles a second. The clients share them out, and the clock stops after `finish`."""
    tickets = iter(range(cycles))

    def work(client: Callable[[], object]) -> None:
        for _ in tickets:
            client()

    start = time.perf_counter()
    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(work, clients))
    finish()
    return cycles / (time.perf_counter() - start)


def sustained(rig: Rig) -> Iterator[Result]:
    count, cycles = rig.args.clients, rig.args.cycles

    def ours(daemon: Daemon) -> Callable[[], float]:
        clients = [partial(cycle, Connection(daemon.socket)) for _ in range(count)]
        # A pool that ended emptier than it began would have done some of its work off the clock.
        daemon.wait_for_pools()
        return partial(rate, clients, cycles, daemon.wait_for_pools)

    bare = [rig.bare.sibling(rig.new_path("bare")).run_true for _ in range(count)]
    with rig.daemon() as unpooled, rig.daemon() as pooled:
        pooled.hutch.call("pool.set", size=2)
        daemons = {"pool off": unpooled, "pool of 2": pooled}
        contestants = [ours(daemon) for daemon in daemons.values()]
        cpu_s = {name: -cpu_time_s(daemon.pid) for name, daemon in daemons.items()}
        *rates, floor = alternate(rig.args.turns, *contestants, partial(rate, bare, cycles))
        for name, daemon in daemons.items():
            cpu_s[name] += cpu_time_s(daemon.pid)

    served = cycles * (rig.args.turns + 1)
    for name, per_second in zip(daemons, rates, strict=True):
        yield keeps_up(f"Create, run and destroy, {name}", per_second, "bare QEMU", floor, 0.85)
        yield under(f"The daemon's CPU for each, {name}", cpu_s[name] / served, 0.002)
