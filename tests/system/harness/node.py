"""The TypeScript SDK, which a plain `make` does not build."""

import functools
import subprocess

from .env import BUILD


@functools.cache
def package(target="typescript"):
    """Its folder, with dist/, and the compiler in node_modules/."""
    subprocess.run(["make", "-s", "-C", BUILD, target], check=True)
    return BUILD / "typescript"
