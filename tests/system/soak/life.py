"""What a user does next, and what becomes of a step that goes wrong."""

import traceback

from . import inquiry, web
from . import operations as ops
from .door import Refused
from .model import Wrong
from .user import Interrupted

BOXES_MAX = 3

# Weights. A snapshot or a restore costs as much as 30 commands, and the daemon's own answers next
# to nothing. Most sandboxes get only those.
CHEAP = {
    web.set_policy: 4,
    web.set_grant: 2,
    web.set_secret: 1,
    ops.create_again: 2,
    ops.describe: 3,
    ops.take_stock: 1,
    ops.trespass: 1,
    ops.read_events: 2,
}
ANY_TIME = CHEAP | {
    ops.pause: 5,
    ops.resume: 2,
    ops.suspend: 1.5,
    ops.snapshot: 1.5,
    ops.fork: 1.5,
    ops.rollback: 1.5,
    ops.delete_snapshot: 0.3,
    ops.import_image: 1,
}
AWAKE = ANY_TIME | {
    ops.run: 5,
    ops.change_file: 14,
    ops.read_file: 8,
    ops.tally: 6,
    ops.job: 6,
    web.fetch: 4,
    web.use_secret: 2,
}
HELD = ANY_TIME | {ops.resume: 20}
FAILED = {ops.rollback: 1, ops.destroy: 1}


def choose(user, box):
    failed = box.state.status == "failed"
    if box.life <= 0 or (failed and box.brief):
        return ops.destroy
    box.life -= 1
    menu = FAILED if failed else CHEAP if box.brief else HELD if box.state.held else AWAKE
    return user.chance.choices(list(menu), menu.values())[0]


def live(user, may_create):
    """Does one thing. Returns whether that was its last."""
    user.take(None)
    if may_create and user.chance.random() * BOXES_MAX >= len(user.boxes) * 1.4:
        user.counts["create"] += 1
        ops.create(user)
    elif user.boxes:
        user.take(box := user.chance.choice(list(user.boxes.values())))
        operation = choose(user, box)
        user.counts[operation.__name__] += 1
        operation(user, box)
    else:
        while user.snapshots:
            ops.delete_snapshot(user, None)
        inquiry.take_stock(user)
        return True


def step(user, action, report):
    """Returns what the action does, unless it is interrupted or goes wrong."""
    try:
        user.whimsical = False
        if user.confused:
            inquiry.start_over(user)
        inquiry.catch_up(user)
        user.whimsical = True
        return action(user)
    except Interrupted:
        user.counts["interrupted"] += 1
    except Exception as error:
        user.confused = True
        what = error if isinstance(error, Wrong | Refused) else traceback.format_exc()
        model = user.in_hand and f"sandbox {user.in_hand.id} should be {user.in_hand.states}"
        report(f"{user.name} of {user.tenant}: {what}", *user.history, model)
