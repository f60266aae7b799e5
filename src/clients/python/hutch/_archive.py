"""Folders on this host, to and from tar archives.

A guest writes the archives that are unpacked here. Every step is taken relative to an open folder
and follows no link, so that nothing outside the destination is made or changed.
"""

import os
import secrets
import shutil
import stat
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .errors import Corrupt
from .types import FileTally

BLOCK_SIZE = 256 * 1024
HEADERS_MAX = 2 << 20
DEPTH_MAX = 256
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Without set-user-id, set-group-id and sticky.
PERMISSIONS = 0o777


def walk(top: Path) -> Iterator[tuple[Path, str]]:
    """Each path with its name in the archive, folders before what they hold."""
    pending = [(top, ".")]
    while pending:
        path, name = pending.pop()
        yield path, name
        if path.is_dir() and not path.is_symlink():
            inside = sorted(os.listdir(path), reverse=True)
            pending += [(path / entry, f"{name}/{entry}") for entry in inside]


def pack(folder: Path) -> Iterator[bytes]:
    """The archive of a folder, in pieces. Links stay links."""
    with open(os.devnull, "wb") as nowhere, tarfile.open(fileobj=nowhere, mode="w") as describer:
        block = bytearray()
        for path, name in walk(folder.resolve()):
            if not (entry := describer.gettarinfo(path, name)):
                continue  # a socket
            block += entry.tobuf(tarfile.PAX_FORMAT)
            if entry.isreg():
                with path.open("rb") as file:
                    left = entry.size
                    while left:
                        if not (data := file.read(min(left, BLOCK_SIZE))):
                            raise OSError(f"{path} shrank while it was being read")
                        left -= len(data)
                        block += data
                        if len(block) >= BLOCK_SIZE:
                            yield bytes(block)
                            block.clear()
                block += bytes(-entry.size % tarfile.BLOCKSIZE)
            if len(block) >= BLOCK_SIZE:
                yield bytes(block)
                block.clear()
        yield bytes(block) + bytes(2 * tarfile.BLOCKSIZE)


@contextmanager
def replacing(name: str | Path, folder: int | None = None) -> Iterator[str]:
    """A name to make something under, which takes the place of `name` if all goes well."""
    draft = os.path.join(os.path.dirname(name), f".hutch-{secrets.token_hex(8)}")
    try:
        yield draft
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def create(name: str, folder: int | None = None) -> IO[bytes]:
    return open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb")


def finish(file: IO[bytes], mode: int, modified_s: float) -> None:
    file.flush()
    os.fchmod(file.fileno(), mode & PERMISSIONS)
    os.utime(file.fileno(), (modified_s, modified_s))


def components(name: str) -> list[str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or len(parts) > DEPTH_MAX + 1:
        raise Corrupt(f"the sandbox's archive names {name[:200]!r}, which is outside or too deep")
    return parts


@contextmanager
def entered(top: int, parts: list[str]) -> Iterator[int]:
    folder = os.dup(top)
    try:
        for part in parts:
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            folder, parent = os.open(part, FOLDER, dir_fd=folder), folder
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


class Rationed:
    """tarfile reads an entry's headers into memory, whatever size they claim."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.ration = HEADERS_MAX

    def read(self, size: int) -> bytes:
        self.ration -= size
        if self.ration < 0:
            raise Corrupt("an entry of the sandbox's archive has over 2 MiB of headers")
        return self._file.read(size)


def place(archive: tarfile.TarFile, entry: tarfile.TarInfo, top: int) -> bool:
    """Returns False for what is left out: devices and pipes."""
    if not (parts := components(entry.name)):
        if not entry.isdir():
            raise Corrupt("the sandbox's archive has something else in place of the folder")
        return True
    with entered(top, parts[:-1]) as folder:
        name = parts[-1]
        if entry.isdir():
            with suppress(FileExistsError):
                os.mkdir(name, entry.mode & PERMISSIONS | stat.S_IRWXU, dir_fd=folder)
            os.close(os.open(name, FOLDER, dir_fd=folder))
        elif entry.isreg():
            contents = archive.extractfile(entry)
            assert contents
            with replacing(name, folder) as draft, create(draft, folder) as file:
                shutil.copyfileobj(contents, file, BLOCK_SIZE)
                finish(file, entry.mode, entry.mtime)
        elif entry.issym():
            with replacing(name, folder) as draft:
                os.symlink(entry.linkname, draft, dir_fd=folder)
        elif entry.islnk():
            *above, target = components(entry.linkname)
            with entered(top, above) as origin, replacing(name, folder) as draft:
                os.link(target, draft, src_dir_fd=origin, dst_dir_fd=folder, follow_symlinks=False)
        else:
            return False
    return True


def unpack(file: IO[bytes], destination: Path) -> FileTally:
    """Merges an archive into a folder that exists. Each file appears whole or not at all."""
    tally = FileTally(entries=0, bytes=0, skipped=0)
    source = Rationed(file)
    top = os.open(destination, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with tarfile.open(fileobj=source, mode="r|") as archive:  # type: ignore[call-overload]
            while entry := archive.next():
                archive.members.clear()
                if entry.size < 0 or entry.issparse():
                    raise Corrupt("the sandbox's archive has a file whose size is not its own")
                source.ration = entry.size * entry.isreg() + HEADERS_MAX
                if place(archive, entry, top):
                    tally.entries += 1
                    tally.bytes += entry.size * entry.isreg()
                else:
                    tally.skipped += 1
                source.ration = HEADERS_MAX
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as cause:
        raise Corrupt(f"the sandbox's archive is damaged: {cause}") from None
    finally:
        os.close(top)
    return tally
