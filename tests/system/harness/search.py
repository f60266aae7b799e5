"""Looks for bytes in files and in the memory of processes."""

import errno
import os
import re
from pathlib import Path

BLOCK = 1 << 22
# Only a sanitizer's shadow is larger, and that holds no data.
MAPPING_MAX = 1 << 30


def range_holds(fd, start, end, needles):
    overlap = max(map(len, needles))
    blocks = (os.pread(fd, min(BLOCK + overlap, end - at), at) for at in range(start, end, BLOCK))
    return any(needle in block for block in blocks for needle in needles)


def extents(fd):
    end = 0
    try:
        while True:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = os.lseek(fd, start, os.SEEK_HOLE)
            yield start, end
    except OSError as error:
        assert error.errno == errno.ENXIO


def file_holds(path, needles):
    with path.open("rb") as file:
        return any(
            range_holds(file.fileno(), *extent, needles) for extent in extents(file.fileno())
        )


def files_with(places, *needles):
    """The regular files at or below `places` that hold any of them."""
    paths = (path for place in places for path in (place, *place.rglob("*")))
    return [p for p in paths if p.is_file() and not p.is_symlink() and file_holds(p, needles)]


def process_holds(pid, *needles):
    """Whether any is in memory that the process can write, freed or not."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    mappings = [(int(a, 16), int(b, 16)) for a, b in re.findall(r"^(\w+)-(\w+) rw", maps, re.M)]
    with Path(f"/proc/{pid}/mem").open("rb") as memory:
        return any(
            range_holds(memory.fileno(), start, end, needles)
            for start, end in mappings
            if end - start <= MAPPING_MAX
        )
