import json

from .notation import example, keys, pack, parts

WORDS = [
    *(f'"{word}"' for word in ("main", "sandbox", "snapshot", "name", "base64", "offset", "id")),
    *(f"<|>{letter}" for letter in "clreszknx"),
    *(f"<|>e{code}" for code in ("sandbox_not_found", "snapshot_not_found", "sandbox_failed")),
    *("\\u0000", "null", "1e99", *keys("sandbox", "outcome")),
]
SANDBOX, SNAPSHOT, FILE = example("sandbox"), example("snapshot"), example("file")


def line(method, **params):
    return "l" + json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def call(tool, /, **arguments):
    return line("tools/call", name=tool, arguments=arguments)


def script(*steps, lent=False):
    return bytes([lent]) + parts(*(b"r" + pack(s) if isinstance(s, dict) else s for s in steps))


def seeds():
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    yield "good old", script(line("initialize", protocolVersion="2025-06-18"), line("tools/list"))
    yield "good new", script(line("server/discover", _meta=meta), line("ping", _meta=meta))
    output = ("s\0" + "\xc3\xa9" * 50, "s\1\xff\0", example("outcome"))
    yield "good run", script(call("run", command="a", stdin="b", timeout_s=1), SANDBOX, *output)
    for flag in (False, True):
        contents = {"file": FILE, "data": "é".encode() * 40}
        yield f"good read {flag}", script(call("read", path="a", base64=flag), contents, lent=True)
    yield "good write", script(call("write", path="a", content="YQ==", base64=True), SANDBOX, FILE)
    saving = (
        call("snapshot", name="a"),
        call("rollback", snapshot="a"),
        SANDBOX,
        SNAPSHOT,
        SANDBOX,
    )
    yield "good saving", script(*saving, call("delete", snapshot="a"), {}, call("list"))
    forked = {"sandboxes": [SANDBOX], "snapshot": SNAPSHOT}
    yield (
        "good fork",
        script(call("fork", name="a"), forked, call("delete", sandbox="a"), "x", lent=True),
    )
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    yield "bad cancelled", script(call("run", command="a"), "l" + json.dumps(cancel), "ecancelled")
    yield "bad stranger", script(call("run", command="a", sandbox="b"), example("outcome"))
    yield "bad json", script('c{"id":1,"params":{"a":', "l")
