"""What a user may do, and what must come of it."""

from harness import images
from harness.env import PATIENCE

from . import guest, inquiry, web
from .door import Refused
from .model import GONE, Brood, Guest, Span, State, require
from .user import Interrupted

SNAPSHOTS_MAX = 2
ROOT = images.tar(images.entry("file", b"contents"))

# Making and ending.


def offspring(user, state):
    """The parameters that a create and a fork share, and the state that they give."""
    params = {"labels": {"user": user.name, "brood": user.new_name("brood")}}
    if user.chance.random() < 0.5:
        state = state.but(
            allow=user.chance.choice(web.POLICIES), granted=user.chance.random() < 0.5
        )
        params |= {"allow": state.allow, "secrets": [f"{user.name}:KEY"] * state.granted}
    if user.chance.random() < 0.15:
        params["ephemeral"] = True
    return params, state


def create(user):
    chance = user.chance
    params, state = offspring(user, State())
    origin = None
    if user.snapshots and chance.random() < user.long_lives / 2:
        name = params["snapshot"] = chance.choice(sorted(user.snapshots))
        origin, content = user.snapshots[name]
        state = state.but(guest=content)
    for key in ("name", "idempotency_key"):
        if chance.random() < 0.4:
            params[key] = user.new_name(key)
    if chance.random() < 0.8:  # Emulated, to warm a machine costs as much as to restore it.
        params["no_pool"] = True
    brood = Brood("sandbox.create", params, state, "ephemeral" in params, origin, user.history)
    (box,) = user.bear(brood)
    user.take(box)
    if origin:
        guest.survey(user, box)
    elif box.info["source"] == "pool":
        run(user, box)
    else:
        guest.greet(user, box)


def create_again(user, box):
    params = box.brood.params
    if params.get("snapshot") not in (None, *user.snapshots):
        return
    if "idempotency_key" in params:
        other = user.refusal("sandbox.create", **params, ttl_ms=1)
        require("its key, with other parameters", other, "conflict")
        try:
            require("its key's sandbox", user.call("sandbox.create", **params)["id"], box.id)
        except Refused as error:
            if error.code != "sandbox_failed" or not user.killer.hit_machine(box):
                raise
    elif name := box.info.get("name"):
        require("its name, again", user.refusal("sandbox.create", name=name), "already_exists")


def fork(user, box):
    params, state = offspring(user, box.state.resumed())
    params |= {"sandbox": box.id, "count": user.chance.randint(1, 3)}
    if user.chance.random() < 0.5:
        params["names"] = [user.new_name("child") for _ in range(params["count"])]
    ephemeral = box.brood.ephemeral or "ephemeral" in params
    brood = Brood("sandbox.fork", params, state, ephemeral, None, box.history)
    for child in user.bear(brood, box):
        user.take(child)
        guest.survey(user, child)


def destroy(user, box):
    state = box.state
    if state.shown == "running" and state.guest != Guest():
        guest.survey(user, box)
    user.act(box, "sandbox.destroy", lambda state: state.but(status=GONE, held=False))
    del user.boxes[box.id]
    require("after a destroy", user.refusal("sandbox.get", sandbox=box.id), "sandbox_not_found")


# In the guest.


def run(user, box):
    word, status = user.new_name("word"), user.chance.randrange(100)
    argv = ["sh", "-c", guest.ECHO, str(status)]
    end = user.enter(box, "process.run", argv=argv, stdin=f"{word}\n".encode())
    expected = f"{box.id} {word} {'key' * box.state.granted}\n".encode()
    require("a command", (end["stdout"], end["exit_code"]), (expected, status))


def some_file(user, box):
    """A path, and its digest if it exists."""
    files = sorted(user.trusted(box.state.guest.files))
    if files and user.chance.random() < 0.6:
        return user.chance.choice(files)
    return f"{user.chance.choice(guest.FOLDERS)}/{user.new_name('f')}", None


def change_file(user, box):
    path, old = some_file(user, box)
    data = user.chance.randbytes(user.chance.choice([0, 100, 5000, 100_000]))
    removes = old and user.chance.random() < 0.3
    method, params = ("file.remove", {}) if removes else ("file.write", {"data": data})
    new = None if removes else guest.digest(data)
    try:
        user.enter(box, method, path=path, **params)
    except Interrupted:
        box.torn[path] = (old, new)
        user.forsaken.add(path)
        raise
    box.become(lambda state: state.with_file(path, new))


def read_file(user, box):
    path, digest = some_file(user, box)
    if not digest:
        return change_file(user, box)
    require(path, guest.digest(user.enter(box, "file.read", path=path)["data"]), digest)


def tally(user, box):
    if box.state.guest.tally is None:
        params = {"argv": ["sh", "-c", guest.TALLY], "process": "tally", "service": True}
        user.enter(box, "process.start", lambda state: state.inside(tally=0), **params)
    guest.add(user, box, user.chance.randint(1, 1000))


