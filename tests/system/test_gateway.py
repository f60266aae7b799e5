"""The gateway's keys and tokens, its HTTP, and what it outlives."""

import gzip
import hashlib
import http.client
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness.env import PATIENCE, wait_until
from harness.gateway import ROLES, frame, frames, output_of
from harness.tenants import act_for

STAT = "filesystem.Filesystem/Stat"
DRAFTS = "ls -l /proc/1/fd | grep '/#'; true"


def test_keys_and_tokens_keep_tenants_apart(gateway):
    box, other = gateway.create(), gateway.create("zenith")
    acme = act_for(gateway.daemon, "acme")
    assert [each["id"] for each in acme.sandboxes()] == [box.id[:16]]
    assert gateway.keys["acme"] not in gateway.keys_path.read_text()

    digest = hashlib.sha256(gateway.keys["acme"].encode()).hexdigest()
    for key in ({}, {"X-API-Key": ""}, {"X-API-Key": digest}):
        reply = gateway.ask("GET", "/v2/sandboxes", headers=key)
        assert (reply.status, reply.json["code"]) == (401, 401)
    missing = gateway.api("GET", "/sandboxes/" + "0" * 28)
    for id in (other.id, other.id[:16] + box.id[16:], box.id[:16], "..%2f"):
        for method in ("GET", "DELETE"):
            reply = gateway.api(method, f"/sandboxes/{id}")
            assert (reply.status, reply.body) == (404, missing.body)

    assert box.call(STAT, {"path": "/"}).status == other.call(STAT, {"path": "/"}).status == 200
    for token in ("", other.info["envdAccessToken"], gateway.keys["acme"]):
        box.headers["X-Access-Token"] = token
        assert box.call(STAT, {"path": "/"}).json["code"] == "unauthenticated"
        assert box.ask("GET", "/files?path=/etc/passwd").status == 401


def test_a_reload_adds_keys_and_cuts_off_those_that_are_gone(gateway):
    box = gateway.create()
    with box.start("sleep 999") as response:
        messages = frames(response)
        assert "start" in next(messages)["event"]

        text = gateway.keys_path.read_text()
        gateway.keys_path.write_text(text + "acme e2b_pasted\n")
        assert "line 3" in gateway.reload() and "pasted" not in gateway.log()
        assert box.ask("GET", "/health").status == 204

        zenith = text.splitlines()[1].replace(" ", "\t ")
        gateway.keys_path.write_bytes(f"\ufeff# keys\r\n\r\n{zenith} # Zenith".encode())
        gateway.keys["nadir"] = gateway.new_key("nadir")
        assert "keys=2" in gateway.reload()
        assert next(messages)["error"]["code"] == "unavailable"
    statuses = [gateway.api("GET", "/v2/sandboxes", tenant=each).status for each in gateway.keys]
    assert statuses == [401, 200, 200]
    assert box.ask("GET", "/health").status == 502


def test_a_retried_create_makes_one_sandbox(gateway):
    def create(tenant="acme", **body):
        headers = {"Idempotency-Key": "once"}
        return gateway.api("POST", "/v2/sandboxes", {"timeout": 9999} | body, tenant, headers)

    with gateway.dial() as impatient:
        head = f"X-API-Key: {gateway.keys['acme']}\r\nIdempotency-Key: once\r\nContent-Length: 16"
        impatient.sendall(
            f'POST /v2/sandboxes HTTP/1.1\r\n{head}\r\n\r\n{{"timeout":9999}}'.encode()
        )
        (first,) = wait_until(act_for(gateway.daemon, "acme").sandboxes, "the create to begin")
    with ThreadPoolExecutor(3) as threads:
        ids = {reply.json["sandboxID"][:16] for reply in threads.map(create, ["acme"] * 3)}
    assert ids == {first["id"]}
    assert create(timeout=1).status == 409
    assert create("zenith").json["sandboxID"][:16] != first["id"]


def test_tokens_and_commands_outlive_the_gateway_and_the_daemon(new_gateway, new_daemon):
    daemon = new_daemon().start(ROLES)
    gateway = new_gateway(daemon).start()
    box = gateway.create()
    with box.start("read a; echo got $a", stdin=True) as response:
        process = {"process": next(frames(response))["event"]["start"]}
        gateway.stop(signal.SIGKILL)
    gateway.start()
    with box.stream("process.Process/Connect", frame(process)) as response:
        daemon.stop(signal.SIGKILL)
        assert list(frames(response))[-1]["error"]["code"] == "unavailable"
    assert gateway.api("GET", "/v2/sandboxes").status == 503

    daemon.start(ROLES)
    with box.stream("process.Process/Connect", frame(process)) as response:
        assert (
            box.call("process.Process/SendInput", process | {"input": {"stdin": "aXQK"}}).status
            == 200
        )
        assert output_of(frames(response)) == b"got it\n"


def test_without_its_role_it_acts_for_nobody(new_gateway, new_daemon):
    gateway = new_gateway(new_daemon().start({"roles.user": "nogroup"})).start()
    assert gateway.api("POST", "/v2/sandboxes", {}).status == 500
    wait_until(lambda: "cannot act for a tenant" in gateway.log(), "the log")
    assert not gateway.daemon.machines()


