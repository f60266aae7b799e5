import gzip
import json
import struct

from .notation import as_bytes, example, keys, pack, parts

WORDS = [
    *("GET ", "HEAD ", "POST ", "PUT ", "DELETE ", " HTTP/1.0\r\n", " HTTP/1.1\r\n", "\r\n\r\n"),
    *("Transfer-Encoding: chunked\r\n", "Content-Length: 2\r\n", "Expect: 100-continue\r\n"),
    *("Connection: close\r\n", "Upgrade: websocket\r\n", "Authorization: Basic YTo=\r\n"),
    *("&signature=v1_", "&signature_expiration=1", "&username=a", "%00", "$I", "$T", "null"),
    *(f"<|>{letter}" for letter in "cqreszknx"),
    *(f"<|>e{code}" for code in ("not_found", "busy", "suspended", "sandbox_failed")),
    *keys("sandbox", "file", "process", "outcome", "file_change"),
]
SANDBOX = example("sandbox", id="0" * 16, state="running", labels={"e2b.ports": "public"})
del SANDBOX["failure"], SANDBOX["recovery"], SANDBOX["checkpoints"], SANDBOX["held"]
FILE, PID = example("file"), {"process": {"pid": 1}}
FOLDER = FILE | {"type": "folder"}
FOUND = {"processes": [example("process")]}


def request(line, body=b"", *headers):
    body = json.dumps(body).encode() if isinstance(body, dict) else as_bytes(body)
    lines = [f"{line} HTTP/1.1", *headers, f"Content-Length: {len(body)}", "", ""]
    return b"c" + "\r\n".join(lines).encode() + body


def api(line, body=b"", *headers):
    return request(line, body, "X-API-Key: key", *headers)


def envd(line, body=b"", *headers):
    return request(line, body, "E2b-Sandbox-Id: $I", "X-Access-Token: $T", *headers)


def unary(name, message):
    return envd(f"POST /{name}", message, "Content-Type: application/json")


def stream(name, *messages):
    texts = [json.dumps(message).encode() for message in messages]
    body = b"".join(struct.pack(">BI", 0, len(text)) + text for text in texts)
    return envd(f"POST /{name}", body, "Content-Type: application/connect+json")


def script(*steps):
    """A dictionary is a result."""
    return b"h\7" + parts(*(b"r" + pack(s) if isinstance(s, dict) else s for s in steps))


def api_seeds():
    paused, snapshot = SANDBOX | {"state": "suspended"}, example("snapshot")
    policy = {"allow": ["a.test"], "deny": [], "warnings": []}
    body = {"timeout": 9, "metadata": {"a": "b"}, "envVars": {"A": "b"}, "autoPause": True}
    body |= {"autoResume": {"enabled": True}, "network": {"denyOut": ["192.0.2.1"]}}
    misses = ("esnapshot_not_found", "eimage_not_found", {"name": "a", "quotas": []})
    yield "create", api("POST /v2/sandboxes", body, "Idempotency-Key: a"), *misses, SANDBOX
    yield "get", api("GET /sandboxes/$I"), SANDBOX, policy
    yield "kill", api("DELETE /sandboxes/$I"), {}
    yield "connect", api("POST /sandboxes/$I/connect", {"memory": False}), paused, SANDBOX, SANDBOX
    yield "pause", api("POST /sandboxes/$I/pause", {}), SANDBOX, paused, paused
    yield "timeout", api("POST /sandboxes/$I/timeout", {"timeout": 1}), SANDBOX, SANDBOX
    only = {"allowOut": ["a.test"], "denyOut": ["0.0.0.0/0"]}
    yield "network", api("PUT /sandboxes/$I/network", only), policy
    forked = {"sandboxes": [SANDBOX], "snapshot": snapshot}
    yield "fork", api("POST /sandboxes/$I/fork", {"count": 1}), forked
    query = "metadata=a%3Db&state=running,paused&order=asc&startedAfter=1970-01-01T00:00:00.0Z"
    pages = ({"sandboxes": [SANDBOX], "next": "1"}, {"sandboxes": []})
    yield "list", api(f"GET /v2/sandboxes?{query}&limit=2"), *pages
    yield "snapshot", api("POST /sandboxes/$I/snapshots", {"name": "a"}), snapshot
    yield "snapshots", api("GET /snapshots?sandboxID=$I"), {"snapshots": [snapshot], "next": "1"}
    yield "named", api("GET /snapshots?name=a"), snapshot
    yield "delete", api("DELETE /templates/a"), {}


