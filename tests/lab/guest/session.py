"""Take the job from the host, run it in a login session, and send back its output and status."""

import fcntl
import json
import os
import select
import shlex
import struct
import subprocess
from pathlib import Path
from typing import IO

# The format is described in ../run.
FRAME = struct.Struct("!BI")
EXITED, STDOUT, STDERR = range(3)

# pam_systemd is optional in Debian's PAM stack, so a login succeeds even if it has failed.
REQUIRE_SESSION = '[ "$XDG_SESSION_ID" ] || { echo "lab: logind made no session" >&2; exit 125; }'


def log_in(command: list[str], cwd: str, env: dict[str, str]) -> subprocess.Popen[bytes]:
    script = [
        REQUIRE_SESSION,
        *(f"export {shlex.quote(f'{name}={value}')}" for name, value in env.items()),
        f"cd {shlex.quote(cwd)} && exec -- {shlex.join(command)}",
    ]
    keep = "--whitelist-environment=XDG_SESSION_CLASS,XDG_SESSION_TYPE"
    return subprocess.Popen(
        ["runuser", "--login", "--shell=/bin/bash", keep, "--command", "\n".join(script)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def send(link: IO[bytes], kind: int, number: int, data: bytes = b"") -> None:
    link.write(FRAME.pack(kind, number) + data)
    link.flush()


def relay(link: IO[bytes], login: subprocess.Popen[bytes]) -> None:
    """Forward output until the command ends, even if its children keep the pipes open."""
    assert login.stdout and login.stderr
    pipes = {login.stdout.fileno(): STDOUT, login.stderr.fileno(): STDERR}
    ended = os.pidfd_open(login.pid)
    ready: list[int] = []
    while ended not in ready:
        ready = select.select([ended, *pipes], [], [])[0]
        # Look again: the last output may have come after its pipe was polled.
        for pipe in select.select(list(pipes), [], [], 0)[0]:
            if data := os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)):
                send(link, pipes[pipe], len(data), data)
            else:
                del pipes[pipe]
    status = login.wait()
    send(link, EXITED, status if status >= 0 else 128 - status)


def main() -> None:
    port = os.open(next(Path("/dev").glob("vport*p1")), os.O_RDWR)
    with open(port, "rb", closefd=False) as jobs, open(port, "wb") as link:
        job = json.loads(jobs.readline())
        for folder in job["shares"]:
            source = f"/host/shares{folder}"
            subprocess.run(["mount", "--bind", "--mkdir", source, folder], check=True)
        send(link, STDOUT, 0)
        relay(link, log_in(job["command"], job["cwd"], job["env"]))
        jobs.read()  # Powering off could lose queued output: the host ends the VM.


if __name__ == "__main__":
    main()
