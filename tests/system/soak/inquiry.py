"""Looks at what became of calls that were cut off, and allows only what could have."""

from harness.env import wait_until

from . import guest
from .model import GONE, STIRRED, State, require


def catch_up(user):
    """Afterwards each sandbox has one state."""
    for box in [box for box in user.boxes.values() if box.unsure]:
        user.take(box)
        await_rest(user, box)
    for name, content in list(user.unsure_snapshots.items()):
        if info := user.find("snapshot.get", snapshot=name):
            user.snapshots[name] = (info["id"], content)
        del user.unsure_snapshots[name]
    while user.broods:
        count(user, user.broods[0])
    for box in [box for box in user.boxes.values() if box.unsure]:
        user.take(box)
        look(user, box)
    if user.lost_touch:
        user.take(None)
        take_stock(user)
        user.lost_touch = False


def is_orphan(user, box):
    return box.brood.ephemeral and box.brood.span.begin < user.connected


def await_rest(user, box):
    def at_rest():
        info = user.find("sandbox.get", sandbox=box.id)
        if not info:
            return {"state": GONE}
        busy = is_orphan(user, box) or "operation" in info or info["state"] == "destroying"
        return not busy and info

    info = wait_until(at_rest, "the sandbox to come to rest")
    box.start.close()
    return info


def count(user, brood):
    """A create or a fork has made all of its sandboxes, or none."""

    def at_rest():
        infos = user.call("sandbox.list", labels=brood.params["labels"])["sandboxes"]
        busy = any(i["state"] in ("creating", "destroying") or i["ephemeral"] for i in infos)
        return not busy and [infos]

    user.in_hand, user.history = None, brood.history
    (infos,) = wait_until(at_rest, "a create to end one way or the other")
    user.broods.remove(brood)
    for box in user.adopt(brood, infos):
        box.unsure = True
    require("how many were made", len(infos), *brood.counts)


def look(user, box):
    info = await_rest(user, box)
    user.note(f"  is {info}")
    crashed = user.killer.hit_daemon(box.start.begin)
    kills = user.killer.hit_machine(box)
    if is_orphan(user, box):
        box.become(lambda state: state.but(status=GONE, held=False))
    if kills and crashed and ("recovery" in info or info["state"] == "suspended"):
        user.counts["salvage"] += not box.lost
        box.lost = True
    if box.lost:
        return salvage(user, box, info)
    if info["state"] == "failed" and not all(kill.unseen for kill in kills):
        box.become(lambda state: state if state.status == "suspended" else state.failed())
    if crashed:
        box.may_become(lambda s: s.but(status="paused") if s.status == STIRRED else s)

    box.see("its state", info["state"], lambda state: state.shown)
    if info["state"] == GONE:
        del user.boxes[box.id]
        return
    box.see("held", info.get("held", False), lambda state: state.held)
    for key in (*box.FIXED, "recovery"):
        require(key, info.get(key), box.info.get(key))
    allow = user.call("policy.get", sandbox=box.id)["allow"]
    box.see("its rules", tuple(allow), lambda state: state.allow)
    grants = user.call("grant.get", sandbox=box.id)["grants"]
    box.see("its grant", bool(grants), lambda state: state.granted)
    if info["state"] == "failed":
        box.states, box.torn = {box.states.pop()}, {}  # They differ only in what it has lost.
    else:
        look_inside(user, box, info)
    if len(box.states) > 1:  # Running, and perhaps only stirred.
        box.become(lambda state: state.but(status=STIRRED))
    box.unsure = False


def look_inside(user, box, info):
    def extant(state):
        return state.inside(past=tuple(name for name in state.guest.past if name in user.snapshots))

    box.become(extant)
    box.see("its past", ancestry(user, info), lambda state: state.guest.past)
    if len({state.guest for state in box.states}) > 1 or box.torn or box.strays:
        if info.get("held"):
            user.act(box, "sandbox.resume", State.resumed)
        guest.survey(user, box)


def ancestry(user, info):
    """The snapshots that the daemon takes for itself have no names."""
    if "parent" not in info:
        return ()
    parent = user.call("snapshot.get", snapshot=info["parent"])
    return ancestry(user, parent) + ((parent["name"],) if "name" in parent else ())


def salvage(user, box, info):
    """It must come back, with whatever its disk had, unless a kill has got it once more."""
    if info["state"] == "failed":
        require("a failure", bool(user.killer.hit_machine(box)), True)
    elif info["state"] != GONE:
        box.become(lambda state: state.but(status=info["state"]))
        user.act(box, "sandbox.resume", State.resumed)
        guest.greet(user, box)
    user.find("sandbox.destroy", sandbox=box.id)
    del user.boxes[box.id]


def secret_length(user):
    """A listing shows nothing of a value, so its length is hidden in the expiry."""
    secrets = user.call("secret.list")["secrets"]
    return next((s["expires_ms"] % 1000 for s in secrets if s["name"] == user.name), None)


def take_stock(user):
    """All that it knows of is listed, and nothing else."""
    mine = {"user": user.name}
    listed = user.listing("sandbox", "sandboxes", labels=mine)
    require("its sandboxes", sorted(info["id"] for info in listed), sorted(user.boxes))
    listed = {s["name"]: s["id"] for s in user.listing("snapshot", "snapshots", labels=mine)}
    require("its snapshots", listed, {name: id for name, (id, _) in user.snapshots.items()})
    length = secret_length(user)
    require("its secret", length, *user.secret)
    user.secret = {length}
    for name in list(user.images):
        user.find("image.delete", image=name)
        user.images.remove(name)


def start_over(user):
    """Gives up all that it has, so that one failure is reported once, and the run goes on."""
    user.take(None)
    user.boxes, user.broods, user.snapshots, user.unsure_snapshots = {}, [], {}, {}
    user.last_event, user.lost_touch = None, True
    mine = {"user": user.name}
    for info in user.listing("sandbox", "sandboxes", labels=mine):
        user.find("sandbox.destroy", sandbox=info["id"])
    for info in user.listing("snapshot", "snapshots", labels=mine):
        user.find("snapshot.delete", snapshot=info["id"])
    user.secret = {secret_length(user)}
    user.confused = False
