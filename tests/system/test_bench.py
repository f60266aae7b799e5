"""`hutch bench`, at the smallest sizes. Nothing here depends on how fast anything is."""

import json
import os
import pty
import signal
import subprocess
from contextlib import contextmanager, suppress
from html.parser import HTMLParser

import pytest

from harness.env import PATIENCE, wait_until

FAULTS, FAILED = 1, 125
MARKUP = '<script>alert("&amp;\'")</script><img src=//example.com/>'
COUNTED = {"sandboxes", "snapshots", "machines", "cgroups", "taps", "gates", "descriptors"}


def bench(daemon, *args, status=0):
    done = daemon.cli("bench", "--json", *args, check=False)
    assert done.returncode == status, done
    return json.loads(done.stdout)


def results(report):
    return {f"{row['scenario']}:{row['variant']}": row for row in report["results"]}


def counts(summaries):
    return {name: summary["count"] for name, summary in summaries.items()}


def verdicts(report):
    return {row["what"]: row["verdict"] for row in report["leaks"] if "verdict" in row}


@contextmanager
def running(daemon, *args, **options):
    command = daemon.cli_command("bench", "--json", *args)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def await_case(process, name):
    assert f"hutch: bench: {name}\n".encode() in process.stderr


def ending(process):
    report = json.loads(process.communicate(timeout=PATIENCE)[0])
    return process.returncode, report


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.texts.append(text)


def test_every_scenario_does_what_it_reports_and_leaves_nothing(new_daemon, tmp_path):
    daemon = new_daemon().start({"pool.size": 1})
    scenarios = ["rpc", "exec", "create:pool", "create:restore", "burst", "churn", "fork"]
    sizes = ["-n", 1, "--count", 2, "-d", "50ms", "--html", tmp_path / "page"]
    report = bench(daemon, *scenarios, "suspend", "density", *sizes)
    rows = results(report)
    client = daemon.connect()

    info = client.call("daemon.info")
    assert report["daemon"]["isolation"] == info["isolation"]
    assert report["daemon"]["backend"] == info["backend"]
    assert report["host"]["cpus"] == os.cpu_count()
    assert (report["outcome"], report["notes"]) == ("ok", [])
    assert verdicts(report) == dict.fromkeys(COUNTED, "clean")

    sources = {name: counts(row["sources"]) for name, row in rows.items() if row["sources"]}
    burst = sources.pop("burst:pooled")
    assert sum(burst.values()) == 2
    assert rows["burst:pooled"]["pool_hit_rate"] == burst["pool"] / 2
    assert sources == {
        "create:pool": {"pool": 1},
        "create:restore": {"restore": 1},
        "burst:unpooled": {"restore": 2},
        "churn:pooled": {"pool": 1},
        "churn:unpooled": {"restore": 1},
        "density:idle": {"restore": 2},
    }
    (pool,) = client.call("pool.list")["pools"]
    assert (pool["size"], pool["hits"]) == (1, 2 + burst["pool"])

    timed = {
        "create:restore": {"create": True, "run": True, "destroy": False},
        "fork:running": {"fork": True, "run": True, "destroy": False},
        "suspend:suspend": {"suspend": True, "resume": False, "run": False},
        "suspend:resume": {"suspend": False, "resume": True, "run": True},
        "suspend:pause": {"pause": True, "resume": False, "run": False},
        "suspend:unpause": {"pause": False, "resume": True, "run": True},
    }
    for name, steps in timed.items():
        took = {step: summary["max_us"] for step, summary in rows[name]["steps"].items()}
        assert list(took) == list(steps)
        inside = sum(us for step, us in took.items() if steps[step])
        assert inside - 0.01 <= rows[name]["latency"]["max_us"]

    inner = rows["create:restore"]["daemon"]
    assert {"restore": 1}.items() <= {
        step["step"]: step["count"] for step in inner["steps"]
    }.items()
    assert inner["cpu_us"] > 0
    assert rows["exec:warm"]["daemon"]["steps"] == [], "clearing up is no part of it"
    assert 0 <= inner["turns"]["over_2ms"] < inner["turns"]["count"]
    assert rows["fork:running"]["figures"] == {"copies": 2}
    assert rows["density:idle"]["figures"]["sandboxes"] == 2
    assert 0 < rows["density:idle"]["figures"]["memory_bytes_each"] < 512 << 20

    events = client.call("event.read", kinds=["sandbox.created", "exec.started"], limit=1000)
    created, used = (
        {event["sandbox"] for event in events["events"] if event["kind"] == kind}
        for kind in ("sandbox.created", "exec.started")
    )
    assert created == used != set()
    assert client.sandboxes() == client.snapshots() == []

    page = Page(tmp_path / "page")
    assert page.tags.count("svg") == 2 * len({row["scenario"] for row in rows.values()})
    assert set(rows) <= set(page.texts)


