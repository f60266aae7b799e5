"""A sandbox's files. `user` is `USER[:GROUP]`, and a relative path starts at the working folder."""

import errno
import os
import tempfile
from collections import deque
from collections.abc import AsyncIterator
from pathlib import Path

from .. import _archive
from .._protocol import MALFORMED, Records
from .._streams import Inbox
from .._values import OsString, Sink, Wire, deadline_in, os_string
from ..errors import NotFound, Protocol, TooLarge
from ..types import FileChange, FileInfo, FileTally, FileType
from .call import AsyncCall
from .runtime import AsyncSource, Opener, offload
from .scope import AsyncScope

READ_MAX = 256 << 20
# With this bit, which is ignored, a mode of 0 differs from none.
MODE_GIVEN = 0o100000

LocalPath = str | os.PathLike[str]


def given(mode: int | None) -> int | None:
    return None if mode is None else mode | MODE_GIVEN


def limited(sink: Sink, most: int | None, path: OsString) -> Sink:
    total = 0

    def take(data: bytes) -> None:
        nonlocal total
        total += len(data)
        if most is not None and total > most:
            raise TooLarge(f"{os_string(os.fspath(path))} is over max_bytes, which is {most}")
        sink(data)

    return take


async def download_call(scope: AsyncScope, method: str, params: Wire) -> AsyncCall:
    params = {"sandbox": scope.sandbox, **params}
    return AsyncCall(await scope.connection(), method, params, inbox=Inbox({"stream": 0}))


class AsyncWatch(Opener):
    """Iterating gives each `FileChange` since it was opened, until the path is removed."""

    def __init__(self, scope: AsyncScope, params: Wire) -> None:
        self._scope, self._params = scope, params
        self._records = Records()
        self._changes: deque[FileChange] = deque()
        self._constructed()

    async def _open(self) -> None:
        self._call = await download_call(self._scope, "file.watch", self._params)
        try:
            await self.read(self._scope.client.timeout)  # `ready`
        except BaseException:
            await self.close()
            raise

    async def __aenter__(self) -> "AsyncWatch":
        await self._opened()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def read(self, timeout: float | None = None) -> FileChange | None:
        """The next change, or None at the end. After `Timeout`, it may be called again."""
        deadline = deadline_in(timeout)
        while not self._changes:
            if not (piece := await self._call.read(deadline)):
                if not self._call.request.abandoned:
                    self._call.result()
                return None
            try:
                self._changes += map(FileChange.from_wire, self._records.split(piece.data))
            except MALFORMED as cause:
                self._call.abandon()
                raise Protocol(
                    f"the sandbox sent something else than a change: {cause!r}"
                ) from None
        return self._changes.popleft()

    async def __aiter__(self) -> AsyncIterator[FileChange]:
        while change := await self.read():
            yield change

    async def close(self) -> None:
        await self._call.cancel()


