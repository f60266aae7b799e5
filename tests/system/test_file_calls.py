"""Listing, changing and watching the guest's files."""

import msgpack

from harness.env import wait_until


def records(data):
    unpacker = msgpack.Unpacker()
    unpacker.feed(data)
    return list(unpacker)


class Watch:
    def __init__(self, box, stream, **params):
        self.client, self.stream, self.taken = box.client, stream, 0
        self.request = box.send("file.watch", stream=stream, **params)
        assert self.until("ready", ".")[0] == ("ready", ".")

    def pending(self):
        changes = records(self.client.received[self.stream])[self.taken :]
        return [(change["event"], change["path"]) for change in changes]

    def until(self, *change):
        """Returns the changes since the last time, up to this one."""
        while change not in (changes := self.pending()):
            assert self.request not in self.client.replies, self.client.replies
            self.client.pump()
        changes = changes[: changes.index(change) + 1]
        self.taken += len(changes)
        return changes


def check_listing(box):
    box.sh(r"mkdir -p /l/sub; cd /l; echo hi >.a; touch $(printf '\377'); ln -s sub z; ln -s l /ll")
    listed = box.call("file.list", path="/ll")
    assert [(e["name"], e["type"], e.get("target")) for e in listed["entries"]] == [
        (".a", "file", None),
        ("sub", "folder", None),
        ("z", "link", "sub"),
        (b"\xff", "file", None),
    ]
    assert (listed["entries"][0]["size"], listed["more"]) == (3, False)
    assert box.call("file.stat", path="/ll")["type"] == "folder"
    assert box.call("file.stat", path="/ll", no_follow=True)["target"] == "l"
    assert box.refused("file.list", path="/l/.a").code == "invalid_argument"
    assert box.refused("file.list", path="/absent").code == "not_found"


def check_pages(box):
    box.sh("mkdir /dev/shm/many; cd /dev/shm/many; seq 4100 | xargs touch")
    expected = sorted(str(n) for n in range(1, 4101))
    first = box.call("file.list", path="/dev/shm/many", limit=7)
    assert ([e["name"] for e in first["entries"]], first["more"]) == (expected[:7], True)
    box.call("file.remove", path=f"/dev/shm/many/{expected.pop(6)}")
    after = first["entries"][-1]["name"]
    page = box.call("file.list", path="/dev/shm/many", after=after, limit=2000)
    assert [e["name"] for e in page["entries"]] == expected[6:2006]
    last = box.call("file.list", path="/dev/shm/many", after=expected[-3], limit=2)
    assert (len(last["entries"]), last["more"]) == (2, False)
    box.call("file.list", path="/dev/shm/many", stream=1)
    assert sorted(e["name"] for e in records(box.client.received[1])) == expected


def check_ranges_and_appends(box):
    box.call("file.write", path="/r/log", data=b"0123", append=True, mode=0o640)
    inode = box.sh("stat -c %i /r/log")
    appended = box.call("file.write", path="/r/log", data=b"456789", append=True)
    assert (appended["size"], appended["mode"], box.sh("stat -c %i /r/log")) == (10, 0o640, inode)
    for offset, length, data in [(2, 3, b"234"), (8, 5, b"89"), (2**53 - 1, 1, b"")]:
        assert box.call("file.read", path="/r/log", offset=offset, length=length)["data"] == data
    box.call("file.read", path="/r/log", offset=7, stream=2)
    assert (box.client.first_offset[2], box.client.received[2]) == (7, b"789")
    assert box.refused("file.write", path="/dev/null", append=True).code == "invalid_argument"


