"""Reading and writing the guest's files."""

import random
import subprocess
import sys

import pytest

SUMMARISE = """\
import csv, statistics, sys
from collections import defaultdict

amounts = defaultdict(list)
with open(sys.argv[1], newline="", encoding="utf-8") as rows:
    for row in csv.DictReader(rows):
        amounts[row["city"]].append(int(row["cents"]))
with open(sys.argv[2], "w", encoding="utf-8") as report:
    for city, cents in sorted(amounts.items()):
        print(city, len(cents), sum(cents), statistics.median(cents), max(cents), file=report)
"""


def test_a_csv_is_summarised_as_on_the_host(daemon, tmp_path):
    chance = random.Random(3)
    cities = ["Zürich", '"Washington, D.C."', "São Paulo", "東京", "Oslo"]
    rows = [f"{n},{chance.choice(cities)},{chance.randrange(10**6)}\r\n" for n in range(100_000)]
    (tmp_path / "sales.csv").write_bytes(("id,city,cents\r\n" + "".join(rows)).encode())
    (tmp_path / "summarise.py").write_text(SUMMARISE)
    subprocess.run([sys.executable, "summarise.py", "sales.csv", "host"], cwd=tmp_path, check=True)

    box = daemon.cli("create", "--image", "debian").stdout.decode().strip()
    daemon.cli("cp", tmp_path / "sales.csv", f"{box}:/work/")
    daemon.cli("cp", tmp_path / "summarise.py", f"{box}:/work/")
    daemon.cli("exec", "-w", "/work", box, "--", "python3", "summarise.py", "sales.csv", "report")
    daemon.cli("cp", f"{box}:/work/report", tmp_path / "guest")

    report = (tmp_path / "guest").read_text("utf-8")
    assert report == (tmp_path / "host").read_text("utf-8")
    assert sum(int(line.split()[-4]) for line in report.splitlines()) == 100_000


def test_a_small_file_needs_no_stream(box):
    written = box.call("file.write", path=b"/a/b/\xff name", data=b"\0\1", mode=0o750)
    assert (written["size"], written["mode"], written["type"]) == (2, 0o750, "file")
    assert box.call("file.read", path=b"/a/b/\xff name") == {"file": written, "data": b"\0\1"}
    assert box.call("file.stat", path="/a/b")["type"] == "folder"


def test_a_large_file_is_streamed_both_ways(box):
    data = random.Random(4).randbytes(20 << 20)
    request = box.send("file.write", path="/large", stream=1)
    box.client.upload(1, data, request)
    assert box.client.wait(request)["size"] == len(data)
    assert box.refused("file.read", path="/large").code == "too_large"
    box.call("file.read", path="/large", stream=2)
    assert box.client.received[2] == data


def test_an_upload_that_is_cut_off_leaves_the_old_file(daemon, box):
    box.call("file.write", path="/d/file", data=b"old")
    uploader = daemon.connect()
    request = box.through(uploader).send("file.write", path="/d/file", stream=1)
    uploader.upload(1, bytes(2 << 20), request, end=False)
    uploader.close()
    assert box.sh("cat /d/*; ls -A /d") == "oldfile\n"


def test_files_are_used_with_the_given_users_rights(box):
    box.call("file.write", path="/tmp/new/file", data=b"x", user="nobody")
    assert box.sh("stat -c %U /tmp/new /tmp/new/file") == "nobody\nnobody\n"
    box.call("file.write", path="/private", data=b"x", mode=0o600)
    assert box.refused("file.read", path="/private", user="nobody").code == "permission_denied"
    assert box.refused("file.write", path="/etc/x", user="nobody").code == "permission_denied"


@pytest.mark.parametrize(
    ("path", "code"),
    [("/missing", "not_found"), ("/etc", "invalid_argument"), ("/tmp/pipe", "invalid_argument")],
)
def test_what_cannot_be_read_is_named(box, path, code):
    box.sh("mkfifo /tmp/pipe")
    error = box.refused("file.read", path=path)
    assert error.code == code
    assert path in error.message
