"""Whatever an agent says, the worst that comes of it is that its own sandbox fails."""

import random
import struct
from contextlib import closing

import msgpack
import pytest

from harness.env import wait_until
from harness.rpc import WINDOW
from harness.stand_in import HEADER, PAYLOAD_MAX, StandIn

MIB = 1 << 20
FLOOD = 24 * MIB
GROWTH_MAX_KIB = 12 * 1024
FILE = {"type": "file", "size": 7, "mode": 0, "uid": 0, "gid": 0, "modified_ms": 0}
OUTCOME = {
    "process": "p",
    "ending": "exited",
    "exit_code": 0,
    "duration_us": 0,
    "stdout": b"",
    "stderr": b"",
    "stdout_dropped": 0,
    "stderr_dropped": 0,
}


class Scene:
    """One client with two sandboxes: a stand-in's, and a neighbour in the middle of a command."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.client = daemon.connect()
        self.box, self.neighbour = self.client.create(), self.client.create()
        self.echo = self.neighbour.send(
            "process.run", argv=["cat"], stdin_stream=1, stdout_stream=2
        )
        self.agent = StandIn(daemon, self.box)
        self.memory_kib = daemon.memory_kib()

    def close(self):
        self.agent.close()

    def begin_command(self):
        """Returns the client's id for the call, and the agent's id and parameters."""
        request = self.box.send("process.run", argv=["true"], stdin_stream=3, stdout_stream=4)
        return request, *self.agent.expect("process.run")

    def check_still_served(self):
        """Makes a call through a new client. Its reply comes after all that the agent has said."""
        box = self.box.through(self.daemon.connect())
        request = box.send("file.stat", path="/")
        self.agent.say(1, self.agent.expect("file.stat")[0], None, FILE)
        assert box.client.wait(request) == FILE

    def check_memory(self):
        assert self.daemon.memory_kib() - self.memory_kib < GROWTH_MAX_KIB

    def check_failed(self, cause):
        wait_until(lambda: self.box.state() == "failed", "the sandbox to fail")
        assert cause in self.box.call("sandbox.get")["failure"]["message"]

    def check_the_rest_goes_on(self):
        self.client.upload(1, b"untouched", self.echo)
        assert self.client.wait(self.echo)["exit_code"] == 0
        assert self.client.received[2] == b"untouched"
        assert self.client.errors == []
        other = self.daemon.connect()
        self.box.through(other).destroy()
        assert [(s["id"], s["state"]) for s in other.sandboxes()] == [
            (self.neighbour.id, "running")
        ]


@pytest.fixture
def unwelcomed(daemon):
    with closing(Scene(daemon)) as scene:
        yield scene


@pytest.fixture
def scene(unwelcomed):
    unwelcomed.agent.welcome()
    return unwelcomed


def data(stream, content, offset=0):
    return msgpack.packb(
        [2, "stream.data", [{"stream": stream, "offset": offset, "data": content}]]
    )


# What the agent does during a command, and the cause that its sandbox then fails with.
FAULTS = {
    "garbage": (lambda a, *_: a.write(random.Random(1).randbytes(MIB)), "not a packet"),
    "oversized packet": (
        lambda a, *_: a.write(HEADER.pack(a.received, PAYLOAD_MAX + 1, b"data")),
        "not a packet",
    ),
    "acknowledges too much": (lambda a, *_: a.write(a.packet(received=1 << 62)), "acknowledged"),
    "acknowledges backwards": (lambda a, *_: a.write(a.packet(received=0)), "acknowledged"),
    "not MessagePack": (lambda a, *_: a.send(b"\xc1"), "not MessagePack"),
    "not a frame": (lambda a, *_: a.say("hello"), "not a MessagePack-RPC frame"),
    "oversized frame": (lambda a, *_: a.send(b"\xc6\xff\xff\xff\xff"), "a frame is over"),
    "huge count": (lambda a, *_: a.send(b"\xdd\x00\x10\x00\x00"), "a frame holds over"),
    "nested frame": (lambda a, *_: a.send(b"\x91" * 10000), "nested"),
    "request for a neighbour": (
        lambda a, call, params, neighbour: a.say(0, 1, "sandbox.destroy", [{"sandbox": neighbour}]),
        "a request came",
    ),
    "unsolicited reply": (lambda a, call, *_: a.say(1, call + 999, None, {}), "answers no request"),
    "ill-typed reply": (
        lambda a, call, *_: a.say(1, call, None, OUTCOME | {"exit_code": "none"}),
        "a bad reply to process.run",
    ),
    "ill-typed error": (lambda a, call, *_: a.say(1, call, 5, None), "a bad reply to process.run"),
    "ill-typed notification": (lambda a, *_: a.notify("stream.data", stream="x"), "stream.data"),
    "data beyond credit": (
        lambda a, call, params, _: a.send(data(params["stdout_stream"], bytes(WINDOW + 1))),
        "beyond its credit",
    ),
    "data against its stream": (
        lambda a, call, params, _: a.send(data(params["stdin_stream"], b"x")),
        "against its direction",
    ),
    "data going backwards": (
        lambda a, call, params, _: a.send(data(params["stdout_stream"], b"x") * 2),
        "offset 0 after 1",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_that_sandbox_alone(scene, fault):
    commit, cause = FAULTS[fault]
    request, call, params = scene.begin_command()
    commit(scene.agent, call, params, scene.neighbour.id)
    assert scene.client.wait_error(request).code == "sandbox_failed"
    scene.check_failed(cause)
    scene.check_memory()
    scene.check_the_rest_goes_on()


@pytest.mark.parametrize(
    ("lie", "cause"),
    [({"version": 2}, "version 2"), ({"received": 1 << 62}, "acknowledged")],
    ids=["version", "received"],
)
def test_a_false_welcome_fails_that_sandbox_alone(unwelcomed, lie, cause):
    unwelcomed.agent.welcome(**lie)
    unwelcomed.check_failed(cause)
    unwelcomed.check_the_rest_goes_on()


def test_an_agents_last_word_is_only_text_in_the_log(scene):
    words = "bye\nlevel=error forged \x1b[2J"
    scene.agent.notify("rpc.error", code="internal", message=words, retryable=False)
    scene.check_failed("bye")
    wait_until(lambda: "forged" in scene.daemon.log(), "the line")
    log = scene.daemon.log()
    assert "\nlevel=error forged" not in log
    assert "\x1b" not in log
    scene.check_the_rest_goes_on()


def test_floods_that_mean_nothing_cost_nothing(new_daemon):
    daemon = new_daemon().start(wrapper=["env", "ASAN_OPTIONS=quarantine_size_mb=1"])
    with closing(Scene(daemon)) as scene:
        agent = scene.agent
        agent.write(bytes(FLOOD))
        scene.check_memory()
        agent.welcome()
        agent.write(agent.packet() * 100_000)
        agent.send(msgpack.packb([2, "unheard.of", []]) * 50_000)
        agent.send(msgpack.packb([2, "unheard.of", [bytes(4096)]]) * (FLOOD // 4096))
        agent.send(data(12345, bytes(4096)) * (FLOOD // 4096))
        scene.check_still_served()
        scene.check_memory()
        scene.check_the_rest_goes_on()


def test_the_ids_of_another_sandboxs_calls_and_streams_mean_nothing(scene):
    for number in range(16):  # the neighbour's are among these, on its link and at the client
        scene.agent.send(data(number, b"forged"))
        scene.agent.notify("stream.end", stream=number)
        scene.agent.notify("stream.credit", stream=number, bytes=1)
        scene.agent.notify("rpc.cancel", id=number)
    scene.agent.notify("sandbox.destroy", sandbox=scene.neighbour.id)
    scene.check_still_served()

    request, call, _ = scene.begin_command()
    scene.agent.say(1, call, None, OUTCOME | {"sandbox": scene.neighbour.id})
    assert scene.client.wait(request) == OUTCOME
    scene.check_the_rest_goes_on()


@pytest.mark.parametrize("stride", [1, 2], ids=["contiguous", "with gaps"])
def test_tiny_pieces_do_not_swell_on_their_way_to_a_slow_client(scene, stride):
    """As frames, a window of these is 11 MiB, and six would cost the client its connection."""
    client = scene.client
    request, call, params = scene.begin_command()
    content = random.Random(2).randbytes(WINDOW)
    head = b"\x93\x02\xabstream.data\x91\x83\xa6stream" + msgpack.packb(params["stdout_stream"])
    rest = struct.Struct(">8sI7sB")
    scene.agent.send(
        b"".join(
            head + rest.pack(b"\xa6offset\xce", index * stride, b"\xa4data\xc4\x01", byte)
            for index, byte in enumerate(content)
        )
    )
    scene.agent.say(1, call, None, OUTCOME)
    scene.check_still_served()

    pieces = []
    while (frame := client.next_frame())[0] == 2:
        pieces.append(frame[2][0])
    assert frame == [1, request, None, OUTCOME]
    assert len(pieces) < WINDOW / 4
    for piece in pieces:
        start = piece["offset"] // stride
        assert piece["data"] == content[start : start + len(piece["data"])]
        assert stride == 1 or len(piece["data"]) == 1
    assert stride > 1 or b"".join(piece["data"] for piece in pieces) == content
    scene.check_the_rest_goes_on()


def test_an_agent_cannot_speak_for_the_daemon(scene):
    reserved = ("destroyed", "suspended", "draining", "quota_exceeded", "no_capacity")
    for said, heard in [("busy", "busy"), *((code, "internal") for code in reserved)]:
        request = scene.box.send("file.stat", path="/")
        error = {"code": said, "message": "no", "retryable": False}
        scene.agent.say(1, scene.agent.expect("file.stat")[0], error, None)
        assert scene.client.wait_error(request).code == heard
    scene.check_the_rest_goes_on()


def test_an_agent_that_reads_nothing_makes_its_callers_busy(scene):
    requests = [scene.box.send("file.write", path="/f", data=bytes(3 * MIB)) for _ in range(12)]
    assert scene.client.wait_error(requests.pop()).code == "busy"
    scene.client.notify("rpc.cancel", id=requests[0])
    assert scene.client.wait_error(requests.pop(0)).code == "cancelled"
    scene.check_the_rest_goes_on()
    assert {scene.client.wait_error(request).code for request in requests} == {"destroyed"}


def test_silence_fails_that_sandbox_alone(new_daemon):
    with closing(Scene(new_daemon().start({"sandbox.heartbeat": "1s"}))) as scene:
        scene.agent.welcome()
        # Empty packets are not an answer.
        wait_until(
            lambda: scene.agent.write(scene.agent.packet()) or scene.box.state() == "failed",
            "the heartbeat",
        )
        scene.check_failed("has not answered")
        scene.check_the_rest_goes_on()
