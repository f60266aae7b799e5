"""The Python SDK, as the build has generated it."""

import os
import subprocess
import sys

from .env import BUILD

PACKAGES = BUILD / "python"
sys.path.insert(0, str(PACKAGES))

import hutch  # noqa: E402

__all__ = ["hutch", "program"]


def program(source, socket, **options):
    """Starts a user's program, whose output is a pipe."""
    env = os.environ | {"PYTHONPATH": str(PACKAGES), "HUTCH_SOCKET": str(socket)}
    command = [sys.executable, "-B", "-u", "-c", f"import hutch\n{source}"]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, **options)
