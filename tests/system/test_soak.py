"""The soak (see soak/), and proof that its checks can fail."""

import math
import os
from dataclasses import replace
from functools import partial

import pytest

from harness import env
from soak import guest, life, operations, web
from soak.door import Refused, SocketDoor
from soak.run import Plan, Soak

SEED = int(os.environ.get("HUTCH_TEST_SEED", "1"))
SANDBOXES = int(os.environ.get("HUTCH_SOAK_SANDBOXES", "5000"))
LONG_LIVES = float(os.environ.get("HUTCH_SOAK_LONG_LIVES", "0.04"))
KILLS = float(os.environ.get("HUTCH_SOAK_KILLS", "1"))
GAPS = {"daemon": 150, "both": 2000, "vmm": 100}
GAPS |= {"gate": 8, "nursery": 20, "resolver": 20, "unpacker": 2}

FULL = Plan(
    SANDBOXES,
    rounds=5 * max(1, SANDBOXES // 1000),
    long_lives=LONG_LIVES,
    gaps={kind: math.ceil(gap / KILLS) for kind, gap in GAPS.items()},
    slack_kib=4096,
    visits=0.003,
    rest=os.environ.get("HUTCH_SOAK_REST"),
)
# Its daemon is never warm, and ASan makes each first use of anything cost megabytes.
SHORT = Plan(
    15,
    rounds=5,
    long_lives=0.3,
    gaps={"daemon": 8, "vmm": 20, "gate": 2, "nursery": 4, "resolver": 4, "unpacker": 1},
    slack_kib=48 * 1024,
    visits=0.01,
)


@pytest.fixture
def new_soak(new_daemon, internet, new_gateway, monkeypatch):
    # Otherwise ASan holds on to what is freed.
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=1:thread_local_quarantine_size_kb=16")
    return lambda plan, **options: Soak(new_daemon(), internet, new_gateway, SEED, plan, **options)


def test_short_soak(new_soak):
    soak = new_soak(SHORT)
    soak.run()
    assert not soak.failures


@pytest.mark.thorough
def test_full_soak(new_soak, capsys):
    soak = new_soak(FULL)
    with capsys.disabled():
        soak.run()
    assert not soak.failures


class FaultyDoor(SocketDoor):
    fault = None

    def call(self, method, params, talk=None, whim=None):
        return (self.fault or {}).get(method, super().call)(method, params)


def test_the_checks_can_fail(new_soak, monkeypatch):
    soak = new_soak(replace(FULL, long_lives=0), door=FaultyDoor)
    user, audit = soak.users[0], soak.audit
    monkeypatch.setattr("soak.user.WHIM_ODDS", 0)

    def finds(complaint):
        assert complaint in soak.failures.pop()
        assert not soak.failures

    def plant(method, fault, *steps):
        life.step(user, operations.create, soak.report)
        (box,) = user.boxes.values()
        user.door.fault = {method: fault}
        for step in steps:
            life.step(user, partial(step, box=box), soak.report)
        user.door.fault = None

    def with_no_rules(method, params):
        return SocketDoor.call(user.door, method, params | {"allow": []})

    def allow_and_fetch(user, box):
        user.act(box, "policy.set", lambda state: state.but(allow=(web.HOST,)), allow=[web.HOST])
        web.reach(user, box, web.get, web.HOST, "/", (200, f"{web.HOST}\n"))

    def fail(method, params):
        raise Refused("sandbox_failed", "with no kill to explain it")

    plant("file.write", lambda *_: {}, operations.change_file, guest.survey)
    finds("its files")
    plant("policy.set", with_no_rules, allow_and_fetch)
    finds("bad address")
    plant("sandbox.pause", fail, operations.pause)
    finds("no kill")

    life.step(user, partial(life.live, may_create=False), soak.report)
    early = audit.read(0)
    hoarder = soak.daemon.connect()
    for _ in range(8):
        soak.daemon.connect().socket.sendall(b"\x94\x00\x01\xc6\x00\x30\x00\x00" + bytes(2 << 20))
    leaked = hoarder.create()
    with monkeypatch.context() as patch:
        patch.setattr(env, "PATIENCE", 0)
        audit.check_growth(early, 0)
        assert "memory grew" in soak.failures.pop()
        finds("descriptors grew")
        audit.check_leaks()
        finds(soak.daemon.machine_of(leaked).name)
    user.door.close()
