"""A number that exists only in the memory of one process in a guest."""

# The descriptor stays open on a file that has no name, so that is only there if the process is.
SCRIPT = """
exec 3>/tmp/nameless; rm /tmp/nameless
n=0
while read -r add <&4; do
    n=$((n + add)); echo $n >&3; echo $n; echo $n >/tmp/answers
done 4<>/tmp/adds
"""


def start(box, **params):
    box.sh("mkfifo /tmp/adds /tmp/answers")
    box.call("process.start", argv=["sh", "-c", SCRIPT], process="tally", **params)
    assert add(box, 0) == 0
    return box


def add(box, amount):
    """Returns the sum so far."""
    return int(box.sh(f"echo {amount} >/tmp/adds; cat /tmp/answers"))


def is_running(box):
    return any(line.endswith("nameless (deleted)") for line in descriptors(box))


def descriptors(box):
    return box.run("sh", "-c", "ls -l /proc/[0-9]*/fd/3")["stdout"].decode().splitlines()
