"""A connection to the daemon, and all that is not about one sandbox."""

import os
import socket as sockets
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

from .._error import warn
from .._socket import DEFAULT_PATH, INHERITED, dial
from .._streams import Feed, Inbox
from .._values import Wire, deadline_in, time_left
from ..errors import InvalidArgument, InvalidState, Timeout, Unavailable
from ..types import Binding, Event, Image, SandboxInfo, Secret, Snapshot, SnapshotKind, State
from .api import AsyncApi
from .call import AsyncCall
from .runtime import Connection, Lock, Opener, chunks, offload, sleep

REDIAL_EVERY_S = 0.05
EVENT_WAIT_MS = 600_000
NEWEST = 2**63 - 1
# These change what a connection may do, so a new one must be told the same.
NARROWING = ("connection.assume", "connection.restrict")


class AsyncClient(Opener):
    """One connection, for any number of calls at once. If it is lost, the next call makes another.

    socket: a path, or `fd:N` for an open connection. By default $HUTCH_SOCKET, or hutchd's default.
    tenant: act as a plain user of this tenant. By default $HUTCH_TENANT.
    caller: with a tenant, the name that events give to the one for whom this program acts.
    reconnect: how many seconds to wait for a daemon that has gone.
    timeout: how many seconds a call may go without progress. It does not apply to following a
        command, a watch or the events.
    """

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        tenant: str | None = None,
        caller: str | None = None,
        reconnect: float = 30,
        timeout: float | None = None,
    ) -> None:
        self.address = os.fspath(socket or os.environ.get("HUTCH_SOCKET") or DEFAULT_PATH)
        self.reconnect, self.timeout = reconnect, timeout
        self.api = AsyncApi(self)
        """Every method of the protocol."""
        if tenant is None:
            tenant = os.environ.get("HUTCH_TENANT") or None
        self._narrowings: list[tuple[str, Mapping[str, object]]] = []
        if tenant is not None:
            self._narrowings.append(("connection.assume", {"tenant": tenant, "caller": caller}))
        elif caller is not None:
            raise InvalidArgument("a caller needs a tenant")
        self._current: Connection | None = None
        self._dialing = Lock()
        self._closed = False
        self._constructed()

    async def _open(self) -> None:
        await self._connection()

    async def __aenter__(self) -> "AsyncClient":
        await self._opened()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancels the calls under way, and ends this connection's ephemeral sandboxes."""
        self._closed = True
        if self._current and self._current.pid == os.getpid():
            hang_up(self._current)

    async def _dial(self, *more: tuple[str, Mapping[str, object]]) -> Connection:
        connection = Connection(await offload(dial, self.address), self.address)
        try:
            for method, params in (*self._narrowings, *more):
                call = AsyncCall(connection, method, params)
                await call.read(patience=self.timeout)
                call.result()
        except BaseException:
            hang_up(connection)
            raise
        return connection

    async def _connection(self, until: float | None = None) -> Connection:
        """One that is open. A child of `os.fork` gets its own."""
        last = self._current
        if last and last.pid == os.getpid() and last.alive():
            return last
        deadline = deadline_in(self.reconnect if last else 0)
        while self._current is last and not self._closed:
            if last and self.address.startswith(INHERITED):
                raise Unavailable(f"{self.address} is lost, and only its giver has another")
            try:
                async with self._dialing:  # for one attempt, as each caller has its own deadline
                    if self._current is last:
                        self._current = await self._dial()
            except Unavailable:
                if not time_left(deadline):
                    raise
                if until is not None and not time_left(until):
                    raise Timeout("gave up waiting for hutchd to come back") from None
                await sleep(REDIAL_EVERY_S)
        if self._closed:
            await self.close()
            raise InvalidState("the client is closed")
        assert self._current
        return self._current

    def _may_reconnect(self) -> bool:
        return self.reconnect > 0 and not self.address.startswith(INHERITED)

    async def call(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        upload: str | None = None,
        downloads: Sequence[str] = (),
    ) -> Wire:
        """Calls any method by name, even one that is newer than this package.

        `upload` names a parameter that holds a source, and `downloads` those that hold a function
        of bytes.
        """
        params = dict(params or {})
        result = await self._call_on(await self._connection(), method, params, upload, downloads)
        if method in NARROWING:
            # The result has the sandbox's id, and its name may pass to another.
            self._narrowings.append((method, params | result))
        return result

    async def _call_on(
        self,
        connection: Connection,
        method: str,
        params: Wire,
        upload: str | None = None,
        downloads: Sequence[str] = (),
        undo: Callable[[Wire], list[Wire]] | None = None,
    ) -> Wire:
        """`undo` finds the sandboxes to destroy in a result that came in spite of a cancel."""
        sinks = {name: params[name] for name in downloads if params.get(name) is not None}
        inbox = Inbox(dict.fromkeys(sinks, 0))
        feed = source = None
        if upload and params.get(upload) is not None:
            feed, source = (upload, Feed()), chunks(params[upload])

        call = AsyncCall(connection, method, params, feed, inbox, source)
        try:
            while piece := await call.read(patience=self.timeout):
                await offload(sinks[piece.source.field], piece.data)
        except Timeout:
            call.abandon()  # A daemon that is silent would not confirm it either.
            raise
        except BaseException:
            await call.cancel()
            for made in undo(call.request.result) if undo and call.request.result else ():
                await AsyncCall(connection, "sandbox.destroy", {"sandbox": made["id"]}).read()
            raise
        return call.result()

    async def _pages(self, method: str, key: str, **params: object) -> AsyncIterator[Wire]:
        while True:
            page = await self.call(method, params)
            for item in page[key]:
                yield item
            if not page.get("next"):
                return
            params["cursor"] = page["next"]

    async def sandboxes(
        self,
        *,
        state: State | str | None = None,
        image: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> AsyncIterator[SandboxInfo]:
        """Oldest first. Like the other lists, it fetches a page at a time."""
        filters = {"state": state, "image": image, "labels": labels}
        async for item in self._pages("sandbox.list", "sandboxes", **filters):
            yield SandboxInfo.from_wire(item)

    async def snapshots(
        self,
        *,
        sandbox: str | None = None,
        kind: SnapshotKind | str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> AsyncIterator[Snapshot]:
        filters = {"sandbox": sandbox, "kind": kind, "labels": labels}
        async for item in self._pages("snapshot.list", "snapshots", **filters):
            yield Snapshot.from_wire(item)

    async def images(self) -> AsyncIterator[Image]:
        async for item in self._pages("image.list", "images"):
            yield Image.from_wire(item)

    async def secrets(self) -> AsyncIterator[Secret]:
        async for item in self._pages("secret.list", "secrets"):
            yield Secret.from_wire(item)

    async def set_secret(
        self,
        name: str,
        value: str | bytes,
        *,
        hosts: Sequence[str] | None = None,
        header: str | None = None,
        in_headers: Sequence[str] | None = None,
        in_query: Sequence[str] | None = None,
        ttl: float | None = None,
        memory_only: bool = False,
    ) -> Secret:
        """Makes a secret that may be sent to `hosts`, or without them replaces its value.

        header: one to set, such as `Authorization: Bearer {}`.
        in_headers, in_query: where the placeholder is replaced.
        """
        binding: Binding | None = None
        if hosts is not None or header or in_headers or in_query:
            given: Wire = {"rules": hosts or [], "in_headers": in_headers, "in_query": in_query}
            binding = Binding(header=header, **given)
        secret = await self.api.secret_set(
            name=name,
            value=value,
            binding=binding,
            expires_ms=None if ttl is None else round((time.time() + ttl) * 1000),
            memory_only=memory_only,
        )
        warn(secret.warnings)
        return secret

    async def delete_secret(self, name: str) -> None:
        await self.api.secret_delete(name=name)

    async def delete_snapshot(self, snapshot: Snapshot | str) -> None:
        await self.api.snapshot_delete(snapshot=snapshot_id(snapshot))

    async def event_cursor(self) -> int:
        """The `after` that means from now on."""
        return (await self.api.event_read(after=NEWEST)).next

    async def events(
        self,
        *,
        sandbox: str | None = None,
        kinds: Sequence[str] | None = None,
        after: int | None = None,
        follow: bool = False,
    ) -> AsyncIterator[Event]:
        """Those after the `seq` given, or all that are kept.

        With `follow` it waits for more, through restarts of the daemon. A gap is a `HutchWarning`.
        """
        params: Wire = {"sandbox": sandbox, "kinds": kinds, "after": after, "limit": 1000}
        params["wait_ms"] = EVENT_WAIT_MS if follow else None
        while True:
            async with AsyncCall(await self._connection(), "event.read", params) as call:
                await call.read(patience=None if follow else self.timeout)
            if isinstance(call.request.error, Unavailable) and follow and self._may_reconnect():
                await sleep(REDIAL_EVERY_S)
                continue
            page = call.result()
            if page["missed"] and params["after"] is not None:
                warn([f"up to {page['missed']} events are no longer kept"])
            params |= {"after": page["next"], "sandbox": page.get("sandbox", sandbox)}
            for event in page["events"]:
                yield Event.from_wire(event)
            if not (follow or page["events"]):
                return

    async def restrict(self, sandbox: str, verbs: Sequence[str]) -> None:
        """Drops, for good, to one sandbox and these methods or families of them, such as `file`."""
        await self.call("connection.restrict", {"sandbox": sandbox, "verbs": verbs})

    async def _share(self, sandbox: str, verbs: Sequence[str]) -> sockets.socket:
        if self.address.startswith(INHERITED):
            raise InvalidState(f"{self.address} is one connection, and cannot make another")
        connection = await self._dial(("connection.restrict", {"sandbox": sandbox, "verbs": verbs}))
        try:
            return connection.socket.dup()
        finally:
            hang_up(connection)


def hang_up(connection: Connection) -> None:
    with connection as session:
        session.end(InvalidState("the client is closed"))


def snapshot_id(snapshot: Snapshot | str) -> str:
    return snapshot.id if isinstance(snapshot, Snapshot) else snapshot