@pytest.mark.thorough
def test_a_boot_needs_no_new_template(daemon, client):
    templates = set(daemon.state.glob("templates/*"))
    (row,) = bench(daemon, "create:boot", "-n", 1)["results"]
    assert counts(row["sources"]) == {"boot": 1}
    assert set(daemon.state.glob("templates/*")) == templates
    assert client.sandboxes() == client.snapshots() == []


def test_percentiles_appear_as_there_are_rounds_for_them(daemon):
    keys = ["min_us", "p50_us", "p90_us", "p99_us", "p999_us", "max_us"]
    for rounds, absent in ((9, keys[2:5]), (100, keys[4:5]), (1000, [])):
        (row,) = bench(daemon, "rpc:ping", "-n", rounds)["results"]
        assert [key for key in keys if key not in row["latency"]] == absent
        figures = [row["latency"][key] for key in keys if key not in absent]
        assert figures == sorted(figures)
        assert row["curve"] == sorted(row["curve"])
        assert (row["curve"][0][1], row["curve"][-1][1]) == (figures[0], figures[-1])
        assert sum(stretch["count"] for stretch in row["timeline"]) == rounds


def test_an_open_loop_counts_from_the_intended_start(daemon):
    """All three are due within 2 ms, and the last has to wait for the others."""
    load = ["--rate", 1000, "-d", "3ms", "-c", 1, "--command", "sleep 0.2"]
    (row,) = bench(daemon, "exec", *load)["results"]
    assert (row["loop"], row["offered_per_s"], row["latency"]["count"]) == ("open", 1000, 3)
    assert row["steps"]["late"]["max_us"] >= 398_000
    assert row["latency"]["max_us"] >= 598_000


def test_an_open_loop_keeps_to_its_appointments(daemon):
    (row,) = bench(daemon, "rpc:ping", "--rate", 20, "-n", 4)["results"]
    starts = [stretch["at_s"] for stretch in row["timeline"]]
    assert starts[-1] - starts[0] == pytest.approx(0.15)
    assert row["per_s"] <= 20


@pytest.mark.thorough
def test_an_open_loop_that_falls_far_behind_says_so(daemon):
    load = ["--rate", 1000, "-n", 1000, "-c", 1, "--command", "sleep 1"]
    (row,) = bench(daemon, "exec", *load, status=FAULTS)["results"]
    (error,) = row["errors"]
    assert (error["code"], error["count"] + row["latency"]["count"]) == ("overdue", 1000)


