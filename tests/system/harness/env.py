"""Where the build is, and how long to wait for things."""

import os
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("HUTCH_BUILD_DIR", SOURCE / "build")).resolve()
# A state folder that `hutch setup` has filled. The tests only read it.
PREPARED = Path(os.environ.get("HUTCH_STATE_DIR", BUILD / "state")).resolve()

TIME_SCALE = float(os.environ.get("HUTCH_TEST_TIME_SCALE", "1"))
# Only a test that is failing waits this long.
PATIENCE = 120 * TIME_SCALE

# Runs a command in a mount namespace in which /dev/kvm opens, and is good for nothing.
FAKE_KVM = [
    "unshare",
    "--mount",
    "sh",
    "-c",
    'if [ -e /dev/kvm ]; then mount --bind /dev/null /dev/kvm; fi; exec "$@"',
    "-",
]


def wait_until(condition, what):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
    return value