def test_the_internet_is_the_tenants_ceiling(new_gateway):
    gateway = new_gateway(
        settings={"tenants.egress": "*.example.com", "tenants.running": 1}
    ).start()
    path = f"/sandboxes/{gateway.create().id}"
    assert gateway.api("GET", path).json["network"]["allowOut"] == ["*.example.com"]
    names = {"allowOut": ["*.example.com"], "denyOut": ["0.0.0.0/0", "a.example.com", "192.0.2.1"]}
    assert gateway.api("PUT", f"{path}/network", names).status == 204
    assert gateway.api("GET", path).json["network"]["denyOut"] == ["a.example.com", "0.0.0.0/0"]
    wider = {"allowOut": ["example.net"], "denyOut": ["0.0.0.0/0"]}
    assert gateway.api("PUT", f"{path}/network", wider).status == 403
    assert gateway.api("POST", "/v2/sandboxes", {}).status == 429


def test_bad_requests_get_clear_errors_and_change_nothing(gateway):
    for body, status, words in [
        (b"{", 400, "bad JSON"),
        (b"[]", 400, "must be an object"),
        (b'{"timeout": 1, "timeout": 2}', 400, "duplicate"),
        ({"timeout": -1}, 400, "'timeout' must be"),
        ({"timeout": "60"}, 400, "'timeout' must be"),
        ({"envVars": {"A": 1}}, 400, "'envVars' must be"),
        ({"metadata": {"e2b.ports": "public"}}, 400, "'metadata'"),
        ({"templateID": "No Such\n"}, 400, "image"),
        ({"gpu": True}, 501, "'gpu'"),
    ]:
        reply = gateway.api("POST", "/v2/sandboxes", body)
        assert (reply.status, reply.json["code"]) == (status, status)
        assert words in reply.json["message"]
    for query in ("limit=0", "state=asleep", "order=up", "startedAfter=noon", "metadata=%25"):
        assert gateway.api("GET", f"/v2/sandboxes?{query}").status == 400
    assert gateway.api("GET", "/v2/sandboxes?colour=red").status == 501
    assert gateway.api("POST", "/v2/sandboxes?dry=1", {}).status == 501
    assert gateway.api("POST", "/v3/templates", {}).status == 501
    assert gateway.api("GET", "/v2/sandboxes").json == []

    box = gateway.create()
    box.sh("echo old >/f")
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="/f"\r\n\r\nnew and long'
    for body, headers in [(part, form), (gzip.compress(b"new")[:-1], {"Content-Encoding": "gzip"})]:
        assert "cut short" in box.ask("POST", "/files?path=/f", body, headers).json["message"]
    with gateway.dial() as quitter:
        quitter.sendall(box.head("POST /files?path=/f", "Content-Length: 9") + b"new")
        wait_until(lambda: box.sh(DRAFTS), "the write to begin")
    wait_until(lambda: not box.sh(DRAFTS), "it to be given up")
    assert box.sh("cat /f") == "old\n"

    assert box.ask("POST", f"/{STAT}", b"", {"Content-Type": "application/proto"}).status == 501
    for body in (b"", frame({})[:-1], frame({}) * 2, frame({"process": {}})):
        with box.stream("process.Process/Start", body) as response:
            assert [end["error"]["code"] for end in frames(response)] == ["invalid_argument"]
    for request in (
        b"GET /\x01 HTTP/1.1\r\n\r\n",
        box.head("POST /files", *["Content-Length: 1"] * 2),
    ):
        with gateway.dial() as peer:
            peer.sendall(request)
            assert peer.makefile("rb").read().startswith(b"HTTP/1.1 400")


def test_a_silent_stream_is_kept_alive(gateway):
    box = gateway.create()
    box.headers["Keepalive-Ping-Interval"] = "1"
    with box.start("sleep 999") as response:
        messages = frames(response)
        assert [[*next(messages)["event"]] for _ in range(2)] == [["start"], ["keepalive"]]


def test_https(new_gateway):
    gateway = new_gateway()
    pem = gateway.daemon.folder / "both.pem"
    make = (
        "openssl req -x509 -newkey ed25519 -noenc -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    gateway.start(f"--certificate={pem}")

    context = ssl.create_default_context(cafile=pem)
    connection = http.client.HTTPSConnection(
        "127.0.0.1", gateway.port, timeout=PATIENCE, context=context
    )
    for body in (b"", b" " * 500_000 + b"{}"):
        connection.request("GET", "/v2/sandboxes", body, {"X-API-Key": gateway.keys["acme"]})
        assert connection.getresponse().read() == b"[]"
    connection.close()


def test_it_refuses_to_start_as_root_or_with_bad_settings(new_gateway):
    gateway = new_gateway()
    for flags, words in [
        ([], "does not run as root"),
        (["--user=root"], "does not run as root"),
        (["--listen=localhost"], "not an address"),
        (["--keys=/nowhere"], "--new-key"),
        (["--certificate=/dev/null"], "cannot use /dev/null"),
        (["--request-timeout=0"], "--request-timeout"),
        (["--new-key=default"], "may not act for"),
        (["--new-key=a b"], "tenant's name"),
    ]:
        done = subprocess.run(
            gateway.command(*flags), capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == 1 and words in done.stderr