def test_errors_are_counted_and_text_stays_text(daemon, tmp_path):
    """The command works for the three runs that warm up and for one more, and then complains."""
    complaint = r"<b>\033[2J\377</b>"
    command = f"echo >>/n; [ $(wc -l </n) -le 4 ] || {{ printf '{complaint}' >&2; exit 3; }}"
    command += f" # {MARKUP}"
    page = tmp_path / "page"
    page.write_text("<video>" * 100_000)
    done = daemon.cli("bench", "exec", "-n", 3, "--command", command, "--html", page, check=False)

    assert done.returncode == FAULTS
    rows = [line.split() for line in done.stdout.decode().splitlines()]
    latency = next(row for row in rows if row[:1] == ["exec:warm"])
    assert (latency[4], latency[-1]) == ("1", "2")
    said = r"the command ended with status 3: <b>\x1b[2J?</b>"
    assert ["exec:warm", "run", "command_failed", "2", *said.split()] in rows

    page = Page(page)
    assert said in page.texts
    assert any(text.endswith(MARKUP) for text in page.texts)
    assert not {"script", "img", "link", "video"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


def test_it_takes_half_of_the_room_and_leaves_other_sandboxes_alone(new_daemon):
    daemon = new_daemon().start({"capacity.sandboxes": 5})
    client = daemon.connect()
    other = client.create(labels={"hutch.bench": "another run"})
    report = bench(daemon, "create:pool", "create:boot", "density", "--count", 9, "-d", "1ms")
    rows = results(report)

    assert rows["density:idle"]["figures"]["sandboxes"] == 2
    assert report["notes"] == [
        "density:idle: 2 sandboxes and not 9, to leave half of the free room"
    ]
    assert "half of the room" in rows["create:boot"]["skipped"]
    assert "no pool" in rows["create:pool"]["skipped"]
    assert "latency" not in rows["create:pool"]
    assert verdicts(report) == {"sandboxes": "clean", "snapshots": "clean"}
    assert [(box["id"], box["state"]) for box in client.sandboxes()] == [(other.id, "running")]


def test_a_tenant_keeps_half_of_its_quota_and_does_without_metrics(new_daemon):
    daemon = new_daemon().start({"tenant.acme.running": 2})
    report = bench(daemon, "--tenant", "acme", "burst:unpooled", "-n", 1)
    (row,) = report["results"]
    assert (row["latency"]["count"], row["errors"], "daemon" in row) == (1, [], False)
    assert "without the daemon's own figures" in report["notes"][0]


def test_ctrl_c_ends_what_is_under_way_and_reports_the_rest(daemon, client):
    with running(daemon, "rpc:ping", "churn:unpooled", "fork", "-n", 1000, "-c", 2) as process:
        await_case(process, "churn:unpooled")
        wait_until(client.sandboxes, "a sandbox")
        process.send_signal(signal.SIGINT)
        status, report = ending(process)
    assert (status, report["outcome"]) == (128 + signal.SIGINT, "interrupted")
    assert {name: row["errors"] for name, row in results(report).items()} == {
        "rpc:ping": [],
        "churn:unpooled": [],
    }
    assert set(verdicts(report).values()) == {"clean"}
    assert client.sandboxes() == []


def test_killed_it_still_leaves_nothing(daemon, client):
    with running(daemon, "create:boot", "-n", 1000) as process:
        wait_until(client.snapshots, "the snapshot that it boots from")
        process.kill()
    wait_until(lambda: not client.sandboxes() and not client.snapshots(), "everything to go")


@pytest.mark.thorough
def test_what_is_left_is_a_leak(daemon, client):
    with running(daemon, "suspend:pause", "-n", 100_000) as process:
        await_case(process, "suspend:pause")
        wait_until(lambda: any(box["state"] == "paused" for box in client.sandboxes()), "a pause")
        (subject,) = client.sandboxes()
        client.call("snapshot.create", sandbox=subject["id"], disk_only=True)
        client.create(labels=subject["labels"])
        process.terminate()
        _, report = ending(process)
    assert verdicts(report) == {"sandboxes": "leaked", "snapshots": "leaked"}


def test_a_lost_daemon_ends_it(new_daemon):
    daemon = new_daemon().start()
    with running(daemon, "rpc:ping", "--rate", 10, "-d", "1h") as process:
        await_case(process, "rpc:ping")
        daemon.stop()
        status, report = ending(process)
    assert (status, report["outcome"]) == (FAILED, "disconnected")


def test_a_terminal_sees_progress(daemon):
    ours, theirs = pty.openpty()
    with running(daemon, "rpc:ping", "-n", 5, stderr=theirs) as process:
        os.close(theirs)
        assert ending(process)[0] == 0
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"rpc:ping  0 done, 0 under way, 0 failed" in shown
    assert daemon.cli("bench", "rpc:ping", "-n", 5, "-q").stderr == b""


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["create:warm"], "unknown scenario 'create:warm'"),
        (["egress"], "egress needs --url"),
        (["rpc", "--url", "http://example.com/"], "--url is only for egress"),
        (["create", "--rate", 5], "--rate is only for rpc:ping, exec, churn, egress"),
        (["--url", "tcp://example.com:22"], "--url must be http:// or https://"),
        (["--url", "https://*.example.com/"], "with one host"),
        (["--rate", "0"], "--rate: "),
        (["--rate", "0.0001"], "--rate must be at least 0.001"),
        (["-c", 513], "--concurrency may be at most 512"),
        (["-n", 10_000_001], "--rounds may be at most 10000000"),
        (["--count", 100_001], "--count may be at most 100000"),
        (["--html", "/nonexistent/page"], "cannot write /nonexistent/page"),
    ],
)
def test_mistakes_are_refused(daemon, args, words):
    done = daemon.cli("bench", *args, check=False)
    assert (done.returncode, done.stdout) == (FAILED, b"")
    assert words in done.stderr.decode()


def test_a_run_that_cannot_begin_leaves_the_page_as_it_was(daemon, tmp_path):
    (tmp_path / "old").write_text("kept")
    for name in ("old", "new"):
        done = daemon.cli("bench", "--image", "none", "--html", tmp_path / name, check=False)
        assert done.returncode == FAILED
        assert b"cannot try a first sandbox" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "kept"}


def test_egress_fetches_the_url_and_nothing_else(new_online_daemon, internet):
    daemon = internet.start_daemon(new_online_daemon())
    url = "http://allowed.example.com/?token=$(id);[1-3]"
    report = bench(daemon, "egress", "--image", "debian", "--url", url, "-n", 1)

    requests = [(seen["host"], seen["target"]) for seen in internet.requests()]
    assert requests == [("allowed.example.com", "/?token=$(id);[1-3]")] * 4
    assert list(results(report)) == ["egress:inspected", "egress:opaque"]
    for row in report["results"]:
        assert {"connect", "first byte", "curl"} <= set(row["steps"])
        assert row["figures"]["received_bytes_per_s"] > 0
    assert "token" not in json.dumps(report)
