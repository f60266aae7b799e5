"""What a user knows. Nobody else touches a user's things, so it knows all.

A call that is cut off leaves a sandbox in one of several states. Each later answer rules some of
them out, and one that rules out all is wrong.
"""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from time import monotonic, time

# Running, after a call has woken it from a pause. That alone a crash of the daemon may undo.
STIRRED = "stirred"
GONE = "gone"


class Wrong(Exception):
    pass


def require(what, seen, *expected):
    if seen not in expected:
        raise Wrong(f"{what}: {seen!r}, instead of {' or '.join(map(repr, expected))}")


def clock(moment):
    """As in the daemon's log."""
    return f"{datetime.fromtimestamp(time() - monotonic() + moment, UTC):%H:%M:%S.%f}"[:-3]


@dataclass(frozen=True)
class Guest:
    """What a snapshot holds."""

    files: frozenset = frozenset()  # of (path, digest), on its disk and in its memory
    jobs: frozenset = frozenset()  # the ids of processes that are waiting for their input
    tally: int | None = None  # a number that only one process has
    past: tuple = ()  # the names of the snapshots that lead here, deleted ones too


@dataclass(frozen=True)
class State:
    status: str = "running"
    held: bool = False
    allow: tuple = ()
    granted: bool = False
    guest: Guest = field(default_factory=Guest)

    @property
    def shown(self):
        return "running" if self.status == STIRRED else self.status

    def but(self, **changes):
        return replace(self, **changes)

    def inside(self, **changes):
        return self.but(guest=replace(self.guest, **changes))

    def resumed(self):
        return self.but(status="running", held=False)

    def failed(self):
        return self.but(status="failed", held=False)

    def woken(self):
        status = {"paused": STIRRED, "suspended": "running"}.get(self.status, self.status)
        return self.but(status=status)

    def with_file(self, path, digest):
        others = frozenset(file for file in self.guest.files if file[0] != path)
        return self.inside(files=others | {(path, digest)} if digest else others)


@dataclass
class Span:
    begin: float = field(default_factory=monotonic)
    end: float = float("inf")

    def close(self):
        self.end = min(self.end, monotonic())

    def meets(self, other):
        return self.begin <= other.end and other.begin <= self.end


@dataclass
class Brood:
    """The sandboxes that one create or fork makes."""

    method: str
    params: dict
    state: State
    ephemeral: bool
    origin: str | None  # a snapshot's id, unless it is a fork's own
    history: list
    span: Span = field(default_factory=Span)
    counts: tuple = ()  # how many there may be, while that is not known


class Box:
    # What a description must say for as long as the sandbox lives.
    FIXED = ("id", "name", "labels", "ephemeral", "tenant", "origin", "created_ms")

    def __init__(self, info, brood, life, brief):
        self.id, self.info, self.brood = info["id"], info, brood
        self.states = {brood.state}
        self.life = life  # operations to go
        self.brief = brief  # and only cheap ones
        self.history = list(brood.history)
        self.start = Span(brood.span.begin, brood.span.end)  # when its machine was made
        self.heard = brood.span.begin  # when it last answered a call that waits its turn
        self.unsure = False  # it has to be looked at
        self.lost = False  # its machine may have died with no daemon to see it
        self.strays = False  # a command that was cut off may still run
        self.torn = {}  # for a file whose writing was cut off, the digests that it may have

    @property
    def state(self):
        (state,) = self.states
        return state

    def become(self, change):
        self.states = set(map(change, self.states))

    def may_become(self, *changes):
        self.states |= {change(state) for change in changes for state in self.states}
        self.unsure = True

    def see(self, what, seen, expected):
        """Keeps the states for which `expected` gives what was seen."""
        require(what, seen, *map(expected, self.states))
        self.states = {state for state in self.states if expected(state) == seen}
