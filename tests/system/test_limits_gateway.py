"""The gateway's rows of docs/limits.md, and its deadlines."""

import base64
import hashlib
import hmac
import json
import select
import subprocess
from contextlib import ExitStack, suppress

import pytest

from harness.env import PATIENCE, wait_until
from harness.gateway import frames, output_of
from harness.limits import MIB

FILESYSTEM = "filesystem.Filesystem/"


def status_of(gateway, request):
    with gateway.dial() as peer:
        peer.sendall(request)
        return int(peer.makefile("rb").readline().split()[1])


def is_closed(peer):
    with suppress(ConnectionError):
        return bool(select.select([peer], [], [], 0)[0]) and not peer.recv(1 << 20)
    return True


def unfinished(gateway, size, tenant="acme"):
    """A request whose last byte is yet to come."""
    peer = gateway.dial()
    head = f"GET /snapshots HTTP/1.1\r\nX-API-Key: {gateway.keys[tenant]}\r\n"
    peer.sendall(f"{head}Content-Length: {size + 1}\r\n\r\n".encode() + b"{}".ljust(size))
    return peer


def test_head_of_a_request(gateway, limit):
    for size, status in [(limit, 401), (limit + 1, 431)]:
        request = b"GET /snapshots HTTP/1.1\r\nA: ".ljust(size - 4, b"a") + b"\r\n\r\n"
        assert status_of(gateway, request) == status


def test_parameters_in_a_query(gateway, limit):
    for count, status in [(limit, 401), (limit + 1, 400)]:
        assert gateway.ask("GET", "/snapshots?" + "&".join(map(str, range(count)))).status == status


def test_size_of_a_message(gateway, limit):
    for size, status in [(limit, 200), (limit + 1, 413)]:
        assert gateway.api("GET", "/snapshots", b"{}".ljust(size)).status == status


def test_values_in_a_message(gateway, limit):
    for count, status in [(limit, 200), (limit + 1, 413)]:
        assert gateway.api("GET", "/snapshots", json.dumps([",,"] * (count - 1))).status == status


