"""A PEP 517 back end. It generates the package from the schema, so that none is ever stale.

Usage: hutch_backend.py wheel|sdist|tree FOLDER
"""

import base64
import hashlib
import io
import sys
import tarfile
import zipfile
from email.parser import HeaderParser
from pathlib import Path

import hutch_package
from hutch_package import CHECKOUT, PROJECT

WHEEL = "Wheel-Version: 1.0\nGenerator: hutch\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
# Of every member, so that builds are reproducible.
DATE, TIMESTAMP = (2000, 1, 1, 0, 0, 0), 946684800


def metadata() -> str:
    import tomllib  # only now: before Python 3.11, it is hutch_package that provides it

    project = tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))["project"]
    fields = [
        ("Metadata-Version", "2.2"),
        ("Name", project["name"]),
        ("Version", hutch_package.version()),
        ("Summary", project["description"]),
        ("License", project["license"]),
        ("Requires-Python", project["requires-python"]),
        *(("Requires-Dist", dependency) for dependency in project["dependencies"]),
    ]
    return "".join(f"{key}: {value}\n" for key, value in fields)


def contents() -> tuple[str, dict[str, str], str, str]:
    """The name with its version, the package, the metadata and the licence."""
    if (PROJECT / "PKG-INFO").exists():  # an sdist, in which all has been generated
        files, about, top = hutch_package.written(), (PROJECT / "PKG-INFO").read_text(), PROJECT
    else:
        files, about, top = hutch_package.complete(), metadata(), CHECKOUT
    name = f"hutch-{HeaderParser().parsestr(about)['Version']}"
    return name, files, about, (top / "LICENSE").read_text("utf-8")


def record(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\n"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    name, files, about, licence = contents()
    info = f"{name}.dist-info"
    files = dict(sorted(files.items()))
    files |= {f"{info}/METADATA": about, f"{info}/WHEEL": WHEEL, f"{info}/LICENSE": licence}
    records = "".join(record(member, text.encode()) for member, text in files.items())
    files[f"{info}/RECORD"] = f"{records}{info}/RECORD,,\n"

    path = Path(wheel_directory, f"{name}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            entry = zipfile.ZipInfo(member, DATE)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, text, zipfile.ZIP_DEFLATED)
    return path.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    name, files, about, licence = contents()
    files |= {"PKG-INFO": about, "LICENSE": licence}
    for own in [PROJECT / "pyproject.toml", *PROJECT.glob("backend/*.py")]:
        files[str(own.relative_to(PROJECT))] = own.read_text("utf-8")

    path = Path(sdist_directory, f"{name}.tar.gz")
    with tarfile.open(path, "w:gz") as sdist:
        for member, text in sorted(files.items()):
            entry = tarfile.TarInfo(f"{name}/{member}")
            entry.size, entry.mtime = len(text.encode()), TIMESTAMP
            sdist.addfile(entry, io.BytesIO(text.encode()))
    return path.name


def build_tree(folder: str) -> str:
    """The package unpacked, for the tests and the type checker."""
    for name, text in contents()[1].items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return "hutch"


if __name__ == "__main__":
    builders = {"wheel": build_wheel, "sdist": build_sdist, "tree": build_tree}
    if len(sys.argv) != 3 or sys.argv[1] not in builders:
        sys.exit(__doc__)
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    builders[sys.argv[1]](sys.argv[2])  # type: ignore[operator]
