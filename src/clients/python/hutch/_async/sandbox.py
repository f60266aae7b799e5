"""A handle for one sandbox."""

import os
import socket as sockets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress

from .._error import warn
from .._values import Wire, milliseconds
from ..errors import Destroyed, InvalidArgument, PermissionDenied, SandboxNotFound
from ..types import (
    Event,
    Expiry,
    Grants,
    Idle,
    Logs,
    Policy,
    SandboxInfo,
    Snapshot,
    Stats,
    Tier,
)
from .client import AsyncClient, snapshot_id
from .commands import AsyncCommands, Environment
from .files import AsyncFiles
from .runtime import Connection, Opener
from .scope import AsyncScope

SocketPath = str | os.PathLike[str]


class AsyncSandbox(AsyncCommands, Opener):
    """Makes a sandbox. Closing the handle, or leaving its `with` block, destroys it.

    The options are those of `sandbox.create`, with times in seconds.

    ephemeral: it ends with its connection, so a program that is killed leaves nothing behind. A
        restart of the daemon ends it too. With False it outlives both: give it a `ttl`.
    client: share this connection. Otherwise it makes its own, with `socket` and `tenant`.
    """

    def __init__(
        self,
        image: str | None = None,
        *,
        allow: Sequence[str] | None = None,
        deny: Sequence[str] | None = None,
        secrets: Sequence[str] | None = None,
        env: Environment | None = None,
        cpus: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        ephemeral: bool = True,
        ttl: float | None = None,
        on_expiry: Expiry | str | None = None,
        idle: Idle | None = None,
        checkpoints: Sequence[Tier] | None = None,
        snapshot: Snapshot | str | None = None,
        cold: bool = False,
        no_start: bool = False,
        wait: float | None = None,
        idempotency_key: str | None = None,
        client: AsyncClient | None = None,
        socket: SocketPath | None = None,
        tenant: str | None = None,
    ) -> None:
        self._creation: Wire | None = {
            "image": image,
            "allow": allow,
            "deny": deny,
            "secrets": secrets,
            "env": env,
            "cpus": cpus,
            "memory_mib": memory_mib,
            "disk_mib": disk_mib,
            "name": name,
            "labels": labels,
            "ephemeral": ephemeral,
            "ttl_ms": milliseconds(ttl),
            "on_expiry": on_expiry,
            "idle": idle,
            "checkpoints": checkpoints,
            "snapshot": snapshot and snapshot_id(snapshot),
            "cold": cold,
            "no_start": no_start,
            "wait_ms": milliseconds(wait),
            "idempotency_key": idempotency_key,
        }
        self._prepare("", client, socket, tenant)

    @classmethod
    def attach(
        cls,
        sandbox: str,
        *,
        client: AsyncClient | None = None,
        socket: SocketPath | None = None,
        tenant: str | None = None,
    ) -> "AsyncSandbox":
        """A handle for the sandbox of this id or name. Closing it leaves the sandbox as it is."""
        handle = cls.__new__(cls)
        handle._creation = None
        handle._prepare(sandbox, client, socket, tenant)
        return handle

    def _prepare(
        self,
        sandbox: str,
        client: AsyncClient | None,
        socket: SocketPath | None,
        tenant: str | None,
    ) -> None:
        if client and (socket or tenant is not None):
            raise InvalidArgument("a client has its own socket and tenant: give it or them")
        self._bind(client or AsyncClient(socket, tenant=tenant), None if client else set())
        self._scope.sandbox = sandbox
        self._constructed()

    def _bind(self, client: AsyncClient, sharers: "set[int] | None") -> None:
        """`sharers` are the open handles of a client that goes with the last of them."""
        self.client = client
        self._scope = AsyncScope(client, "")
        self.files = AsyncFiles(self._scope)
        self._owner: int | None = None  # the process whose close destroys it
        self._sharers = sharers
        if sharers is not None:
            sharers.add(id(self))

    def _own(self, info: Wire, connection: Connection) -> None:
        self._scope.sandbox = info["id"]
        self._scope.home = connection if info["ephemeral"] else None
        self._owner = os.getpid()

    async def _open(self) -> None:
        try:
            if params := self._creation:
                connection = await self.client._connection()
                # With a key, the sandbox may be one that was there before.
                undo = None if params["idempotency_key"] else lambda info: [info]
                info = await self.client._call_on(connection, "sandbox.create", params, undo=undo)
                self._own(info, connection)
                warn(info.get("warnings"), depth=4)
            else:
                await self.client._connection()
                with suppress(PermissionDenied):  # A restricted connection may not have this verb.
                    self._scope.sandbox = (await self.info()).id
        except BaseException:
            await self.close()
            raise

    async def __aenter__(self) -> "AsyncSandbox":
        await self._opened()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<hutch sandbox {self._scope.sandbox}>"

    @property
    def id(self) -> str:
        return self._scope.sandbox

    async def close(self) -> None:
        """Destroys the sandbox if this handle made it, and lets go."""
        try:
            if self._owner == os.getpid() and not self.client._closed:
                await self.destroy()
        finally:
            await self._let_go()

    async def detach(self) -> str:
        """Lets go of a sandbox that is to live on, and returns the id to `attach` it by."""
        if self._scope.home:
            raise InvalidArgument("only a sandbox made with ephemeral=False can be detached")
        await self._let_go()
        return self.id

    async def _let_go(self) -> None:
        self._owner = None
        if self._sharers is not None:
            self._sharers.discard(id(self))
            if not self._sharers:
                await self.client.close()

    async def destroy(self) -> None:
        """Returns when nothing is left of it, whoever made it, and also if it has already gone."""
        with suppress(SandboxNotFound, Destroyed):
            await self._scope.insist("sandbox.destroy", {})
        self._owner = None

    async def _described(self, method: str, **params: object) -> SandboxInfo:
        return SandboxInfo.from_wire(await self._scope.call(method, params))

    async def info(self) -> SandboxInfo:
        return await self._described("sandbox.get")

    async def stats(self) -> Stats:
        return Stats.from_wire(await self._scope.call("sandbox.stats", {}))

    async def logs(self) -> Logs:
        return Logs.from_wire(await self._scope.call("sandbox.logs", {}))

    def events(
        self, *, kinds: Sequence[str] | None = None, after: int | None = None, follow: bool = False
    ) -> AsyncIterator[Event]:
        return self.client.events(sandbox=self.id, kinds=kinds, after=after, follow=follow)

    async def pause(self, *, hold: bool = False) -> SandboxInfo:
        """Stops it in memory. Its next use wakes it, or with `hold` only `resume`."""
        return await self._described("sandbox.pause", hold=hold)

    async def suspend(self, *, hold: bool = False) -> SandboxInfo:
        """The same, on disk. Calls that are under way raise `Suspended`."""
        return await self._described("sandbox.suspend", hold=hold)

    async def resume(self, *, cold: bool = False, wait: float | None = None) -> SandboxInfo:
        return await self._described("sandbox.resume", cold=cold, wait_ms=milliseconds(wait))

    async def set_ttl(self, ttl: float | None) -> SandboxInfo:
        """Gives it this many seconds to live from now, or with None no end."""
        return await self._described("sandbox.update", ttl_ms=milliseconds(ttl), no_ttl=ttl is None)

    async def snapshot(
        self,
        name: str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        disk_only: bool = False,
    ) -> Snapshot:
        """It outlives the sandbox, until `delete_snapshot`."""
        params = {"name": name, "labels": labels, "disk_only": disk_only}
        snapshot = Snapshot.from_wire(await self._scope.call("snapshot.create", params))
        warn(snapshot.warnings)
        return snapshot

    async def rollback(
        self, snapshot: Snapshot | str, *, cold: bool = False, wait: float | None = None
    ) -> SandboxInfo:
        params = {"snapshot": snapshot_id(snapshot), "cold": cold, "wait_ms": milliseconds(wait)}
        return await self._described("sandbox.rollback", **params)

    async def fork_many(
        self,
        count: int,
        *,
        names: Sequence[str] | None = None,
        allow: Sequence[str] | None = None,
        deny: Sequence[str] | None = None,
        secrets: Sequence[str] | None = None,
        env: Environment | None = None,
        labels: Mapping[str, str] | None = None,
        ttl: float | None = None,
        ephemeral: bool = True,
        wait: float | None = None,
    ) -> "list[AsyncSandbox]":
        """Makes live copies, all or none. What is not given is inherited; an empty list is given.

        Each handle destroys its copy when it is closed, and may outlive this one.
        """
        params: Wire = {"sandbox": self.id, "count": count, "names": names, "labels": labels}
        params |= {"allow": allow, "deny": deny, "secrets": secrets, "env": env}
        params |= {"ttl_ms": milliseconds(ttl), "ephemeral": ephemeral}
        params["wait_ms"] = milliseconds(wait)
        connection = await self._scope.connection()
        forked = await self.client._call_on(
            connection, "sandbox.fork", params, undo=lambda late: late["sandboxes"]
        )
        children = [self.__new__(type(self)) for _ in forked["sandboxes"]]
        for child, info in zip(children, forked["sandboxes"], strict=True):
            child._bind(self.client, self._sharers)
            child._own(info, connection)
        return children

    async def fork(
        self,
        name: str | None = None,
        *,
        allow: Sequence[str] | None = None,
        deny: Sequence[str] | None = None,
        secrets: Sequence[str] | None = None,
        env: Environment | None = None,
        labels: Mapping[str, str] | None = None,
        ttl: float | None = None,
        ephemeral: bool = True,
        wait: float | None = None,
    ) -> "AsyncSandbox":
        """One copy, as from `fork_many`."""
        (child,) = await self.fork_many(
            1,
            names=None if name is None else [name],
            allow=allow,
            deny=deny,
            secrets=secrets,
            env=env,
            labels=labels,
            ttl=ttl,
            ephemeral=ephemeral,
            wait=wait,
        )
        return child

    async def policy(self) -> Policy:
        return Policy.from_wire(await self._scope.call("policy.get", {}))

    async def set_policy(self, *, allow: Sequence[str] = (), deny: Sequence[str] = ()) -> Policy:
        """Replaces all its rules. Connections that lose theirs are closed."""
        params = {"allow": allow, "deny": deny}
        policy = Policy.from_wire(await self._scope.call("policy.set", params))
        warn(policy.warnings)
        return policy

    async def grants(self) -> Grants:
        return Grants.from_wire(await self._scope.call("grant.get", {}))

    async def set_grants(self, secrets: Sequence[str]) -> Grants:
        """Replaces the secrets that it may use. Each is `NAME` or `NAME:ENV`."""
        grants = Grants.from_wire(await self._scope.call("grant.set", {"secrets": secrets}))
        warn(grants.warnings)
        return grants

    async def connect(
        self, port: int, *, address: str | None = None, service: bool = False
    ) -> sockets.socket:
        """A socket that is joined to a TCP port of the guest. It needs no network rule."""
        params = {"port": port, "address": address, "service": service}
        return sockets.socket(fileno=(await self._scope.call("port.open", params))["descriptor"])

    async def share(self, verbs: Sequence[str]) -> sockets.socket:
        """A new connection that can reach only this sandbox, with only these methods or families.

        Pass it to a child process, with `HUTCH_SOCKET=fd:N`, and then close it.
        """
        return await self.client._share(self.id, verbs)
