"""One call that is under way, with its streams."""

from collections.abc import AsyncIterator, Mapping

from .._protocol import Request
from .._streams import Feed, Inbox, Piece
from .._values import Data, Wire, as_bytes, deadline_in
from ..errors import Timeout
from .runtime import Connection

# The daemon answers a cancel within 5 s, whatever the guest does.
CANCEL_WAIT_S = 10


class AsyncCall:
    """Leaving its `with` block early cancels it."""

    def __init__(
        self,
        connection: Connection,
        method: str,
        params: Mapping[str, object],
        feed: tuple[str, Feed] | None = None,
        inbox: Inbox | None = None,
        source: AsyncIterator[Data] | None = None,
    ) -> None:
        """`source` is poured into the feed while somebody is reading."""
        self.connection, self.method = connection, method
        self._inbox, self._source = inbox or Inbox({}), source
        request: Request | None = None
        try:
            with connection as session:
                request = self.request = session.request(method, params, feed, inbox)
        except KeyboardInterrupt:
            if request:
                self.abandon()
            raise

    async def __aenter__(self) -> "AsyncCall":
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # The garbage collector must not wait, and a silent daemon would not confirm.
        if kind is GeneratorExit or kind is Timeout:
            self.abandon()
        elif kind or not self.request.done:
            await self.cancel()

    def _hungry(self) -> bool:
        upload = self.request.upload
        return bool(self._source and upload and not upload.ended and self._drained())

    def _drained(self) -> bool:
        upload = self.request.upload
        return not upload or not (upload.feed.queue or self.connection.session.outbox)

    def _has_news(self) -> bool:
        return bool(self._inbox.pieces) or self.request.done or self._hungry()

    def put(self, data: Data | None) -> None:
        """Adds to the upload, or with None ends it."""
        upload = self.request.upload
        assert upload
        with self.connection as session:
            if data is None:
                upload.feed.closed = True
            else:
                upload.feed.put(as_bytes(data))
            session.push(upload)

    async def drain(self) -> None:
        """Waits until all that was put has been sent, or the call has ended."""
        await self.connection.wait(lambda: self.request.done or self._drained())

    async def read(
        self, deadline: float | None = None, patience: float | None = None
    ) -> Piece | None:
        """The next piece of any download, or None once the call has been answered.

        It gives up at `deadline`, or after `patience` seconds in which nothing moved.
        """
        while await self.connection.wait(self._has_news, deadline or deadline_in(patience)):
            done = self.request.done  # first, since another thread may be receiving
            if self._inbox.pieces:
                with self.connection as session:
                    piece = session.take(self._inbox)
                if piece:
                    return piece
            elif done:
                return None
            elif self._source and self._hungry():
                self.put(await anext(self._source, None))
        raise Timeout(f"{self.method}: gave up waiting")

    def result(self) -> Wire:
        if self.request.error:
            raise self.request.error
        assert self.request.result is not None
        return self.request.result

    def abandon(self) -> None:
        with self.connection as session:
            session.cancel(self.request)

    async def cancel(self) -> None:
        """Waits for the daemon's word, so that what was cancelled is over."""
        self.abandon()
        await self.connection.wait(lambda: self.request.done, deadline_in(CANCEL_WAIT_S))
