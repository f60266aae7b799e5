"""The way to one sandbox, which its handle shares with its files and its processes."""

import os
from collections.abc import Sequence

from .._values import Wire, deadline_in, time_left
from ..errors import Destroyed, Unavailable
from .client import REDIAL_EVERY_S, AsyncClient
from .runtime import Connection, sleep


class AsyncScope:
    def __init__(self, client: AsyncClient, sandbox: str, home: Connection | None = None) -> None:
        """`home` is the connection that an ephemeral sandbox ends with."""
        self.client, self.sandbox, self.home = client, sandbox, home

    async def connection(self, until: float | None = None) -> Connection:
        home = self.home
        if home and home.pid == os.getpid():
            if home.alive():
                return home
            if not self.client._closed:
                raise Destroyed(
                    f"sandbox {self.sandbox} ended with its connection to hutchd; "
                    "one that is made with ephemeral=False outlives a restart"
                ) from home.session.error
        return await self.client._connection(until)

    async def call(
        self, method: str, params: Wire, upload: str | None = None, downloads: Sequence[str] = ()
    ) -> Wire:
        params = {"sandbox": self.sandbox, **params}
        connection = await self.connection()
        return await self.client._call_on(connection, method, params, upload, downloads)

    async def insist(self, method: str, params: Wire) -> Wire:
        """For a call that is safe to repeat, if a daemon goes while it is under way."""
        deadline = deadline_in(self.client.reconnect)
        while True:
            try:
                return await self.call(method, params)
            except Unavailable:
                if not (self.client._may_reconnect() and time_left(deadline)):
                    raise
            await sleep(REDIAL_EVERY_S)
