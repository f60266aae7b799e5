"""Other people's clients, as their registries have them. Each is installed at its first use."""

import fcntl
import functools
import os
import shutil
import subprocess
import sys

from .env import BUILD, PATIENCE, SOURCE

PYTHON_PACKAGES = ("e2b==2.68.0", "mcp==2.4.1")
AGENTS = SOURCE / "tests/system/agents"


def installed(packages, install):
    folder = BUILD / "outside" / "+".join(packages)
    folder.parent.mkdir(exist_ok=True)
    with (folder.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.parent / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            install(draft)
            draft.rename(folder)
    return folder


@functools.cache
def python_path():
    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [folder / "bin/pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", *PYTHON_PACKAGES], check=True)

    return next(installed(PYTHON_PACKAGES, install).glob("lib/*/site-packages"))


@functools.cache
def node_modules():
    """Later releases need Node 22. The older one also tries the routes from before /v2."""
    version = subprocess.check_output(["node", "--version"], text=True)[1:].split(".")
    package = "e2b@2.62.1" if tuple(map(int, version[:2])) >= (22, 19) else "e2b@2.45.0"

    def install(folder):
        flags = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts"]
        subprocess.run(["npm", "install", "--prefix", folder, *flags, package], check=True)

    return installed([package], install) / "node_modules"


def run_agent(name, *args, **env):
    """Runs one of the programs in agents/. It has no proxy, and only these settings."""
    env = {"PATH": os.environ["PATH"], "PATIENCE": PATIENCE} | env
    if name.endswith(".py"):
        command = [sys.executable, "-B", "-S", AGENTS / name]
        env["PYTHONPATH"] = python_path()
    else:
        command = ["node", AGENTS / name]
        env["NODE_PATH"] = node_modules()
    env = {key: str(value) for key, value in env.items()}
    done = subprocess.run([*command, *args], env=env, stdout=subprocess.PIPE, timeout=3 * PATIENCE)
    assert done.returncode == 0 and done.stdout.endswith(b"passed\n"), done.stdout
