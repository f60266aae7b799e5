"""The two ends of a call's streams. Both can outlive the call, and go on in the next."""

from collections import deque
from dataclasses import dataclass

from .errors import InvalidState

WINDOW = 256 * 1024


class Feed:
    """Bytes on their way to the daemon."""

    def __init__(self) -> None:
        self.queue: deque[memoryview] = deque()
        self.closed = False
        self.position = 0  # of the first byte in the queue
        # No more than a window can have been sent and yet not have arrived.
        self._sent: deque[memoryview] = deque()
        self._sent_size = 0

    def put(self, data: bytes) -> None:
        if self.closed:
            raise InvalidState("the input has been closed")
        if data:
            self.queue.append(memoryview(data))

    def take(self, most: int) -> memoryview:
        piece = self.queue.popleft()
        if len(piece) > most:
            self.queue.appendleft(piece[most:])
            piece = piece[:most]
        self.position += len(piece)
        self._sent.append(piece)
        self._sent_size += len(piece)
        while self._sent_size - len(self._sent[0]) >= WINDOW:
            self._sent_size -= len(self._sent.popleft())
        return piece

    def rewind(self, arrived: int) -> None:
        """Queues again what was sent after the first `arrived` bytes."""
        if self.position - arrived > self._sent_size:
            raise InvalidState(f"{self.position - arrived} bytes of input were lost")
        while self.position > arrived:
            piece = self._sent.pop()
            kept = max(len(piece) - (self.position - arrived), 0)
            if kept:
                self._sent.append(piece[:kept])
            self.queue.appendleft(piece[kept:])
            self.position -= len(piece) - kept
            self._sent_size -= len(piece) - kept
        if arrived > self.position:  # Somebody else has fed it too.
            self.position, self._sent_size = arrived, 0
            self._sent.clear()


@dataclass(slots=True)
class Upload:
    id: int
    feed: Feed
    credit: int = WINDOW
    offset: int = 0
    ended: bool = False


@dataclass(slots=True)
class Download:
    id: int
    field: str  # the parameter that names it
    inbox: "Inbox"
    owed: int = 0  # credit that has not been granted yet


@dataclass(slots=True)
class Piece:
    source: Download
    data: bytes
    gap: int  # how many bytes are missing before these


class Inbox:
    """What has come on a call's downloads, in order of arrival. Credit bounds its size."""

    def __init__(self, offsets: dict[str, int]) -> None:
        self.offsets = offsets  # for each field, where its next byte lies
        self.pieces: deque[Piece] = deque()

    def put(self, source: Download, offset: int, data: bytes) -> None:
        self.pieces.append(Piece(source, data, max(offset - self.offsets[source.field], 0)))
        self.offsets[source.field] = offset + len(data)
