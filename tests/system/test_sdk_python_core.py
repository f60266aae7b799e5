"""The Python SDK without a sandbox: the shared vectors, hostile archives, and its packages."""

import io
import json
import os
import pickle
import socket
import subprocess
import sys
import tarfile
import zipfile

import msgpack
import pytest

from harness.env import PATIENCE, SOURCE
from harness.sdk import PACKAGES, hutch

Session = hutch._protocol.Session
Feed, Inbox = hutch._streams.Feed, hutch._streams.Inbox

VECTORS = json.loads(
    (SOURCE / "proto-spec/vectors.json").read_text(),
    object_hook=lambda value: bytes.fromhex(value["$bin"]) if "$bin" in value else value,
)


def vectors(group, wanted=lambda _: True):
    chosen = [vector for vector in VECTORS[group] if wanted(vector)]
    return pytest.mark.parametrize("vector", chosen, ids=lambda vector: vector["name"])


def canonical(vector):
    return bytes.fromhex(vector.get("canonical", vector["hex"]))


def trickle(session, data):
    for byte in data:
        session.receive(bytes([byte]))


class Answering:
    """Stands in for the client under the typed calls, with a session whose ids are given."""

    def __init__(self, number, reply=b""):
        self.session, self.reply = Session(number - 1), reply

    def call(self, method, params, **_streams):
        self.request = self.session.request(method, params)
        trickle(self.session, self.reply)
        if self.request.result is None:
            raise self.request.error or EOFError
        return self.request.result


def typed_call(client, method, **params):
    function = getattr(hutch._sync.api.Api(client), method.replace(".", "_"))
    required = function.__annotations__.keys() - (function.__kwdefaults__ or {}).keys() - {"return"}
    return function(**dict.fromkeys(required, "x") | params)


@vectors("valid")
def test_every_frame_is_read(vector):
    records = hutch._protocol.Records()
    data = bytes.fromhex(vector["hex"])
    assert [frame for byte in data for frame in records.split(bytes([byte]))] == [vector["frame"]]


@vectors("valid", lambda vector: vector["frame"][0] == 0)
def test_requests_are_written_canonically(vector):
    _, number, method, (params,) = msgpack.unpackb(canonical(vector))
    client = Answering(number)
    with pytest.raises(EOFError):
        typed_call(client, method, **dict(reversed(params.items())))
    assert client.session.outbox == canonical(vector)


@vectors("valid", lambda vector: vector["frame"][0] == 1)
def test_responses_become_typed_values(vector):
    _, number, error, _ = vector["frame"]
    client = Answering(number, bytes.fromhex(vector["hex"]))
    try:
        result = typed_call(client, vector["reply_to"])
    except hutch.Error as raised:
        assert type(raised).code == error["code"]
        assert (raised.message, raised.retryable) == (error["message"], error["retryable"])
        return
    frame = [1, number, None, {} if result is None else result]
    assert msgpack.packb(frame, default=hutch._values.packable) == canonical(vector)


def test_notifications():
    frames = {v["frame"][1]: canonical(v) for v in VECTORS["valid"] if v["frame"][0] == 2}

    session = Session(4)
    request = session.request("ping", {})
    session.outbox.clear()
    session.cancel(request)
    assert session.outbox == frames.pop("rpc.cancel")

    session, inbox = Session(), Inbox({"stream": 0})
    session.request("file.read", {}, inbox=inbox)
    trickle(session, frames.pop("stream.data"))
    piece = session.take(inbox)
    assert (piece.gap, piece.data) == (1 << 32, b"\0out\n")
    session.outbox.clear()
    inbox.put(piece.source, 0, bytes(65536 - 5))
    session.take(inbox)
    assert session.outbox == frames["stream.credit"]

    session, feed = Session(), Feed()
    feed.put(bytes(1 << 20))
    session.request("file.write", {}, ("stream", feed))
    trickle(session, frames.pop("stream.credit"))
    assert feed.position == 262144 + 65536

    session, feed = Session(0xFFFFFFFE), Feed()
    feed.closed = True
    session.request("file.write", {}, ("stream", feed))
    assert session.outbox.endswith(frames.pop("stream.end"))

    trickle(session, frames.pop("rpc.error"))
    assert type(session.complaint) is hutch.InvalidFrame
    assert not frames


@vectors("invalid")
def test_the_daemons_refusals_become_typed_errors(shared_daemon, vector):
    session = Session()
    request = hutch._protocol.Request(vector.get("id"), None, [])
    session._requests[request.id] = request
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(PATIENCE)
        peer.connect(str(shared_daemon.socket))
        peer.sendall(bytes.fromhex(vector["hex"]))
        while not (request.done or session.complaint):
            data = peer.recv(65536)
            assert data
            session.receive(data)
    error = request.error if vector["as"] == "reply" else session.complaint
    assert type(error).code == vector["code"]


