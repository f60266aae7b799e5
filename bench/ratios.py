#!/usr/bin/python3
"""
Measures hutch against its peers and floors, and exits with 1 if a bar is missed. `make bench` runs
it. It needs root and an otherwise idle host; some rows need redis-server or runsc.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import ratio_calls
import ratio_creates
import ratio_scale
from compare import new_parser, scratch_folder
from rig import Result, Rig

ROWS: dict[str, Callable[[Rig], Iterator[Result]]] = {
    "ping": ratio_calls.ping,
    "churn": ratio_calls.churn,
    "pool": ratio_creates.pool,
    "restore": ratio_creates.restore,
    "sustained": ratio_creates.sustained,
    "idle": ratio_scale.idle,
    "sandboxes": partial(ratio_scale.tenfold, "sandboxes"),
    "snapshots": partial(ratio_scale.tenfold, "snapshots"),
    "connections": partial(ratio_scale.tenfold, "connections"),
}
PEERS = {"ping": "redis-server", "churn": "redis-server", "pool": "runsc"}
CLIENTS = 2 * len(os.sched_getaffinity(0))
SIZES = {
    "pings": (50_000, "round trips with each server, in ping"),
    "seconds": (20, "that churn and idle are watched for"),
    "rounds": (30, "of pool and restore; the tenfold rows have half as many"),
    "clients": (CLIENTS, "at once, in churn and sustained"),
    "cycles": (6 * CLIENTS, "in each turn of sustained"),
    "turns": (5, "of sustained"),
    "sandboxes": (200, "in idle, and in the larger of the two daemons"),
    "snapshots": (200, "in the larger of the two daemons"),
    "connections": (1000, "to the larger of the two daemons"),
}


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; or all")
    for name, (default, meaning) in SIZES.items():
        explained = f"{meaning} (default: {default})"
        parser.add_argument(f"--{name}", type=count, default=default, metavar="N", help=explained)
    args = parser.parse_intermixed_args()
    rows = args.rows or list(ROWS)
    for row in rows:
        if row not in ROWS:
            parser.error(f"there is no row '{row}'; choose from {', '.join(ROWS)}")
        if row in PEERS and not shutil.which(PEERS[row]):
            parser.error(f"'{row}' needs {PEERS[row]}")

    met = True
    with scratch_folder() as scratch:
        rig = Rig(args, scratch)
        print("| measure | hutch | against | ratio | bar | |\n|---|---|---|---|---|---|")
        for row in rows:
            start = time.monotonic()
            for result in ROWS[row](rig):
                print(result, flush=True)
                met &= result.met
            print(f"{row} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
