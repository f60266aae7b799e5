"""One client: it makes calls, has the model follow them, and judges their errors."""

import itertools
import random
from collections import Counter
from time import monotonic

from .door import Cut, Refused, Whim
from .model import Box, Span, State, Wrong, clock, require

# The calls that take long, and so get most of the kills and whims.
SLOW = {"snapshot.create"} | {
    f"sandbox.{verb}"
    for verb in ("create", "fork", "pause", "suspend", "resume", "rollback", "destroy")
}
WHIM_ODDS = 0.06


class Interrupted(Exception):
    """A call did not succeed, for a reason of our own making."""


def unchanged(state):
    return state


class User:
    """Each has a namesake in every other tenant, who gives things the same names and labels."""

    def __init__(self, tenant, name, door, killer, seed, long_lives):
        self.tenant, self.name, self.door, self.killer = tenant, name, door, killer
        self.chance = random.Random(f"{seed} {tenant} {name}")
        self.strangers = []  # the users of other tenants
        self.long_lives = long_lives  # their share of all
        self.serials = itertools.count(1)
        self.counts = Counter()
        self.made = self.calls = 0

        self.boxes = {}
        self.broods = []  # whose calls were cut off
        self.snapshots = {}  # by name, the id and the Guest
        self.unsure_snapshots = {}  # those that may or may not exist, and their Guests
        self.secret = {None}  # the lengths that its value may have
        self.images = set()  # names that it may have
        self.forsaken = set()  # files that a call which was cut off may yet change
        self.last_event = None

        self.connected = monotonic()
        self.lost_touch = False
        self.confused = False  # something has gone wrong, so the model is of no more use
        self.whimsical = False
        self.history = []  # of the sandbox in hand
        self.in_hand = None

    def new_name(self, prefix):
        return f"{prefix}-{self.name}-{next(self.serials)}"

    def trusted(self, files):
        return {(path, digest) for path, digest in files if path not in self.forsaken}

    def take(self, box):
        self.in_hand, self.history = box, box.history if box else []

    def note(self, text):
        self.history.append(f"{clock(monotonic())} {text}")

    # Calls.

    def call(self, method, talk=None, whim=None, **params):
        words = (f"{key}={value!r:.80}" for key, value in params.items())
        self.note(" ".join([method, *words, str(whim or "")]))
        self.calls += 1
        try:
            return self.door.call(method, params, talk, whim)
        except Refused as error:
            self.note(f"  {error}")
            raise
        except Cut as error:
            self.note(f"  cut off: {error}")
            since, self.connected = self.connected, monotonic()
            self.lost_touch = True
            for box in self.boxes.values():
                box.unsure = True
            if (whim and whim.action == "drop") or self.killer.hit_daemon(since):
                raise Interrupted from None
            raise Wrong(f"the daemon hung up: {error}") from None

    def refusal(self, method, **params):
        """The code of its error, if any."""
        try:
            self.call(method, **params)
        except Refused as error:
            return error.code

    def find(self, method, **params):
        try:
            return self.call(method, **params)
        except Refused as error:
            if not error.code.endswith("_not_found"):
                raise

    def listing(self, kind, key, **params):
        page = self.call(f"{kind}.list", limit=3, **params)
        rest = (
            self.listing(kind, key, **params | {"cursor": page["next"]}) if "next" in page else []
        )
        return page[key] + rest

    def dare(self, method, may_waver=True):
        """Invites kills. Returns the whim, if there is one, for a call that is about to be made."""
        within_s = 0.8 if method in SLOW else 0.05
        if not self.whimsical:
            return None
        self.killer.tempt("vmm", "daemon", "both", within_s=within_s)
        if self.chance.random() >= WHIM_ODDS or not may_waver:
            return None
        whim = Whim(self.chance.choice(["cancel", "drop"]), self.chance.random() ** 3 * within_s)
        self.counts[whim.action] += 1
        return whim

    def act(self, box, method, change=unchanged, in_guest=False, **params):
        """Makes a call on a sandbox, and has the model follow."""
        wake = State.woken if in_guest else unchanged
        asleep = any(state.status == "suspended" for state in box.states)
        starts = method == "sandbox.rollback" or (asleep and (in_guest or "resume" in method))
        span = Span()
        if starts:
            box.start.end = span.end
        # A call that is dropped while it waits behind an adoption would not show in `operation`.
        # Nor would a change that is in force and not yet stored.
        shows = (in_guest or method in SLOW) and not self.killer.hit_daemon(box.heard)
        whim = self.dare(method, shows and "talk" not in params)
        named = self.chance.choice([box.id, box.info.get("name", box.id)])
        strays, box.strays = box.strays, box.strays or method == "process.run"
        try:
            result = self.call(method, whim=whim, sandbox=named, **params)
        except Interrupted:
            box.may_become(wake, lambda state: change(wake(state)))
            raise
        except Refused as error:
            box.unsure = True
            if not (whim and error.code == "cancelled") and not (
                error.code == "sandbox_failed" and self.killer.hit_machine(box)
            ):
                raise
            if in_guest:
                box.may_become(wake, lambda state: change(wake(state)))
            raise Interrupted from error
        box.strays = strays
        box.become(lambda state: change(wake(state)))
        if in_guest or method in SLOW:
            box.heard = span.begin
        if starts:
            span.close()
            box.start = span
        return result

    def enter(self, box, method, change=unchanged, **params):
        return self.act(box, method, change, in_guest=True, **params)

    def bear(self, brood, parent=None):
        """Creates, or forks."""
        count = brood.params.get("count", 1)
        whim = self.dare(brood.method, not (parent and self.killer.hit_daemon(parent.heard)))
        self.broods.append(brood)
        brood.counts = (0,) if brood.ephemeral else (0, count)
        try:
            result = self.call(brood.method, whim=whim, **brood.params)
        except Refused as error:
            brood.counts = (0,)
            killed = self.killer.hit_newborn(brood.span) or (
                parent and self.killer.hit_machine(parent)
            )
            if parent:
                parent.unsure = True
            if (whim and error.code == "cancelled") or (killed and error.code == "sandbox_failed"):
                raise Interrupted from error
            raise
        self.broods.remove(brood)
        infos = result["sandboxes"] if parent else [result]
        if parent:
            brood.origin = result["snapshot"]["id"]
        boxes = self.adopt(brood, infos)
        require("how many were made", len(boxes), count)
        return boxes

    def adopt(self, brood, infos):
        self.killer.known.update(info["id"] for info in infos)
        brood.span.close()
        boxes = []
        for info in infos:
            brief = self.chance.random() >= self.long_lives
            life = self.chance.randint(0, 5) if brief else self.chance.randint(10, 50)
            boxes.append(self.boxes.setdefault(info["id"], Box(info, brood, life, brief)))
            self.made += 1
            self.counts[f"from {'snapshot' if 'origin' in info else info['source']}"] += 1
        for info in infos:
            require("its tenant", info["tenant"], self.tenant)
            require("its labels", info["labels"], brood.params["labels"])
            require("ephemeral", info["ephemeral"], brood.ephemeral)
            require(
                "its name", info.get("name"), *brood.params.get("names", [brood.params.get("name")])
            )
            if brood.origin or brood.method == "sandbox.create":
                require("its origin", info.get("origin"), brood.origin)
        return boxes