def job(user, box):
    jobs = box.state.guest.jobs
    if user.chance.random() * (len(jobs) + 1) < 1:
        name = user.new_name("job")
        params = {"argv": ["sh", "-c", guest.JOB, name], "process": name, "keep_stdin": True}
        user.enter(box, "process.start", lambda state: state.inside(jobs=jobs | {name}), **params)
        return
    name = user.chance.choice(sorted(jobs))
    user.enter(box, "process.close_stdin", lambda s: s.inside(jobs=jobs - {name}), process=name)
    end = user.enter(box, "process.attach", process=name)
    expected = (f"{name} begins\n".encode(), f"{name} ends\n".encode(), 7)
    require(name, (end["stdout"], end["stderr"], end["exit_code"]), expected)


# Sleep and snapshots.


def fall_asleep(user, box, method, status):
    hold = user.chance.random() < 0.2
    after = box.state.but(
        status="suspended" if box.state.status == "suspended" else status,
        held=box.state.held or hold,
    )
    info = user.act(box, method, lambda _: after, hold=hold)
    if info["state"] == "failed" and user.killer.hit_machine(box):
        box.unsure = True
        return
    require("its state", (info["state"], info.get("held", False)), (after.status, after.held))
    if after.held:
        code = user.refusal("process.list", sandbox=box.id)
        if code != "sandbox_failed" or not user.killer.hit_machine(box):
            require("while held", code, "invalid_state")


def pause(user, box):
    fall_asleep(user, box, "sandbox.pause", "paused")


def suspend(user, box):
    fall_asleep(user, box, "sandbox.suspend", "suspended")


def resume(user, box):
    if box.state.shown != "running":
        user.act(box, "sandbox.resume", State.resumed)
    guest.survey(user, box)


def snapshot(user, box):
    if len(user.snapshots) >= SNAPSHOTS_MAX:
        delete_snapshot(user, box)
    name = user.new_name("snapshot")
    after = box.state.inside(past=(*box.state.guest.past, name))
    user.unsure_snapshots[name] = after.guest
    try:
        info = user.act(
            box, "snapshot.create", lambda _: after, name=name, labels={"user": user.name}
        )
    except Interrupted as interruption:
        if interruption.__cause__:  # It was refused, so there must be none.
            del user.unsure_snapshots[name]
        raise
    user.snapshots[name] = (info["id"], user.unsure_snapshots.pop(name))
    require("the snapshot's sandbox", info["sandbox"], box.id)


def delete_snapshot(user, box):
    if user.snapshots:
        name = user.chance.choice(sorted(user.snapshots))
        user.unsure_snapshots[name] = user.snapshots.pop(name)[1]
        user.killer.tempt("daemon", within_s=0.05)
        user.call("snapshot.delete", snapshot=name)
        del user.unsure_snapshots[name]


def rollback(user, box):
    if not user.snapshots:
        return destroy(user, box) if box.state.status == "failed" else snapshot(user, box)
    name = user.chance.choice(sorted(user.snapshots))
    after = box.state.resumed().but(guest=user.snapshots[name][1])
    user.act(box, "sandbox.rollback", lambda _: after, snapshot=name)
    guest.survey(user, box)


# The daemon's own answers.


def describe(user, box):
    user.whimsical = False
    inquiry.look(user, box)


def take_stock(user, box):
    inquiry.take_stock(user)


def trespass(user, box):
    """Another tenant's things do not exist. If they did, their owner would miss them."""
    stranger = user.chance.choice(user.strangers)
    for id in list(stranger.boxes):
        method = user.chance.choice(["sandbox.get", "sandbox.destroy", "process.list"])
        require(f"a stranger's {method}", user.refusal(method, sandbox=id), "sandbox_not_found")
    for id, _ in list(stranger.snapshots.values()):
        method = user.chance.choice(["snapshot.delete", "sandbox.create"])
        require(f"a stranger's {method}", user.refusal(method, snapshot=id), "snapshot_not_found")


def read_events(user, box):
    """What a reader has seen stays, and only a crash loses what it has not."""
    if last := user.last_event:
        again = user.call("event.read", after=last["seq"] - 1, limit=1)["events"]
        require("an event, read again", again, [last])
    crashed = user.killer.hit_daemon(box.brood.span.begin)
    params = {"kinds": ["sandbox"], "limit": 1000, "wait_ms": 0 if crashed else int(PATIENCE * 500)}
    events = user.call("event.read", sandbox=box.id, **params)["events"]
    if not crashed:
        require("its first event", [e["kind"] for e in events[:1]], ["sandbox.created"])
    numbers = [int(e["details"]["number"]) for e in events if e["kind"] == "sandbox.usage"]
    require("its usage records", numbers, list(range(1, len(numbers) + 1)))
    user.last_event = events[-1] if events else last


def import_image(user, box):
    user.images.add(name := user.new_name("image"))
    span = Span()
    user.killer.tempt("unpacker", "daemon", within_s=0.01)
    pieces = iter([ROOT, None])
    try:
        made = user.call("image.import", talk=lambda _: next(pieces), name=name)
    except Refused as error:
        if error.code != "internal" or not user.killer.during(span, "unpacker"):
            raise
        require("an import that failed", user.find("image.get", image=name), None)
    else:
        require("an image", user.call("image.get", image=name)["id"], made["id"])
        user.call("image.delete", image=name)
    user.images.remove(name)
