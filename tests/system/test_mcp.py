"""`hutch mcp`: its tools, the operator's policy, and its limits."""

import json

import pytest

from harness.env import wait_until
from harness.mcp import Mcp, ToolError
from harness.outside import run_agent


def is_empty(client):
    return not client.sandboxes() and not client.snapshots()


def refusal(mcp, tool, /, **arguments):
    with pytest.raises(ToolError) as caught:
        mcp.call(tool, **arguments)
    return str(caught.value)


def test_the_official_client(daemon, client):
    run_agent("mcp_agent.py", *map(str, daemon.cli_command("mcp")))
    wait_until(lambda: is_empty(client), "all that it made to go")


def test_the_model_cannot_widen_the_policy(daemon, client, box):
    theirs = box.snapshot(name="theirs")
    flags = ["--allow=example.com", "--user=nobody", "--workdir=/tmp", "--timeout=90s", "-eA=1"]
    with Mcp(daemon, *flags, "--tools=run,write,fork,rollback,delete") as mcp:
        assert mcp.call("run", command="id -un; pwd; echo $A")[1] == "stdout:\nnobody\n/tmp\n1\n"
        assert "permission_denied" in refusal(mcp, "write", path="/etc/passwd", content="")
        for wider in ({"user": "root"}, {"allow": ["public"]}, {"timeout_s": 91}):
            assert "invalid_argument" in refusal(mcp, "run", command="true", **wider)
        assert "no tool 'read'" in refusal(mcp, "read", path="/etc/passwd")
        assert "no sandbox" in refusal(mcp, "run", command="true", sandbox=box.id)
        assert "no sandbox" in refusal(mcp, "delete", sandbox=box.id)
        for name in ("theirs", theirs):
            assert "no snapshot" in refusal(mcp, "rollback", snapshot=name)

        mcp.call("fork", name="copy")
        own = [each["id"] for each in client.sandboxes() if each["id"] != box.id]
        assert [client.call("policy.get", sandbox=id)["allow"] for id in own] == [
            ["example.com"]
        ] * 2


def test_a_lent_sandbox_outlives_the_server(daemon, client, box):
    with Mcp(daemon, "--sandbox", box.id) as mcp:
        mcp.call("write", path="/note", content="kept")
        assert "operator's" in refusal(mcp, "delete", sandbox="main")
        mcp.call("snapshot", name="one")
        mcp.start("snapshot", name="two")
        mcp.start("run", command="sleep 999")
        wait_until(lambda: box.call("process.list")["processes"], "the command")
        mcp.process.kill()
    wait_until(lambda: not any(p["running"] for p in box.call("process.list")["processes"]), "it")
    wait_until(lambda: not client.snapshots(), "its snapshots to go")
    assert box.sh("cat /note") == "kept"
    assert b"keeps its own" in daemon.cli("mcp", "--sandbox=a", "--allow=b", check=False).stderr


def test_the_model_is_told_when_the_daemon_has_lost_its_things(new_daemon):
    daemon = new_daemon().start()
    with Mcp(daemon) as mcp:
        mcp.call("snapshot", name="one")
        daemon.stop(9)
        daemon.start()
        assert "starts afresh" in refusal(mcp, "run", command="true")
        wait_until(lambda: is_empty(daemon.connect()), "the new daemon to clear up")
        assert mcp.call("run", command="true") == ["Exit code 0."]


def test_bad_messages_get_answers(daemon):
    with Mcp(daemon) as mcp:
        for line, code, id in [
            (b"{", -32700, None),
            (b'{"jsonrpc":"2.0","id":7,"method":"ping","params":{"a":\xff}}', -32700, 7),
            (b"[]", -32600, None),
            (b'{"jsonrpc":"2.0","id":1.5,"method":"ping"}', -32600, None),
            (b'\r\n{"jsonrpc":"2.0","id":"a","method":"dance"}\r', -32601, "a"),
        ]:
            mcp.write(line)
            reply = mcp.read()
            assert (reply["error"]["code"], reply["id"]) == (code, id)
        assert "whole path" in refusal(mcp, "write", path="~/a", content="")
        assert "NUL" in refusal(mcp, "run", command="a\0b")
        assert "needs the argument 'path'" in refusal(mcp, "read")


def check_message(daemon, make, limit):
    with Mcp(daemon) as mcp:
        mcp.write(make(limit))
        assert mcp.read() == {"jsonrpc": "2.0", "id": 1, "result": {}}
        mcp.write(make(limit + 1))
        reply = mcp.read()
        assert reply["id"] == 1 and "at most" in reply["error"]["message"]


def ping(params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping", "params": params}).encode()


def test_size_of_an_mcp_message(daemon, limit):
    check_message(daemon, lambda size: ping(["x" * (size - len(ping([""])))]), limit)


def test_values_in_an_mcp_message(daemon, limit):
    check_message(daemon, lambda count: ping([0] * (count - 4)), limit)


def test_what_a_tool_takes(daemon, limit):
    with Mcp(daemon) as mcp:
        assert str(limit) in mcp.call("write", path="/f", content="x" * limit)[0]
        assert "in parts" in refusal(mcp, "write", path="/f", content="x" * (limit + 1))


def test_what_a_tool_returns(daemon, limit):
    with Mcp(daemon) as mcp:
        make = "head -c %d /dev/zero | tr '\\0' x | tee /f"
        assert mcp.call("run", command=make % limit)[1] == "stdout:\n" + "x" * limit
        assert mcp.call("read", path="/f") == [
            f"Read {limit} bytes, to the end of the file.",
            "x" * limit,
        ]
        half = "x" * (limit // 2)
        cut = mcp.call("run", command=make % (limit + 1))[1]
        assert cut == f"stdout:\n{half}\n[1 bytes left out]\n{half}"
        assert f"more from offset {limit}" in mcp.call("read", path="/f", length=10**9)[0]
        flood = mcp.call("run", command="yes é | head -c 3000000 | tee /dev/stderr")
        assert limit - 8 < len("".join(flood).encode()) < limit + 100 and "?" not in "".join(flood)


def test_tool_calls_under_way(daemon, limit):
    with Mcp(daemon) as mcp:
        mcp.call("run", command="true")
        calls = [mcp.start("run", command="sleep 999", timeout_s=600) for _ in range(limit)]
        assert "too many calls" in refusal(mcp, "list")
        for request in calls:
            mcp.cancel(request)
        wait_until(lambda: not (mcp.start("list") and mcp.read()["result"]["isError"]), "room")


@pytest.mark.parametrize(
    ("tool", "kind", "flag"),
    [("fork", "sandbox", "--max-forks"), ("snapshot", "snapshot", "--max-snapshots")],
)
def test_what_a_model_may_make(daemon, tool, kind, flag):
    with Mcp(daemon, flag, 1) as mcp:
        mcp.call(tool, name="one")
        assert "quota_exceeded" in refusal(mcp, tool, name="two")
        mcp.call("delete", **{kind: "one"})
        mcp.call(tool, name="two")
