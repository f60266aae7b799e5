"""Following a command, through as many calls as that takes."""

import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cached_property

from .._error import Error
from .._output import OUTPUT_MAX, STREAMS, Line, Output, Result, Transcript, result_of
from .._streams import Feed, Inbox, Piece
from .._values import Data, Wire, deadline_in
from ..errors import Cancelled, InvalidState, NotFound, Unavailable
from ..types import ProcessInfo
from .call import AsyncCall
from .runtime import AsyncSource, Lock, chunks
from .scope import AsyncScope


class AsyncProcess:
    """A command in a sandbox. Iterating gives its `Output` as it comes, until it ends.

    A command whose output is not read waits, as on a pipe. If the daemon restarts, its input and
    output go on from where they were. After `Suspended`, reading again does the same.
    """

    def __init__(
        self,
        scope: AsyncScope,
        process: str,
        *,
        feeds: bool = False,
        source: AsyncSource | None = None,
        service: bool = False,
        offsets: tuple[int, int] = (0, 0),
    ) -> None:
        self.id = process
        self._scope, self._service = scope, service
        self._owned = False  # Letting go kills it.
        self._nonce: int | None = None
        self._adrift = False  # Its call was cut off, and no other has taken its place.
        self._feed = Feed() if feeds or source is not None else None
        self._source = None if source is None else chunks(source)
        self._start = {"stdout_stream": offsets[0], "stderr_stream": offsets[1]}
        self._inbox = Inbox(self._start.copy())
        self._call: AsyncCall | None = None
        self._attaching = Lock()
        self._closed = False

    # A reader makes these once the request has left, while the guest is at work.

    @cached_property
    def _transcripts(self) -> dict[str, Transcript]:
        return {field: Transcript(name, self._start[field]) for field, name in STREAMS.items()}

    @cached_property
    def _lines(self) -> deque[Line]:
        return deque()

    def __repr__(self) -> str:
        return f"<hutch process {self.id} in {self._scope.sandbox}>"

    async def __aenter__(self) -> "AsyncProcess":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def offsets(self) -> tuple[int, int]:
        """How far standard output and error have been read: where another handle would go on."""
        stdout, stderr = self._transcripts.values()
        return stdout.offset, stderr.offset

    async def _begin(self, method: str, params: Wire) -> AsyncCall:
        params = {"sandbox": self._scope.sandbox, "process": self.id, **params}
        feed = ("stdin_stream", self._feed) if self._feed else None
        connection = await self._scope.connection()
        self._call = AsyncCall(connection, method, params, feed, self._inbox, self._source)
        self._adrift = False
        return self._call

    async def _run(self, command: Wire) -> None:
        self._owned, self._nonce = True, int.from_bytes(os.urandom(4), "big") or 1
        await self._begin("process.run", {**command, "nonce": self._nonce})

    async def _look_up(self) -> Wire:
        info = await self._scope.insist("process.get", {"process": self.id})
        if self._nonce and info.get("nonce") != self._nonce:
            raise NotFound(f"process {self.id} is now another command")
        return info

    async def _attach(self, stale: AsyncCall | None) -> AsyncCall:
        """Replaces a call that was cut off, unless a reader or writer beside us already has."""
        async with self._attaching:
            if self._call and self._call is not stale:
                return self._call
            self._call, self._adrift = None, True
            stdout, stderr = self._inbox.offsets.values()
            if stale or self._feed or self._owned:
                try:
                    info = await self._look_up()
                except NotFound as missing:
                    if not stale:
                        raise
                    raise Unavailable(
                        f"hutchd went away, and the sandbox now has no process {self.id}: "
                        "it never started, or it ended long ago"
                    ) from missing
                if info["stdout_size"] < stdout or info["stderr_size"] < stderr:
                    raise InvalidState(f"process {self.id} has not written as much as was read")
                if self._feed and info["stdin_open"]:
                    self._feed.rewind(info["stdin_size"])
            params = {"stdout_offset": stdout, "stderr_offset": stderr}
            params |= {"own": self._owned, "service": self._service}
            return await self._begin("process.attach", params)

    async def _current(self, deadline: float | None = None) -> AsyncCall:
        """A call that is under way, or the one that has brought the outcome."""
        if self._closed:
            raise Cancelled(f"the handle of process {self.id} is closed")
        call = self._call
        error = call and call.request.error
        if call and not error:
            return call
        if error and not (isinstance(error, Unavailable) and self._scope.client._may_reconnect()):
            if error.retryable or error.code == "suspended":
                self._call = None
            raise error
        if deadline is not None:
            await self._scope.connection(deadline)
        return await self._attach(call)

    async def _piece(self, deadline: float | None) -> Piece | None:
        while True:
            # What arrived before a failure comes before it.
            call = self._call if self._inbox.pieces else None
            call = call or await self._current(deadline)
            piece = await call.read(deadline)
            if piece or not call.request.error:
                return piece

    async def read(self, timeout: float | None = None) -> Output | None:
        """The next piece of output, or None at the end. After `Timeout`, it may be called again."""
        if piece := await self._piece(deadline_in(timeout)):
            return self._transcripts[piece.source.field].decode(piece)
        for transcript in self._transcripts.values():
            if text := transcript.flush():
                return Output(transcript.stream, b"", text)
        return None

    async def __aiter__(self) -> AsyncIterator[Output]:
        while output := await self.read():
            yield output

    async def lines(self) -> AsyncIterator[Line]:
        """The output by lines. One of over a million characters comes in parts."""
        while True:
            while self._lines:
                yield self._lines.popleft()
            if not (output := await self.read()):
                break
            self._transcripts[f"{output.stream}_stream"].split(output.text, self._lines)
        for transcript in self._transcripts.values():
            for line in transcript.last_line():
                yield line

    async def wait(self, timeout: float | None = None, *, max_output: int = OUTPUT_MAX) -> Result:
        """Reads to the end, keeping the newest `max_output` bytes of each output.

        After `Timeout` the command runs on, and a later wait has lost nothing.
        """
        deadline, transcripts = deadline_in(timeout), self._transcripts
        while piece := await self._piece(deadline):
            transcripts[piece.source.field].keep(piece, max_output)
        assert self._call
        return result_of(self._call.result(), *transcripts.values())

    async def _send(self, data: Data | None) -> None:
        call = await self._current()
        call.put(data)
        await call.drain()
        while call.request.error:
            call = await self._current()
            await call.drain()
        if call.request.done and self._feed:
            self._feed.queue.clear()

    async def write(self, data: Data) -> None:
        """Feeds standard input, and waits while the command is behind. Once that has ended or
        closed its input, what is written is discarded."""
        if not self._feed or self._source:
            raise InvalidState(f"to write to process {self.id}, ask for it with keep_stdin=True")
        await self._send(data)

    async def close_stdin(self) -> None:
        """On a terminal, it types the end-of-file key."""
        if self._feed:
            await self._send(None)
        else:
            await self._control("process.close_stdin")

    async def _control(self, method: str, **params: object) -> Wire:
        return await self._scope.call(method, {"process": self.id, **params})

    async def info(self) -> ProcessInfo:
        return ProcessInfo.from_wire(await self._control("process.get"))

    async def signal(self, number: int) -> None:
        """Signals its process group."""
        await self._control("process.signal", signal=number)

    async def kill(self) -> None:
        """Kills it with all its descendants, and returns when it has ended."""
        await self._control("process.kill")

    async def resize(self, rows: int, columns: int) -> None:
        await self._control("process.resize", terminal={"rows": rows, "columns": columns})

    async def close(self) -> None:
        """Lets go of it. That kills a command of `stream`, and leaves any other running."""
        call, closed, self._closed = self._call, self._closed, True
        if closed or (call and call.request.result is not None):
            return
        if call:
            await call.cancel()
        if self._owned and (isinstance(call.request.error, Unavailable) if call else self._adrift):
            with suppress(Error):  # The daemon went before it heard.
                await self._look_up()
                await self._scope.insist("process.kill", {"process": self.id})