@pytest.mark.memory_cap(320)  # a queue may have twice the room that it uses, and ASan adds to that
def test_memory_of_a_tenants_requests(new_gateway, limit):
    def status(tenant="acme"):
        return gateway.api("GET", "/snapshots", b"{}", tenant).status

    def is_full():
        """Whichever request goes over the limit is refused, and that may be one of these."""
        for peer in select.select(peers, [], [], 0)[0]:
            peers[peers.index(peer)] = held.enter_context(unfinished(gateway, size))
        return status() == 429

    gateway, size = new_gateway().start("--request-timeout=1h"), MIB - 3
    with ExitStack() as held:
        peers = [held.enter_context(unfinished(gateway, size)) for _ in range(limit // MIB - 1)]
        assert status() == 200
        peers.append(held.enter_context(unfinished(gateway, size)))
        wait_until(is_full, "the last bytes to count")
        assert status("zenith") == 200
    wait_until(lambda: status() == 200, "room")


def test_connections_to_the_gateway(new_gateway):
    gateway = new_gateway().start("--clients=4", "--request-timeout=1h")
    with ExitStack() as held:
        silent = [held.enter_context(gateway.dial()) for _ in range(4)]
        assert gateway.api("GET", "/snapshots").status == 200
        wait_until(lambda: is_closed(silent[0]), "the oldest to give way")
        assert not any(map(is_closed, silent[1:]))
    with gateway.dial() as stranger:
        stranger.sendall(b"GET /snapshots HTTP/1.1\r\n\r\n" * 2)
        assert stranger.makefile("rb").read().count(b"HTTP/1.1 401") == 1

    with ExitStack() as held:
        for status in (200, 429):
            peer = held.enter_context(gateway.dial())
            head = f"X-API-Key: {gateway.keys['acme']}\r\nContent-Length: 1\r\nExpect: 100-continue"
            peer.sendall(f"GET /snapshots HTTP/1.1\r\n{head}\r\n\r\n".encode())
            assert peer.recv(100).startswith(b"HTTP/1.1 100")
            assert gateway.api("GET", "/snapshots").status == status
        assert gateway.api("GET", "/snapshots", tenant="zenith").status == 200


def test_slow_clients_are_cut_off(new_gateway):
    def trickles_in_vain(peer):
        with suppress(ConnectionError):
            peer.send(b"a")
        return is_closed(peer)

    gateway = new_gateway().start()
    box = gateway.create()
    gateway.stop()
    gateway.start("--request-timeout=0.3", "--stall-timeout=0.6")
    descriptors = gateway.descriptors() + 1  # with the daemon's
    with ExitStack() as held:
        silent, head, upload, deaf = (held.enter_context(gateway.dial()) for _ in range(4))
        head.sendall(b"GET /")
        upload.sendall(box.head("POST /files?path=/f", "Content-Length: 9"))
        deaf.sendall(box.head("GET /files?path=/bin/busybox") * 20)
        body = held.enter_context(unfinished(gateway, 2))
        wait_until(lambda: trickles_in_vain(head), "the head's time to run out")
        wait_until(lambda: all(map(is_closed, (silent, upload, body))), "the others' too")
        wait_until(lambda: gateway.descriptors() <= descriptors, "one that does not read to go")


def test_output_that_a_client_has_not_read(gateway):
    """Far more is on offer than the cap would hold, and all of it waits in the guest."""
    box = gateway.create()
    with box.start("dd if=/dev/zero bs=1M count=999 2>/dev/null & echo $! >/pid; wait") as response:
        written = ["sleep 1; grep wchar /proc/$(cat /pid)/io"]
        wait_until(lambda: written.append(box.sh(written[0])) or written[-1] == written[-2], "it")
        assert int(written[-1].split()[1]) < 16 * MIB
        messages = frames(response)
        assert not any(output_of(next(messages) for _ in range(50)))


def form(*names, padding=0):
    part = '--b\r\nContent-Disposition: form-data; filename="%s"' + " " * padding + "\r\n\r\nx\r\n"
    body = "".join(part % name for name in names) + "--b--\r\n"
    return "POST", "/files", body, {"Content-Type": "multipart/form-data; boundary=b"}


def test_files_in_a_form(gateway, limit):
    box = gateway.create()
    assert box.ask(*form(*(f"/dev/shm/{i}" for i in range(limit + 1)))).status == 413
    assert int(box.sh("ls /dev/shm | wc -l")) == limit


def test_head_of_a_part(gateway, limit):
    box, least = gateway.create(), form("/f")[2].index("x") - len("--b")
    assert box.ask(*form("/f", padding=limit - least)).status == 200
    assert box.ask(*form("/f", padding=limit - least + 1)).status == 400


@pytest.mark.memory_cap(320)
def test_size_of_a_listing(gateway, limit):
    box, path = gateway.create(), "/dev/shm" + ("/" + "d" * 250) * 15
    box.sh(f"mkdir -p {path}; cd {path}; touch 10000")
    reply = box.call(FILESYSTEM + "ListDir", {"path": path})
    count = limit // (len(reply.body) - len('{"entries":[]}'))
    box.sh(f"cd {path}; seq 10000 {10000 + count - 1} | xargs touch")
    names = [e["name"] for e in box.call(FILESYSTEM + "ListDir", {"path": path}).json["entries"]]
    assert names == [str(10000 + i) for i in range(count)]

    # Answers that are not read count too.
    with ExitStack() as held:
        request, kind = json.dumps({"path": path}), {"Content-Type": "application/json"}
        unread = [
            held.enter_context(
                gateway.open("POST", f"/{FILESYSTEM}ListDir", request, box.headers | kind)
            )
            for _ in range(5)
        ]
        assert [response.status for response in unread] == [200] * 4 + [429]
    box.sh(f"touch {path}/99999")
    assert box.call(FILESYSTEM + "ListDir", {"path": path}).status == 413


def test_watchers(gateway, limit):
    """They are spread over two sandboxes, since one guest would take no more."""
    boxes = [gateway.create(), gateway.create()]
    made = [
        boxes[i % 2].call(FILESYSTEM + "CreateWatcher", {"path": "/tmp"}) for i in range(limit + 1)
    ]
    assert [reply.status for reply in made] == [200] * limit + [429]
    assert boxes[1].call(FILESYSTEM + "RemoveWatcher", made[0].json).status == 404
    assert boxes[0].call(FILESYSTEM + "RemoveWatcher", made[0].json).status == 200
    assert boxes[0].call(FILESYSTEM + "CreateWatcher", {"path": "/tmp"}).status == 200


def test_changes_that_a_watcher_holds(gateway, limit):
    def poll():
        return box.call(FILESYSTEM + "GetWatcherEvents", watcher)

    def make(prefix, count):
        box.sh(f"cd /dev/shm; seq 1000 {999 + count} | sed s/^/{prefix * 246}/ | xargs mkdir")

    box, events = gateway.create(), []
    watcher = box.call(FILESYSTEM + "CreateWatcher", {"path": "/dev/shm"}).json
    fits = limit // len('{"name":"","type":"EVENT_TYPE_CREATE"},' + "n" * 250) + 1
    make("a", fits)
    wait_until(lambda: events.extend(poll().json["events"]) or len(events) == fits, "them all")

    make("b", fits + 1)
    watching = "grep -qs inotify /proc/[0-9]*/fdinfo/* && echo yes; true"
    wait_until(lambda: not box.sh(watching), "the gateway to give the watch up")
    assert len(poll().json["events"]) == fits
    assert "were lost" in poll().json["message"]


def test_sandboxes_that_a_signed_url_may_be_for(gateway, limit):
    def use_another(number):
        secret = hashlib.sha256((gateway.daemon.folder / "gateway.secret").read_bytes()).digest()
        id = f"{number:028x}"
        token = hmac.new(secret, f"access {id}".encode(), "sha256").hexdigest()
        headers = {"E2b-Sandbox-Id": id, "X-Access-Token": token}
        assert gateway.ask("GET", "/health", None, headers).status == 502

    box = gateway.create()
    digest = hashlib.sha256(f"/etc/passwd:read::{box.info['envdAccessToken']}".encode()).digest()
    signature = base64.b64encode(digest).decode().rstrip("=").replace("+", "%2B")
    url = f"/files?path=/etc/passwd&signature=v1_{signature}"
    use_another(limit + 1)
    box.ask("GET", "/health")
    for number in range(limit - 1):
        use_another(number)
    assert gateway.ask("GET", url).status == 200
    use_another(limit)
    assert gateway.ask("GET", url).status == 401
    assert (box.ask("GET", "/health").status, gateway.ask("GET", url).status) == (204, 200)


def test_metadata(gateway, limit):
    gateway.create(metadata=dict.fromkeys(map(str, range(limit)), "x" * 255))
    for metadata in (dict.fromkeys(map(str, range(limit + 1)), ""), {"a": "x" * 256}):
        assert gateway.api("POST", "/v2/sandboxes", {"metadata": metadata}).status == 400


def test_file_of_keys(new_gateway, limit):
    gateway = new_gateway()
    text = gateway.keys_path.read_text()
    gateway.keys_path.write_text(text.ljust(limit + 1))
    done = subprocess.run(gateway.command("--user=nobody"), capture_output=True, timeout=PATIENCE)
    assert done.returncode == 1 and b"gateway.keys" in done.stderr
    gateway.keys_path.write_text(text.ljust(limit))
    assert gateway.start().api("GET", "/snapshots").status == 200
