"""The wire protocol, without I/O: bytes go into `receive`, and come out of `outbox`."""

import copy
import os
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgpack  # type: ignore[import-not-found,import-untyped,unused-ignore]

from ._error import Error, error_from_wire
from ._streams import WINDOW, Download, Feed, Inbox, Piece, Upload
from ._values import Wire, packable
from .errors import Busy, Protocol, TooLarge

REQUEST, RESPONSE, NOTIFICATION = range(3)
FRAME_BYTES_MAX = 4 << 20
FRAME_VALUES_MAX = 65536
ID_MAX = 0xFFFFFFFF
PIECE_MAX = 64 * 1024
# Credit goes back in batches, so that a short output costs no frame at all.
GRANT_MIN = WINDOW // 4


@dataclass(slots=True)
class Request:
    id: int
    upload: Upload | None
    downloads: list[Download]
    done: bool = False
    result: Wire | None = None
    error: Error | None = None
    abandoned: bool = False


def count_values(value: object) -> int:
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(count_values, value.values()))
    return 1 + sum(map(count_values, value)) if isinstance(value, list) else 1


class Records:
    """Splits a stream into the MessagePack values that it carries."""

    def __init__(self) -> None:
        self._unpacker = msgpack.Unpacker(
            max_buffer_size=2 * FRAME_BYTES_MAX,
            max_array_len=FRAME_VALUES_MAX,
            max_map_len=FRAME_VALUES_MAX,
        )

    def split(self, data: bytes | memoryview) -> Iterator[Any]:
        self._unpacker.feed(data)
        values: Iterator[Any] = self._unpacker
        return values


# What taking a value apart raises if it is not what the protocol says.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, msgpack.UnpackException)


class Session:
    """One connection's calls and streams."""

    def __init__(self, last_id: int = 0) -> None:
        self.outbox = bytearray()
        self.descriptors: deque[int | None] = deque()  # None for one that was lost
        self.error: Error | None = None  # why it has ended
        self.complaint: Error | None = None  # the last rpc.error
        self._last_id = last_id
        self._requests: dict[int, Request] = {}
        self._uploads: dict[int, Upload] = {}
        self._downloads: dict[int, Download] = {}
        self._pack = msgpack.Packer(default=packable, unicode_errors="surrogateescape").pack
        self._frames = Records()

    def _new_id(self) -> int:
        while True:
            new = self._last_id = self._last_id % ID_MAX + 1
            if not (new in self._requests or new in self._uploads or new in self._downloads):
                return new

    def _notify(self, method: str, params: Wire) -> None:
        self.outbox += self._pack((NOTIFICATION, method, (params,)))

    def request(
        self,
        method: str,
        params: Mapping[str, object],
        feed: tuple[str, Feed] | None = None,
        inbox: Inbox | None = None,
    ) -> Request:
        """Starts a call. If this raises, nothing has been sent."""
        request = Request(self._new_id(), None, [])
        wire = {key: value for key, value in params.items() if value is not None}
        if feed:
            request.upload = Upload(self._new_id(), feed[1])
            wire[feed[0]] = request.upload.id
        if inbox:
            for field in inbox.offsets:
                wire[field] = stream = self._new_id()
                request.downloads.append(Download(stream, field, inbox))

        frame = self._pack((REQUEST, request.id, method, (wire,)))
        # The daemon would hang up, and that ends the connection's ephemeral sandboxes.
        if len(frame) > FRAME_BYTES_MAX:
            raise TooLarge(f"{method}: the request has {len(frame)} bytes, and may have 4 MiB")
        if len(frame) > FRAME_VALUES_MAX:
            values = count_values(msgpack.unpackb(frame, raw=True, strict_map_key=False))
            if values > FRAME_VALUES_MAX:
                raise TooLarge(f"{method}: the request has over {FRAME_VALUES_MAX} values")
        if self.error:
            request.done, request.error = True, copy.copy(self.error)
            return request

        self.outbox += frame
        self._requests[request.id] = request
        for download in request.downloads:
            self._downloads[download.id] = download
        if request.upload:
            self._uploads[request.upload.id] = request.upload
            self.push(request.upload)
        return request

    def push(self, upload: Upload) -> None:
        """Sends as much of its feed as credit allows."""
        if upload.ended:
            return
        while upload.feed.queue and upload.credit:
            data = upload.feed.take(min(upload.credit, PIECE_MAX))
            self._notify(
                "stream.data", {"stream": upload.id, "offset": upload.offset, "data": data}
            )
            upload.credit -= len(data)
            upload.offset += len(data)
        if upload.feed.closed and not upload.feed.queue:
            upload.ended = True
            self._notify("stream.end", {"stream": upload.id})

    def take(self, inbox: Inbox) -> Piece | None:
        """The oldest piece, whose room is the sender's again."""
        if not inbox.pieces:
            return None
        piece = inbox.pieces.popleft()
        source = piece.source
        source.owed += len(piece.data)
        if source.owed >= GRANT_MIN and self._downloads.get(source.id) is source:
            self._notify("stream.credit", {"stream": source.id, "bytes": source.owed})
            source.owed = 0
        return piece

    def cancel(self, request: Request) -> None:
        """Nobody wants its result any more. It is still answered."""
        if request.abandoned:
            return
        request.abandoned = True
        if not request.done:
            self._notify("rpc.cancel", {"id": request.id})
            if request.upload:
                request.upload.ended = True
        elif request.result and "descriptor" in request.result:
            os.close(request.result["descriptor"])

    def receive(self, data: bytes | memoryview) -> None:
        try:
            for frame in self._frames.split(data):
                if frame[0] == RESPONSE:
                    self._on_response(*frame[1:])
                elif frame[0] == NOTIFICATION:
                    self._on_notification(frame[1], *frame[2])
                else:
                    raise ValueError("it is neither a response nor a notification")
        except MALFORMED as cause:
            self.end(Protocol(f"the other side sent a frame that hutchd would not: {cause!r}"))

    def _on_response(self, number: int, error: Wire | None, result: Wire) -> None:
        failure = None if error is None else error_from_wire(error)
        descriptor = None
        if not failure and "descriptor" in result:
            descriptor = result["descriptor"] = self.descriptors.popleft()
            if descriptor is None:
                failure = Busy("this process has no room for another descriptor")

        # One that we do not know was for whoever had an inherited connection before us.
        request = self._requests.pop(number, None)
        if descriptor is not None and (not request or request.abandoned):
            os.close(descriptor)
        if request:
            self._finish(request, None if failure else result, failure)

    def _on_notification(self, method: str, params: Wire) -> None:
        if method == "stream.data":
            if download := self._downloads.get(params["stream"]):
                download.inbox.put(download, params["offset"], params["data"])
        elif method == "stream.credit":
            if upload := self._uploads.get(params["stream"]):
                upload.credit += params["bytes"]
                self.push(upload)
        elif method == "rpc.error":
            self.complaint = error_from_wire(params)

    def _finish(self, request: Request, result: Wire | None, error: Error | None) -> None:
        for download in request.downloads:
            del self._downloads[download.id]
        if request.upload:
            request.upload.ended = True
            del self._uploads[request.upload.id]
        request.result, request.error = result, error
        request.done = True

    def end(self, error: Error) -> None:
        """Fails every call that is under way, and all later ones."""
        if self.error:
            return
        self.error = error
        self.outbox.clear()
        while self._requests:
            self._finish(self._requests.popitem()[1], None, copy.copy(error))
        while self.descriptors:
            if (descriptor := self.descriptors.pop()) is not None:
                os.close(descriptor)
