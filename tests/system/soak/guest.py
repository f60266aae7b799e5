"""What the soak runs in guests, and how it reads a whole guest back."""

import hashlib

from harness.env import wait_until

from .model import require

FOLDERS = ("/root", "/dev/shm")
ECHO = 'read -r name </proc/sys/kernel/hostname; read -r w; echo $name $w "${KEY:+key}"; exit $0'
JOB = 'echo "$0 begins"; read -r _; echo "$0 ends" >&2; exit 7'
# An asker may be killed at any byte, so each answer starts a line and says whom it is for.
TALLY = """
mkfifo /tmp/adds /tmp/sums; n=0
while read -r asker add; do n=$((n + add)); echo; echo $asker $n; done <>/tmp/adds 1<>/tmp/sums
"""
ADD = """
until [ -p /tmp/sums ]; do sleep 0.01; done
echo $0 $1 >/tmp/adds
while read -r asker n; do [ "$asker" = $0 ] && echo $n && break; done </tmp/sums
"""
SURVEY = "hostname; md5sum " + " ".join(f"{folder}/f-*" for folder in FOLDERS)


def digest(data):
    return hashlib.md5(data).hexdigest()


def add(user, box, amount):
    def change(state):
        return state.inside(tally=state.guest.tally + amount) if amount else state

    argv = ["sh", "-c", ADD, user.new_name("asker"), str(amount)]
    answer = user.enter(box, "process.run", change, argv=argv)["stdout"]
    box.see("its tally", answer, lambda state: f"{state.guest.tally}\n".encode())


def greet(user, box):
    """The cheapest proof that the guest runs, and is this sandbox's."""
    name = user.enter(box, "file.read", path="/proc/sys/kernel/hostname")["data"]
    require("its host name", name.decode(), f"{box.id}\n")


def survey(user, box):
    """Compares all that is in the guest with the model."""

    def quiet():
        running = [p for p in user.enter(box, "process.list")["processes"] if p["running"]]
        waiting = {p["process"] for p in running if p["stdin_open"] or p["service"]}
        for stray in [name for name in waiting if not name.startswith(("job-", "tally"))]:
            user.enter(box, "process.kill", process=stray)
            waiting.remove(stray)
        return len(waiting) == len(running) and [waiting]

    (waiting,) = wait_until(quiet, "the commands that were cut off to end")
    box.strays = False
    box.see("its jobs", waiting - {"tally"}, lambda state: state.guest.jobs)
    box.see("its tally runs", "tally" in waiting, lambda state: state.guest.tally is not None)
    if "tally" in waiting:
        add(user, box, 0)

    output = user.enter(box, "process.run", argv=["sh", "-c", SURVEY])["stdout"]
    hostname, *lines = output.decode().splitlines()
    require("its host name", hostname, box.id)
    files = {path: digest for digest, path in map(str.split, lines)}
    while box.torn:
        path, digests = box.torn.popitem()
        require(f"{path}, whose change was cut off", files.get(path), *digests)
    box.see("its files", user.trusted(files.items()), lambda s: user.trusted(s.guest.files))