def check_changes(box):
    assert box.refused("file.mkdir", path="/c/d/e").code == "not_found"
    assert box.call("file.mkdir", path="/c/d/e/", parents=True, mode=0o1777)["mode"] == 0o1777
    assert box.call("file.mkdir", path="/c/d/e", parents=True)["mode"] == 0o1777
    assert box.refused("file.mkdir", path="/c/d").code == "already_exists"
    box.sh("echo 1 >/c/one; echo 2 >/c/two; echo 3 >/c/d/three; ln -s /c /c/d/e/up")
    assert box.call("file.chmod", path="/c/one", mode=0)["mode"] == 0
    clash = box.refused("file.rename", path="/c/one", to="/c/two", no_replace=True)
    assert clash.code == "already_exists"
    box.call("file.rename", path="/c/one", to="/c/two")
    assert box.refused("file.rename", path="/c/two", to="/dev/shm/x").code == "invalid_argument"

    assert box.refused("file.remove", path="/c/d").code == "invalid_argument"
    for path in ("/c/d/..", "/c/d/../", "/c/d/.", "/", "/c/d/e/up/"):
        assert box.refused("file.remove", path=path, recursive=True).code == "invalid_argument"
    box.call("file.remove", path="/c/d", recursive=True)
    assert box.refused("file.remove", path="/c/d", recursive=True).code == "not_found"
    assert box.sh("ls /c; cat /c/two") == "two\n1\n"


def check_users(box):
    box.sh("mkdir -p /u/full /u/shut; touch /u/full/file; chmod 700 /u/shut")
    for method, params in [
        ("list", {"path": "/u/shut"}),
        ("watch", {"path": "/u/shut", "stream": 3}),
        ("download", {"path": "/u", "stream": 4}),
        ("upload", {"path": "/u/new", "stream": 5}),
        ("write", {"path": "/u/full/file", "append": True}),
        ("mkdir", {"path": "/u/new"}),
        ("chmod", {"path": "/u/full", "mode": 0o777}),
        ("rename", {"path": "/u/full", "to": "/u/new"}),
        ("remove", {"path": "/u/full/file"}),
        ("remove", {"path": "/u/full", "recursive": True}),
    ]:
        assert box.refused(f"file.{method}", user="nobody", **params).code == "permission_denied"
    assert box.call("file.mkdir", path="/tmp/a/b", parents=True, user="7:8")["uid"] == 7
    assert box.sh("stat -c %u:%g /tmp/a") == "7:8\n"


def check_events(box):
    events = box.call("event.read", kinds=["file"], limit=1000)["events"]
    for wanted in [
        {"action": "mkdir", "path": "/c/d/e/", "mode": "1777", "outcome": "ok"},
        {"action": "chmod", "path": "/c/one", "mode": "0000", "outcome": "ok"},
        {"action": "rename", "path": "/c/one", "to": "/c/two", "outcome": "ok"},
        {"action": "remove_tree", "path": "/c/d", "outcome": "ok"},
        {"action": "remove", "user": "nobody", "outcome": "failed"},
        {"direction": "in", "as": "append", "path": "/r/log", "bytes": "6"},
        {"direction": "in", "as": "tar", "path": "/u/new"},
        {"direction": "out", "as": "tar", "path": "/u"},
    ]:
        assert any(wanted.items() <= event["details"].items() for event in events), wanted


def check_paths_and_detail(box):
    def resolved(path, **params):
        return box.call("file.resolve", path=path, **params)["path"]

    assert [*map(resolved, ["~", "~/a", "~a", "/b/../c"])] == [
        "/root",
        "/root/a",
        "/root/~a",
        "/b/../c",
    ]
    assert resolved("~/a", user="nobody") == "/nonexistent/a"
    assert box.refused("file.resolve", path="/", user="ada").code == "not_found"

    box.sh("mkdir /d; cd /d; touch a; chown nobody:77 a; ln -s /tmp b; ln -s gone c")
    entries = box.call("file.list", path="/d", detail=True)["entries"]
    assert [(e.get("owner"), e.get("group"), e.get("target_type")) for e in entries] == [
        ("nobody", None, None),
        ("root", "root", "folder"),
        ("root", "root", None),
    ]
    assert box.call("file.stat", path="/d/a", detail=True)["owner"] == "nobody"
    assert "owner" not in box.call("file.stat", path="/d/a")

    watch = Watch(box, 77, path="/d")
    box.call("file.write", path="/d/a", data=b"new")
    assert watch.until("modified", "a") == [("created", "a"), ("modified", "a")]


