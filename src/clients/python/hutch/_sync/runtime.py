"""Waiting, for the blocking API. It starts no thread.

Of the threads that wait on a connection, one is the poller. It reads for all, wakes each of the
others when its condition holds, and hands the job on when its own does. So a lone caller reads its
own reply.

Ctrl-C is put off while a session is being changed. A KeyboardInterrupt between a read and its
dispatch would otherwise cost the connection, and with it every ephemeral sandbox.
"""

# `signal` wraps these in conversions to enums, which take far longer than the calls.
import _signal  # type: ignore[import-not-found,unused-ignore]
import select
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import ParamSpec, TypeVar

from .._protocol import Session
from .._socket import Endpoint
from .._values import Data, Readable, time_left
from ..errors import Unavailable

P = ParamSpec("P")
T = TypeVar("T")

Source = Data | Readable | Iterable[Data]
Lock = threading.Lock
sleep = time.sleep

READ_SIZE = 256 * 1024
POLL_MAX_S = 86400


def offload(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return work(*args, **kwargs)


def chunks(source: Source) -> Iterator[Data]:
    if isinstance(source, Data):
        yield source
    elif read := getattr(source, "read1", None) or getattr(source, "read", None):
        while data := read(READ_SIZE):
            yield data
    else:
        yield from source  # type: ignore[misc]


class Opener:
    """Something that is opened by its constructor."""

    def _open(self) -> None:
        raise NotImplementedError

    def _constructed(self) -> None:
        self._open()

    def _opened(self) -> None:
        pass


_interrupts: list[int] = []


def _put_off(number: int, _frame: object) -> None:
    _interrupts.append(number)


def _hold_interrupts() -> bool:
    if _signal.getsignal(_signal.SIGINT) is not _signal.default_int_handler:
        return False
    try:
        _signal.signal(_signal.SIGINT, _put_off)
    except ValueError:  # Only the main thread has signals.
        return False
    return True


def _release_interrupts() -> None:
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    if _interrupts:
        _interrupts.clear()
        raise KeyboardInterrupt


class Waiter:
    def __init__(self, ready: Callable[[], object]) -> None:
        self.ready = ready
        self.gate = threading.Lock()
        self.gate.acquire()


class Connection(Endpoint):
    """`with connection as session` gives the session to one thread, and then sends its output."""

    def __init__(self, peer: socket.socket, address: str) -> None:
        super().__init__(peer, address)
        # Reentrant, since the garbage collector may close a generator at any point.
        self._lock = threading.RLock()
        self._holds: list[bool] = []  # for each entry, whether it put off Ctrl-C
        self._poller: Waiter | None = None
        self._polls_output = False
        self._sleepers: list[Waiter] = []
        self._bell, self._bell_pull = socket.socketpair()
        self._bell_pull.setblocking(False)
        self._poll = select.poll()
        self._poll.register(self.socket, select.POLLIN)
        self._poll.register(self._bell, select.POLLIN)

    def __enter__(self) -> Session:
        held = _hold_interrupts()
        self._lock.acquire()
        self._holds.append(held)
        return self.session

    def __exit__(self, *_: object) -> None:
        try:
            if len(self._holds) == 1:
                self._settle()
        finally:
            held = self._holds.pop()
            self._lock.release()
            if held:
                _release_interrupts()

    def _settle(self) -> None:
        """Acts on what has changed in the session."""
        session, poller = self.session, self._poller
        if session.outbox:
            self._uninterrupted(self.send)
        if self._sleepers:
            woken = [waiter for waiter in self._sleepers if waiter.ready()]
            if not poller and len(woken) < len(self._sleepers):
                woken.append(next(waiter for waiter in self._sleepers if waiter not in woken))
            for waiter in woken:
                self._sleepers.remove(waiter)
                waiter.gate.release()
        if poller:
            if poller.ready() or (session.outbox and not self._polls_output):
                with suppress(BlockingIOError):
                    self._bell_pull.send(b"!")
        elif session.error:  # Only now can nobody be about to poll these numbers.
            for each in (self.socket, self._bell, self._bell_pull):
                each.close()

    def _uninterrupted(self, transfer: Callable[[], None]) -> None:
        try:
            transfer()
        except BaseException:  # from the program's own signal handler
            self.session.end(Unavailable("an exception interrupted the connection to hutchd"))
            raise

    def _on_events(self, events: list[tuple[int, int]]) -> None:
        for descriptor, happened in events:
            if descriptor == self._bell.fileno():
                self._bell.recv(4096)
            elif happened != select.POLLOUT:
                self._uninterrupted(self.receive)

    def _become_poller(self, waiter: Waiter) -> None:
        self._poller = waiter
        if self._polls_output != bool(self.session.outbox):
            self._polls_output = not self._polls_output
            self._poll.modify(self.socket, select.POLLIN | select.POLLOUT * self._polls_output)

    def alive(self) -> bool:
        """Nobody reads while nobody waits, so this is where an idle connection finds its end."""
        if not self._poller and not self.session.error and self.readable():
            with self as session:
                while not self._poller and not session.error and (events := self._poll.poll(0)):
                    self._on_events(events)
                    if not any(happened & select.POLLHUP for _, happened in events):
                        break
        return not self.session.error

    def wait(self, ready: Callable[[], object], deadline: float | None = None) -> bool:
        """Returns False at the deadline. `ready` must hold once the session has ended."""
        if ready():
            return True
        me = Waiter(ready)
        events: list[tuple[int, int]] = []
        expired = left = False
        try:
            while True:
                with self as session:
                    if self._poller is me:
                        self._poller = None
                        self._on_events(events)
                    elif me in self._sleepers:
                        self._sleepers.remove(me)
                    if session.outbox:
                        self._uninterrupted(self.send)
                    if (result := bool(ready())) or expired:
                        left = True
                        return result
                    if self._poller:
                        me.gate.acquire(False)
                        self._sleepers.append(me)
                    else:
                        self._become_poller(me)

                seconds = time_left(deadline)
                expired = seconds == 0
                seconds = POLL_MAX_S if seconds is None else min(seconds, POLL_MAX_S)
                if self._poller is me:
                    events = self._poll.poll(seconds * 1000)
                else:
                    me.gate.acquire(timeout=seconds)
        finally:
            if not left:
                with self:
                    if self._poller is me:
                        self._poller = None
                    elif me in self._sleepers:
                        self._sleepers.remove(me)
