#!/usr/bin/python3
"""
Measures a warm exec against its floor, turn and turn about, and exits with 1 if a bar is missed.
`make bench-exec` runs it. It needs root and an otherwise idle host.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from compare import alternate, hutchd, new_parser, scratch_folder, show
from rpc import Connection

BAR = 1.3
BATCH = 20
# After its reply the agent clears up and readies the next command, which one that follows at once
# must wait for.
RESTS_US = {"10 ms apart": 10_000, "back to back": 0}
TIMER = "/tmp/bench-fork"


def median_time(call: Callable[[], object], rest_us: int) -> float:
    def once() -> float:
        if rest_us:
            time.sleep(rest_us / 1e6)
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(BATCH))


def prepare(hutch: Connection, build: Path) -> str:
    sandbox = str(hutch.call("sandbox.create")["id"])
    timer = (build / "bench-fork").read_bytes()
    hutch.call("file.write", sandbox=sandbox, path=TIMER, data=timer, mode=0o755)
    hutch.call("process.start", sandbox=sandbox, argv=["true"], process="idle")
    return sandbox


def measure(hutch: Connection, sandbox: str, rounds: int, rest_us: int) -> list[float]:
    """The seconds of an exec, of a bare fork and exec, and of a round trip on the link."""

    def run() -> float:
        return median_time(lambda: hutch.run_true(sandbox), rest_us)

    def fork_and_exec() -> float:
        argv = [TIMER, str(BATCH), str(rest_us), "true"]
        outcome = hutch.call("process.run", sandbox=sandbox, argv=argv)
        if outcome["exit_code"] != 0:
            sys.exit(f"the guest's timer failed: {outcome}")
        return statistics.median(map(int, outcome["stdout"].split())) / 1e9

    def round_trip() -> float:
        """Of a call that gives the agent nothing to do, less the way to the daemon and back."""
        relayed = median_time(
            lambda: hutch.call("process.close_stdin", sandbox=sandbox, process="idle"), rest_us
        )
        return relayed - median_time(lambda: hutch.call("ping"), rest_us)

    return alternate(rounds, run, fork_and_exec, round_trip)


def report(pace: str, ours_s: float, fork_s: float, link_s: float) -> bool:
    ratio = ours_s / (fork_s + link_s)
    print(
        f"| warm exec, {pace} | {show(ours_s)} | {show(fork_s)} | {show(link_s)} | {ratio:.3f} "
        f"| {BAR:g} | {'met' if ratio <= BAR else 'MISSED'} |"
    )
    return ratio <= BAR


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=20, help=f"of {BATCH} each (default: 20)")
    args = parser.parse_args()

    with scratch_folder() as scratch, hutchd(args, scratch) as daemon:
        sandbox = prepare(daemon.hutch, args.build)
        results = {
            pace: measure(daemon.hutch, sandbox, args.rounds, rest_us)
            for pace, rest_us in RESTS_US.items()
        }

    print("| median | hutch | fork and exec | link round trip | ratio | bar | |")
    print("|---|---|---|---|---|---|---|")
    met = [report(pace, *medians) for pace, medians in results.items()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