def test_files_are_listed_read_and_changed(box):
    check_listing(box)
    check_pages(box)
    check_ranges_and_appends(box)
    check_changes(box)
    check_users(box)
    check_events(box)
    check_paths_and_detail(box)


def test_a_watch_follows_a_tree(box):
    box.sh("mkdir -p /w/old/deep /elsewhere/tree; touch /elsewhere/tree/leaf")
    box.call("file.write", path="/tmp/single")
    # One that kept the agent's descriptors would keep this command's input open.
    cat = box.send("process.run", argv=["cat"], stdin_stream=9)
    box.sh("echo 16 >/proc/sys/fs/inotify/max_queued_events")
    slow = Watch(box, 1, path="/tmp", recursive=True)
    box.sh("echo 16384 >/proc/sys/fs/inotify/max_queued_events")
    deep, flat = Watch(box, 2, path="/w", recursive=True), Watch(box, 3, path="/w", service=True)
    box.client.notify("stream.end", stream=9)
    assert box.client.wait(cat)["exit_code"] == 0

    box.sh(r"cd /w/old/deep; f=$(printf '\377'); echo >$f; chmod 600 $f; rm $f")
    name = b"old/deep/\xff"
    kinds = ["created", "modified", "attributes", "removed"]
    assert deep.until("removed", name) == [(kind, name) for kind in kinds]

    def while_stopped(script):
        watchers = "$(grep -l inotify /proc/[0-9]*/fdinfo/* 2>/dev/null | cut -d/ -f3)"
        box.sh(f"pids={watchers}; kill -STOP $pids && {script} && kill -CONT $pids")

    while_stopped("mkdir -p /w/a/b/c && touch /w/a/b/c/early && mv /elsewhere/tree /w/in")
    assert deep.until("created", "in/leaf") == [
        ("created", path) for path in ("a", "a/b", "a/b/c", "a/b/c/early", "in", "in/leaf")
    ]
    box.sh("mv /w/a /w/renamed; mv /w/in /elsewhere")
    assert ("removed", "a") in deep.until("removed", "in")
    box.sh("echo >/elsewhere/in/unseen; mkdir /w/renamed/b/c/late")
    assert deep.until("created", "renamed/b/c/late") == [("created", "renamed/b/c/late")]
    assert not any("/" in path for _, path in flat.until("removed", "in"))

    while_stopped("cd /tmp && touch $(seq 20) && mkdir lost")
    assert ("created", "lost") not in slow.until("overflow", ".")
    box.sh("mkdir /tmp/lost/found")
    slow.until("created", "lost/found")

    # A user may be allowed to list a folder, and not to look at what it holds.
    box.sh("mkdir -p /u/shut/hidden /u/listed/hidden /u/open; chmod 0 /u/shut; chmod 4 /u/listed")
    limited = Watch(box, 5, path="/u", recursive=True, user="nobody")
    box.sh("mkdir /u/shut/unseen /u/open/seen")
    assert limited.until("created", "open/seen") == [("created", "open/seen")]
    box.sh("chmod 755 /u/listed; mkdir /u/listed/hidden/seen")
    limited.until("created", "listed/hidden/seen")
    box.sh("chmod 0 /u/open; mkdir /u/open/late /u/last")
    limited.until("created", "last")
    box.sh("rm -r /u")
    assert box.client.wait(limited.request) == {}

    single = Watch(box, 4, path="/tmp/single")
    box.sh("echo >>/tmp/single; rm /tmp/single")
    assert ("modified", ".") in single.until("removed", ".")
    box.sh("rm -r /w")
    deep.until("removed", ".")
    assert [box.client.wait(watch.request) for watch in (single, deep, flat)] == [{}] * 3
    box.client.notify("rpc.cancel", id=slow.request)
    assert box.client.wait_error(slow.request).code == "cancelled"
    wait_until(lambda: "inotify" not in box.sh("cat /proc/*/fdinfo/* || :"), "the watches to go")
