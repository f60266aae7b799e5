"""The files of the package `hutch`: those that are written, and those that are generated.

The schema gives the types, the errors and the typed calls. The blocking API is the asyncio one with
`async` and `await` taken out, but for the modules that `_sync` has itself.
"""

import re
import sys
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036, RUF100
    import tomli

    sys.modules["tomllib"] = tomli

PROJECT = Path(__file__).resolve().parents[1]
CHECKOUT = PROJECT.parent.parent.parent

BLOCKING = {
    r"\b(async|await) ": "",
    r"\bAsync(?=[A-Z])": "",
    r"\b__a(enter|exit|iter|next)__\b": r"__\1__",
    r"\ba(next|closing)\b": r"\1",
}


def version() -> str:
    (found,) = re.findall(r"AC_INIT\(\[hutch\], \[(.+?)\]", (CHECKOUT / "configure.ac").read_text())
    return str(found)


def blocking(source: str) -> str:
    for pattern, replacement in BLOCKING.items():
        source = re.sub(pattern, replacement, source)
    return "# Generated from its namesake in _async.\n" + source


def written() -> dict[str, str]:
    paths = [*PROJECT.glob("hutch/**/*.py"), PROJECT / "hutch/py.typed"]
    return {str(path.relative_to(PROJECT)): path.read_text("utf-8") for path in paths}


def complete() -> dict[str, str]:
    sys.path.insert(0, str(CHECKOUT / "proto-spec"))
    from generator import model, python

    schema = model.load(CHECKOUT / "proto-spec")
    files = written() | {
        "hutch/types.py": python.types(schema),
        "hutch/errors.py": python.errors(schema),
        "hutch/_async/api.py": python.calls(schema),
        "hutch/_version.py": f'__version__ = "{version()}"\n',
    }
    for name, source in list(files.items()):
        if name.startswith("hutch/_async/"):
            files.setdefault(name.replace("_async", "_sync"), blocking(source))
    return files
