"""Looks for bytes in files and in the memory of processes."""

import errno
import os
import re
from pathlib import Path

BLOCK = 1 << 22
# Only a sanitizer's shadow is larger, and that holds no data.
MAPPING_MAX = 1 << 30


def range_holds(fd, start, end, needle):
    return any(
        needle in os.pread(fd, min(BLOCK + len(needle), end - at), at)
        for at in range(start, end, BLOCK)
    )


def extents(fd):
    end = 0
    try:
        while True:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = os.lseek(fd, start, os.SEEK_HOLE)
            yield start, end
    except OSError as error:
        assert error.errno == errno.ENXIO


def file_holds(path, needle):
    with path.open("rb") as file:
        return any(range_holds(file.fileno(), *extent, needle) for extent in extents(file.fileno()))


def files_with(needle, *places):
    """The regular files at or below `places` that hold it."""
    paths = (path for place in places for path in (place, *place.rglob("*")))
    return [p for p in paths if p.is_file() and not p.is_symlink() and file_holds(p, needle)]


def process_holds(pid, needle):
    """Whether it is in any memory that the process can write, freed or not."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    mappings = [(int(a, 16), int(b, 16)) for a, b in re.findall(r"^(\w+)-(\w+) rw", maps, re.M)]
    with Path(f"/proc/{pid}/mem").open("rb") as memory:
        return any(
            range_holds(memory.fileno(), start, end, needle)
            for start, end in mappings
            if end - start <= MAPPING_MAX
        )
