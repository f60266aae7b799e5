"""What the daemon says of itself: metrics and health, by call and over HTTP."""

import http.client
import json
import os
import re
import signal
import socket
from contextlib import ExitStack, closing

import pytest

from harness.env import PATIENCE, SOURCE, wait_until
from harness.guest import read_to_end
from harness.operations import ConfigFile, Metrics, listening, loopback_place, troubles
from harness.tenants import act_for


@pytest.fixture
def place():
    return loopback_place()


def fetch(place, path, method="GET"):
    with closing(http.client.HTTPConnection(*place, timeout=PATIENCE)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_the_figures_follow_what_happens(new_daemon):
    daemon = new_daemon().start({"pool.size": 1})
    client = daemon.connect()
    wait_until(lambda: Metrics.of(client)("hutch_pool_ready") == 1, "the pool")
    daemon.process.send_signal(signal.SIGSTOP)  # so that the pool cannot fill between the two
    requests = [client.send("sandbox.create") for _ in range(2)]
    daemon.process.send_signal(signal.SIGCONT)
    infos = list(map(client.wait, requests))
    client.call("pool.set", size=0)
    client.call("sandbox.pause", sandbox=infos[0]["id"])
    for _ in range(3):
        client.refused("sandbox.get", sandbox="none")
    wait_until(lambda: len(daemon.machines()) == 2, "the pool to go")

    metric, used = Metrics.of(client), client.call("capacity")["memory_mib"]["used"]
    assert (metric("hutch_pool_hits_total"), metric("hutch_pool_misses_total")) == (1, 1)
    assert [metric("hutch_sandboxes", state=state) for state in ("running", "paused")] == [1, 1]
    assert metric("hutch_errors_total", code="sandbox_not_found") == 3
    assert metric("hutch_call_duration_seconds_count", method="sandbox.get") == 3
    assert metric("hutch_capacity_memory_bytes", part="used") == used << 20 > 0
    assert metric("hutch_machines") == metric("hutch_cgroups") == metric("hutch_slots") == 2
    assert {info["source"] for info in infos} == {"pool", "restore"}
    for info in infos:
        took = metric("hutch_create_duration_seconds_sum", source=info["source"])
        assert took == pytest.approx(info["start_us"] / 1e6)
    calls = metric("hutch_call_duration_seconds_sum", method="sandbox.create")
    assert 0 < metric("hutch_step_duration_seconds_sum", operation="create") <= calls
    assert metric("hutch_step_duration_seconds_count", operation="create", step="admission") == 2

    for info in infos:
        client.call("sandbox.destroy", sandbox=info["id"])
    metric = Metrics.of(client)
    assert metric("hutch_sandboxes") == metric("hutch_machines") == metric("hutch_slots") == 0
    assert metric("hutch_step_duration_seconds_sum", operation="destroy") > 0


def test_histograms_add_up_and_the_manual_lists_every_family(daemon, box):
    text = daemon.cli("metrics").stdout.decode()
    manual = (SOURCE / "docs/operations.md").read_text()
    listed = set(re.findall(r"`((?:hutch|process)_\w+)`", manual))
    assert set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE)) == listed

    metric = Metrics(text)
    for count in (sample for sample in metric.samples if sample.name.endswith("_seconds_count")):
        name = count.name.replace("_count", "_bucket")
        buckets = [s for s in metric.samples if s.name == name]
        values = [s.value for s in buckets if count.labels.items() <= s.labels.items()]
        assert values == sorted(values)
        assert values[-1] == count.value


def test_a_turn_is_charged_its_work_and_not_its_waits(new_daemon):
    daemon = new_daemon().start()
    client = daemon.connect()
    before = Metrics.of(client)
    for _ in range(200):
        client.call("ping")
    after = Metrics.of(client)
    turns, wall = "hutch_loop_turn_cpu_seconds", "hutch_loop_turn_seconds"
    assert after(f"{turns}_count") > before(f"{turns}_count")
    assert before(f"{turns}_sum") < after(f"{turns}_sum") <= after(f"{wall}_sum")
    assert after(f"{turns}_sum") < after("process_cpu_seconds_total")
    longest = after("hutch_loop_longest_turn_cpu_seconds")
    assert after(f"{turns}_sum") / after(f"{turns}_count") <= longest
    assert longest <= after("hutch_loop_longest_turn_seconds")


def test_health_names_each_trouble_until_it_is_over(new_daemon, place):
    file = ConfigFile(new_daemon())
    daemon = file.daemon.start(listening(place), flags=file.flags)
    client = act_for(daemon, "a")
    assert daemon.cli("health").stdout == b"serving\n"
    assert fetch(place, "/health") == (200, "serving\n")
    file.reload("[capacity]\nmemory_reserve = 1000T")
    wait_until(lambda: troubles(client) == {"memory"}, "the trouble")
    done = daemon.cli("health", "--json", check=False)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "degraded")
    assert fetch(place, "/health") == (503, "degraded: free memory is down to the reserve\n")
    assert Metrics(fetch(place, "/metrics")[1])("hutch_degraded", reason="memory") == 1
    file.reload("")
    wait_until(lambda: not troubles(client), "its end")

    helpers = wait_until(lambda: len(found := daemon.helpers()) == 2 and found, "the helpers")
    for pid in helpers.values():
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: daemon.log().count("helper lost") == 2 and not troubles(client), "new ones")
    assert len(set(daemon.helpers().values()) - set(helpers.values())) == 2

    daemon.cli("drain")
    assert fetch(place, "/health") == (503, "draining\n")
    assert daemon.cli("health", check=False).returncode == 2
    assert not client.call("daemon.health").get("drain")


def test_the_listener_serves_two_pages_whatever_else_it_is_sent(new_daemon, place):
    daemon = new_daemon().start(listening(place))

    def status_for(data):
        with socket.create_connection(place, PATIENCE) as peer:
            peer.sendall(data)
            return int(read_to_end(peer).split()[1])

    assert fetch(place, "/metrics?x=1")[0] == 200
    assert fetch(place, "/metrics", "HEAD") == (200, "")
    assert fetch(place, "/metrics", "DELETE")[0] == 405
    for path in ("/", "/metricsx", "/health/", "/<script>"):
        assert fetch(place, path) == (404, "there are /metrics and /health\n")
    assert status_for(b"\x16\x03\x01 not HTTP") == 400
    head = b"GET /health HTTP/1.1\r\nX: "
    assert status_for(head.ljust(8188, b"x") + b"\r\n\r\n") == 200
    assert status_for(head.ljust(8189, b"x") + b"\r\n\r") == 400

    # Those that hang, or leave before their answer, neither pile up nor keep a scraper out.
    descriptors = daemon.descriptors()
    with ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(socket.create_connection(place, PATIENCE)).sendall(b"GET /met")
        assert Metrics(fetch(place, "/metrics")[1])("process_open_fds") <= descriptors + 16 + 2
        for _ in range(20):
            with socket.create_connection(place, PATIENCE) as peer:
                peer.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    wait_until(lambda: daemon.descriptors() <= descriptors, "them to go")

    assert "metrics.listen: cannot listen" in new_daemon().refuses_to_start(listening(place))


def test_scrapes_may_be_abandoned(daemon, client):
    quitter = daemon.connect()
    for _ in range(20):
        quitter.send("daemon.metrics")
    quitter.close()
    assert Metrics.of(client)("hutch_info", backend=daemon.backend.name) == 1