def process_seeds():
    name, end = "process.Process/", example("outcome")
    pty, text = {"pty": {"size": {"rows": 1, "cols": 1}}}, {"input": {"stdin": "YQ=="}}
    start = {"process": {"cmd": "a", "args": ["b"], "envs": {"A": "b"}}} | pty
    yield "start", stream(name + "Start", start), "s\x027", "s\0out", "s\1err", end
    yield "attach", stream(name + "Connect", PID), FOUND, "s\0out", end | {"ending": "signaled"}
    yield "processes", unary(name + "List", {}), FOUND
    yield "signal", unary(name + "SendSignal", PID | {"signal": "SIGNAL_SIGKILL"}), FOUND, {}
    yield "resize", unary(name + "Update", PID | pty), FOUND, {}
    yield "input", unary(name + "SendInput", PID | text), FOUND, {}
    yield "close", unary(name + "CloseStdin", PID), FOUND, {}
    yield "feed", stream(name + "StreamInput", {"start": PID}, {"data": text}), FOUND, {}


def file_seeds():
    name, path, home = "filesystem.Filesystem/", {"path": "/a/../b/."}, {"path": "/root/a"}
    yield "stat", unary(name + "Stat", {"path": "~/a"}), home, FILE
    yield "mkdir", unary(name + "MakeDir", path), "enot_found", FOLDER, FOLDER
    yield "move", unary(name + "Move", {"source": "/a", "destination": "/b"}), FOLDER, {}, FILE
    yield "remove", unary(name + "Remove", path), {}
    pages = [{"entries": [FOLDER], "more": more} for more in (True, False, False, False)]
    yield "walk", unary(name + "ListDir", path | {"depth": 2}), *pages
    changes = [pack(example("file_change", event=event)) for event in ("ready", "created")]
    watching = (FOLDER, b"s\0" + changes[0] + changes[1][:5], b"s\0" + changes[1][5:])
    yield "watch", stream(name + "WatchDir", path), *watching, {}
    yield "watcher", unary(name + "CreateWatcher", path), *watching, "q"
    yield "download", envd("GET /files?path=/a"), "s\0data", {"file": FILE, "data": b""}
    packed = gzip.compress(b"a" * 100, mtime=0)
    yield "gzip", envd("POST /files?path=/a", packed, "Content-Encoding: gzip"), FILE
    part = '--b\r\nContent-Disposition: form-data; name=f; filename="/a\\"%22"\r\n\r\nx\r\n'
    form = "Content-Type: multipart/form-data; boundary=b"
    yield "form", envd("POST /files", part * 2 + "--b--\r\n", form), FILE, FILE


def port_seeds():
    host, ok = "Host: 80-$I.example.com", "s\1HTTP/1.1 200 OK\r\n"
    chunked = "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nA: b\r\n\r\n"
    yield "chunks", f"cPOST / HTTP/1.1\r\n{host}\r\n{chunked}", SANDBOX, ok + chunked, {}
    hint = "s\1HTTP/1.1 103 Hint\r\n\r\n"
    yield "until the end", request("GET /", "", host), SANDBOX, hint, ok + "A:\r\n\r\nb", "z\1"
    upgrade = "Upgrade: websocket\r\nConnection: upgrade\r\n\r\n"
    switch = f"s\1HTTP/1.1 101 Yes\r\n{upgrade}a"
    yield "tunnel", f"cGET / HTTP/1.1\r\n{host}\r\n{upgrade}", SANDBOX, switch, "cb", "z\1", {}


def seeds():
    for group in (api_seeds, process_seeds, file_seeds, port_seeds):
        for name, *steps in group():
            yield f"good {name}", script(*steps)
    yield "bad key", script(request("GET /snapshots", "", "X-API-Key: kez"), {"snapshots": []})
    yield "bad signature", script(request("GET /files?path=/a&signature=v1_a"), "s\0data")
    yield "good keys", "k\xef\xbb\xbfa sha256:" + "A" * 64 + " # b\r\n"
    yield "bad keys", "ka key\n"