class AsyncFiles:
    def __init__(self, scope: AsyncScope) -> None:
        self._scope = scope

    async def _call(self, verb: str, path: OsString, user: str | None, **params: object) -> Wire:
        return await self._scope.call(f"file.{verb}", {"path": path, "user": user, **params})

    async def stream(
        self, path: OsString, *, offset: int = 0, length: int | None = None, user: str | None = None
    ) -> AsyncIterator[bytes]:
        """A file or a range of it in pieces, in constant memory."""
        params = {"path": path, "user": user, "offset": offset, "length": length}
        async with await download_call(self._scope, "file.read", params) as call:
            while piece := await call.read(patience=self._scope.client.timeout):
                yield piece.data
            call.result()

    async def read(
        self,
        path: OsString,
        *,
        offset: int = 0,
        length: int | None = None,
        user: str | None = None,
        max_bytes: int | None = READ_MAX,
    ) -> bytes:
        contents = bytearray()
        add = limited(contents.extend, max_bytes, path)
        params = {"path": path, "user": user, "offset": offset, "length": length}
        async with await download_call(self._scope, "file.read", params) as call:
            while piece := await call.read(patience=self._scope.client.timeout):
                add(piece.data)
            call.result()
        return bytes(contents)

    async def read_text(
        self, path: OsString, encoding: str = "utf-8", *, user: str | None = None
    ) -> str:
        return (await self.read(path, user=user)).decode(encoding)

    async def write(
        self,
        path: OsString,
        contents: AsyncSource,
        *,
        mode: int | None = None,
        append: bool = False,
        user: str | None = None,
    ) -> FileInfo:
        """Writes text, bytes, an open file or an iterable, and makes missing folders.

        Unless it is appended to, the file appears whole or not at all.
        """
        params = {"path": path, "user": user, "mode": given(mode), "append": append}
        return await self._write(contents, params)

    async def _write(self, contents: AsyncSource, params: Wire) -> FileInfo:
        if contents is None:
            raise TypeError("a file's contents cannot be None")
        params = params | {"stream": contents}
        return FileInfo.from_wire(await self._scope.call("file.write", params, "stream"))

    async def stat(
        self, path: OsString, *, follow: bool = True, user: str | None = None
    ) -> FileInfo:
        return FileInfo.from_wire(await self._call("stat", path, user, no_follow=not follow))

    async def exists(self, path: OsString, *, user: str | None = None) -> bool:
        try:
            await self.stat(path, user=user)
        except NotFound:
            return False
        return True

    async def list(
        self, path: OsString = ".", *, user: str | None = None
    ) -> AsyncIterator[FileInfo]:
        """A folder's entries in the order of their names, fetched a page at a time."""
        after = None
        while True:
            page = await self._call("list", path, user, after=after, limit=2000)
            for entry in page["entries"]:
                yield FileInfo.from_wire(entry)
            if not (page["more"] and page["entries"]):
                return
            after = page["entries"][-1].get("name")

    async def mkdir(
        self, path: OsString, *, mode: int | None = None, user: str | None = None
    ) -> FileInfo:
        """As `mkdir -p`."""
        made = await self._call("mkdir", path, user, mode=given(mode), parents=True)
        return FileInfo.from_wire(made)

    async def rename(
        self, path: OsString, to: OsString, *, replace: bool = True, user: str | None = None
    ) -> None:
        await self._call("rename", path, user, to=to, no_replace=not replace)

    async def remove(
        self, path: OsString, *, recursive: bool = False, user: str | None = None
    ) -> None:
        await self._call("remove", path, user, recursive=recursive)

    async def chmod(self, path: OsString, mode: int, *, user: str | None = None) -> FileInfo:
        return FileInfo.from_wire(await self._call("chmod", path, user, mode=mode))

    def watch(
        self,
        path: OsString,
        *,
        recursive: bool = False,
        service: bool = False,
        user: str | None = None,
    ) -> AsyncWatch:
        """Use it in a `with` block: every change made inside that is reported."""
        params = {"path": path, "user": user, "recursive": recursive, "service": service}
        return AsyncWatch(self._scope, params)

    async def upload(
        self, local: LocalPath, path: OsString, *, user: str | None = None
    ) -> FileTally:
        """Copies a file or a folder in, so that it becomes `path`. Folders are merged."""
        source = Path(local)
        params: Wire = {"path": path, "user": user}
        if source.is_dir():
            params["stream"] = _archive.pack(source)
            return FileTally.from_wire(await self._scope.call("file.upload", params, "stream"))
        with await offload(open, source, "rb") as file:
            status = os.fstat(file.fileno())
            params["mode"] = given(status.st_mode & 0o7777)
            params["modified_ms"] = max(status.st_mtime_ns // 1_000_000, 1)
            written = await self._write(file, params)
        return FileTally(entries=1, bytes=written.size, skipped=0)

    async def download(
        self,
        path: OsString,
        local: LocalPath,
        *,
        user: str | None = None,
        max_bytes: int | None = None,
    ) -> FileTally:
        """Copies a file or a folder out, so that it becomes `local`. Folders are merged.

        Whatever the guest sends, nothing outside `local` is changed. Links are made and never
        followed. Devices, pipes, owners and set-user-id bits are left out.
        """
        target = Path(local)
        params: Wire = {"path": path, "user": user}
        if (await self.stat(path, user=user)).type is FileType.FOLDER:
            return await self._download_folder(params, target, max_bytes)
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, "name the file to make", str(target))
        with _archive.replacing(target) as draft, _archive.create(draft) as file:
            params["stream"] = limited(file.write, max_bytes, path)
            info = (await self._scope.call("file.read", params, downloads=["stream"]))["file"]
            _archive.finish(file, info["mode"], info["modified_ms"] / 1000)
            return FileTally(entries=1, bytes=file.tell(), skipped=0)

    async def _download_folder(self, params: Wire, target: Path, most: int | None) -> FileTally:
        # It is unpacked only when all has come, so a transfer that is cut off changes nothing.
        with tempfile.TemporaryFile(dir=target if target.is_dir() else target.parent) as spool:
            params |= {"follow": True, "stream": limited(spool.write, most, params["path"])}
            packed = await self._scope.call("file.download", params, downloads=["stream"])
            spool.seek(0)
            target.mkdir(exist_ok=True)
            tally = await offload(_archive.unpack, spool, target)
        tally.skipped += packed["skipped"]
        return tally
