"""Waiting, for asyncio. The loop reads a connection whenever it has something to say."""

import asyncio
import inspect
import socket
from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator, Iterable
from typing import Any, TypeVar

from .._protocol import Session
from .._socket import Endpoint
from .._values import Data, Readable, time_left

T = TypeVar("T", bound="Opener")

AsyncSource = Data | Readable | Iterable[Data] | AsyncIterable[Data]
Lock = asyncio.Lock
sleep = asyncio.sleep
offload = asyncio.to_thread

READ_SIZE = 256 * 1024


async def chunks(source: AsyncSource) -> AsyncIterator[Data]:
    """Whatever may block is read on another thread."""
    read = getattr(source, "read1", None) or getattr(source, "read", None)
    if isinstance(source, Data):
        yield source
    elif inspect.iscoroutinefunction(read):
        while data := await read(READ_SIZE):
            yield data
    elif isinstance(source, AsyncIterable):
        async for data in source:
            yield data
    elif read:
        while data := await offload(read, READ_SIZE):
            yield data
    else:
        iterator = iter(source)  # type: ignore[call-overload,arg-type,unused-ignore]
        while (data := await offload(next, iterator, None)) is not None:
            yield data


class Opener:
    """Something that is opened by awaiting it, or by `async with`."""

    _pending = False

    async def _open(self) -> None:
        raise NotImplementedError

    def _constructed(self) -> None:
        self._pending = True

    async def _opened(self) -> None:
        if self._pending:
            self._pending = False
            await self._open()

    def __await__(self: T) -> Generator[Any, None, T]:
        yield from self._opened().__await__()
        return self


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Connection(Endpoint):
    """`with connection as session` gives the session, and then sends its output."""

    def __init__(self, peer: socket.socket, address: str) -> None:
        super().__init__(peer, address)
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._writing = False
        self._loop.add_reader(peer.fileno(), self._on_readable)

    def __enter__(self) -> Session:
        return self.session

    def __exit__(self, *_: object) -> None:
        self._settle()

    def _on_readable(self) -> None:
        self.receive()
        self._settle()

    def _settle(self) -> None:
        """Acts on what has changed in the session."""
        descriptor = self.socket.fileno()
        if self.session.outbox:
            self.send()
        if self._writing != bool(self.session.outbox):
            self._writing = not self._writing
            if self._writing:
                self._loop.add_writer(descriptor, self._settle)
            else:
                self._loop.remove_writer(descriptor)
        if self.session.error and descriptor >= 0:
            self._loop.remove_reader(descriptor)
            self.socket.close()
        for future, ready in self._waiters.items():
            if ready():
                _wake(future)

    def alive(self) -> bool:
        if self.readable():  # The loop may not have had a turn since the daemon went.
            self._on_readable()
        return not self.session.error

    async def wait(self, ready: Callable[[], object], deadline: float | None = None) -> bool:
        """Returns False at the deadline. `ready` must hold once the session has ended."""
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError("this client belongs to another event loop")
        while not ready():
            seconds = time_left(deadline)
            if seconds == 0:
                return False
            future = self._loop.create_future()
            timer = None if seconds is None else self._loop.call_later(seconds, _wake, future)
            self._waiters[future] = ready
            try:
                await future
            finally:
                del self._waiters[future]
                if timer:
                    timer.cancel()
        return True
