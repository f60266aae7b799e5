#!/usr/bin/python3
"""
Measures a warm exec through the Python SDK against one through libhutch, turn and turn about, and
exits with 1 if a bar is missed. `make bench-sdk` runs it. It needs root and an otherwise idle host.
"""

import asyncio
import subprocess
import sys
import time
from pathlib import Path

import hutch

from compare import alternate, hutchd, new_parser, scratch_folder, show

BAR_S = 0.3e-3
# After its reply the agent clears up, which a command that follows at once would have to wait for.
REST_US = 10_000


def measure(build: Path, socket: Path, rounds: int) -> list[float]:
    with (
        hutch.Sandbox(socket=socket) as box,
        asyncio.Runner() as runner,
        subprocess.Popen(
            [build / "bench-libhutch", socket, box.id],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as timer,
    ):
        twin = hutch.AsyncSandbox.attach(box.id, socket=socket)

        def libhutch(followed: bool) -> float:
            assert timer.stdin and timer.stdout
            print(REST_US, int(followed), file=timer.stdin, flush=True)
            return int(timer.stdout.readline()) / 1e9

        def blocking() -> float:
            time.sleep(REST_US / 1e6)
            start = time.perf_counter()
            box.run(["true"], check=True)
            return time.perf_counter() - start

        async def awaited() -> float:
            await twin
            await asyncio.sleep(REST_US / 1e6)
            start = time.perf_counter()
            await twin.run(["true"], check=True)
            return time.perf_counter() - start

        medians = alternate(
            rounds,
            lambda: libhutch(followed=False),
            blocking,
            lambda: libhutch(followed=True),
            lambda: runner.run(awaited()),
        )
        runner.run(twin.close())
        return medians


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="(default: 1000)")
    args = parser.parse_args()
    with scratch_folder() as scratch, hutchd(args, scratch) as daemon:
        bare_s, blocking_s, followed_s, awaited_s = measure(args.build, daemon.socket, args.rounds)

    print("| median | Python | libhutch | difference | bar | |\n|---|---|---|---|---|---|")
    missed = False
    for name, ours_s in ("`Sandbox.run`", blocking_s), ("`AsyncSandbox.run`", awaited_s):
        for how, theirs_s in ("bare", bare_s), ("followed", followed_s):
            met = ours_s - theirs_s <= BAR_S
            missed |= not met
            print(
                f"| {name} | {show(ours_s)} | {show(theirs_s)}, {how} | {show(ours_s - theirs_s)} "
                f"| {show(BAR_S)} | {'met' if met else 'MISSED'} |"
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