@pytest.mark.parametrize("junk", [b"\xc1", b"HTTP/1.1 400", b"\xdd\x10\0\0\0", b"\x91\x01"])
def test_what_is_not_a_daemon_fails_every_call(junk):
    session = Session()
    request = session.request("ping", {})
    session.receive(junk)
    assert type(request.error) is type(session.request("ping", {}).error) is hutch.Protocol


def test_what_a_later_daemon_adds_is_tolerated():
    wire = {"event": "melted", "path": b"\xff", "folder": False, "novel": 1}
    change = hutch.types.FileChange.from_wire(wire)
    assert (change.event, f"{change.event}", change.path) == ("melted", "melted", "\udcff")

    session = Session()
    request = session.request("ping", {})
    error = {"code": "novel", "message": "a\x1b[2J", "retryable": True, "hint": 1}
    session.receive(msgpack.packb([2, "novel", [{}]]) + msgpack.packb([1, 1, error, None]))
    copy = pickle.loads(pickle.dumps(request.error))
    assert (type(copy), copy.code, copy.retryable) == (hutch.Error, "novel", True)
    assert str(copy) == r"a\x1b[2J"


def test_every_method_and_error_of_the_daemon_is_there(shared_daemon):
    with hutch.Client(shared_daemon.socket) as client:
        schema = json.loads(client.api.daemon_schema().json)
    methods = {name.replace(".", "_") for name, m in schema["methods"].items() if m["result"]}
    assert {name for name in dir(client.api) if name[0] != "_"} == methods
    assert {getattr(hutch, name).code for name in hutch.errors.__all__} == set(schema["errors"])


@pytest.mark.parametrize("address", ["fd:", "fd:x", "fd:-1", "fd:9999", "fd:" + "9" * 30])
def test_a_descriptor_that_is_not_open(address):
    with pytest.raises(hutch.InvalidArgument, match="open socket"):
        hutch.Client(address)


def entry(name, kind=tarfile.REGTYPE, link="", **attributes):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, link
    for key, value in attributes.items():
        setattr(info, key, value)
    return info.tobuf(tarfile.PAX_FORMAT)


OUT = entry("out", tarfile.SYMTYPE, "../outside")
SPARSE = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(1 << 24)}
HOSTILE = {
    "dots": (entry("a/../../outside/new"), hutch.Corrupt),
    "through a link": (OUT + entry("out/new"), OSError),
    "a folder over a link": (OUT + entry("out", tarfile.DIRTYPE), OSError),
    "a hard link with dots": (entry("l", tarfile.LNKTYPE, "../outside/file"), hutch.Corrupt),
    "a hard link through a link": (OUT + entry("l", tarfile.LNKTYPE, "out/file"), OSError),
    "a link for the top": (entry(".", tarfile.SYMTYPE, "outside"), hutch.Corrupt),
    "huge headers": (entry("a", pax_headers={"comment": "x" * (3 << 20)}), hutch.Corrupt),
    "a hole": (entry("a", pax_headers=SPARSE), hutch.Corrupt),
    "cut short": (entry("a", size=1 << 20), hutch.Corrupt),
    "onto a link": (entry("l", tarfile.SYMTYPE, "../outside/file") + entry("l"), None),
    "a device": (entry("null", tarfile.CHRTYPE, devmajor=1, devminor=3), None),
    "absolute": (None, None),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_an_archive_changes_nothing_outside(tmp_path, name):
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    inside.mkdir()
    outside.mkdir()
    (outside / "file").write_text("mine")
    data, error = HOSTILE[name]
    archive = io.BytesIO((data or entry(str(outside / "file"))) + bytes(1024))
    if error:
        with pytest.raises(error):
            hutch._archive.unpack(archive, inside)
    else:
        hutch._archive.unpack(archive, inside)
    assert [(p.read_text(), p.stat().st_nlink) for p in outside.iterdir()] == [("mine", 1)]
    assert not [p for p in inside.iterdir() if p.is_char_device() or p.name.startswith(".hutch")]


def test_the_sdist_makes_the_same_wheel_as_the_checkout(tmp_path):
    def build(project, kind, folder):
        backend = project / "backend/hutch_backend.py"
        subprocess.run([sys.executable, "-B", backend, kind, tmp_path / folder], check=True)
        (made,) = (tmp_path / folder).iterdir()
        return made

    wheel = build(SOURCE / "src/clients/python", "wheel", "direct")
    subprocess.run(
        ["tar", "-xf", build(SOURCE / "src/clients/python", "sdist", "sdist"), "-C", tmp_path],
        check=True,
    )
    again = build(tmp_path / f"hutch-{hutch.__version__}", "wheel", "indirect")
    assert again.read_bytes() == wheel.read_bytes()

    tested = {os.path.relpath(p, PACKAGES): p.read_bytes() for p in PACKAGES.glob("**/*.py")}
    with zipfile.ZipFile(wheel) as members:
        assert {name: members.read(name) for name in tested} == tested
        assert "hutch/py.typed" in members.namelist()
