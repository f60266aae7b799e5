"""The ways to start a command in a sandbox."""

import os
from collections.abc import Mapping, Sequence

from .._output import OUTPUT_MAX, Result
from .._values import Data, OsString, Wire, as_bytes, milliseconds
from ..errors import InvalidArgument
from ..types import Ending, ProcessInfo
from .process import AsyncProcess
from .runtime import AsyncSource
from .scope import AsyncScope

Command = str | Sequence[OsString]
Environment = Mapping[str, OsString]


def command_params(
    command: Command,
    env: Environment | None,
    cwd: OsString | None,
    user: str | None,
    timeout: float | None,
    terminal: tuple[int, int] | None,
) -> Wire:
    return {
        "argv": ["/bin/sh", "-c", command] if isinstance(command, str) else command,
        "env": env,
        "cwd": cwd,
        "user": user,
        "timeout_ms": milliseconds(timeout),
        "terminal": terminal and dict(zip(("rows", "columns"), terminal, strict=True)),
    }


def new_id() -> str:
    """With an id of our own choosing, a command can be found again whenever its call is cut off."""
    return os.urandom(8).hex()


class AsyncCommands:
    _scope: AsyncScope

    async def run(
        self,
        command: Command,
        *,
        stdin: AsyncSource | None = None,
        env: Environment | None = None,
        cwd: OsString | None = None,
        user: str | None = None,
        timeout: float | None = None,
        check: bool = False,
        terminal: tuple[int, int] | None = None,
        no_orphans: bool = False,
        id: str | None = None,
        max_output: int = OUTPUT_MAX,
    ) -> Result:
        """Runs a command to its end. Interrupting or cancelling this kills it.

        command: a string for the guest's `/bin/sh`, or a program and its arguments.
        stdin: text, bytes, an open file or an iterable.
        timeout: after this many seconds, kill it with its descendants and raise `CommandTimedOut`.
        check: raise `CommandFailed` unless it exits with 0.
        terminal: give it one of these rows and columns, in place of pipes.
        no_orphans: when it ends, kill what it leaves behind.
        id: its name for `process`.
        max_output: keep the newest so many bytes of each output.
        """
        params = command_params(command, env, cwd, user, timeout, terminal)
        async with AsyncProcess(self._scope, id or new_id(), source=stdin) as process:
            await process._run(params | {"no_orphans": no_orphans or None})
            result = await process.wait(max_output=max_output)
        return result.check() if check or result.ending is Ending.TIMED_OUT else result

    async def stream(
        self,
        command: Command,
        *,
        stdin: AsyncSource | None = None,
        keep_stdin: bool = False,
        env: Environment | None = None,
        cwd: OsString | None = None,
        user: str | None = None,
        timeout: float | None = None,
        terminal: tuple[int, int] | None = None,
        no_orphans: bool = False,
        service: bool = False,
        id: str | None = None,
    ) -> AsyncProcess:
        """Starts a command as `run` does, and returns it to be read as it goes.

        Closing the handle, or losing this program, kills it. If it cannot start, the first read
        says why.

        keep_stdin: leave its input open for `write`, as a terminal's is.
        service: it does not keep the sandbox awake.
        """
        if keep_stdin and stdin is not None:
            raise InvalidArgument("give stdin, or keep_stdin and then write, but not both")
        feeds = keep_stdin or bool(terminal)
        process = AsyncProcess(
            self._scope, id or new_id(), feeds=feeds, source=stdin, service=service
        )
        params = command_params(command, env, cwd, user, timeout, terminal)
        await process._run(params | {"no_orphans": no_orphans, "service": service})
        return process

    async def start(
        self,
        command: Command,
        *,
        stdin: Data | None = None,
        keep_stdin: bool = False,
        env: Environment | None = None,
        cwd: OsString | None = None,
        user: str | None = None,
        timeout: float | None = None,
        terminal: tuple[int, int] | None = None,
        no_orphans: bool = False,
        service: bool = False,
        id: str | None = None,
    ) -> AsyncProcess:
        """Starts a command in the background, where it outlives its handle and this program.

        Until the handle first reads or writes, the guest keeps only the newest MiB of each output.
        """
        feeds = keep_stdin or (bool(terminal) and stdin is None)
        params = command_params(command, env, cwd, user, timeout, terminal)
        params |= {"process": id, "no_orphans": no_orphans, "service": service}
        params |= {"stdin": None if stdin is None else as_bytes(stdin), "keep_stdin": feeds}
        started = await self._scope.call("process.start", params)
        return AsyncProcess(self._scope, started["process"], feeds=feeds, service=service)

    def process(
        self,
        id: str,
        *,
        offsets: tuple[int, int] = (0, 0),
        keep_stdin: bool = False,
        service: bool = False,
    ) -> AsyncProcess:
        """A handle for a command that is there already.

        offsets: where to go on from, as another handle's `offsets` gave it.
        keep_stdin: become the one handle that feeds it.
        """
        return AsyncProcess(self._scope, id, feeds=keep_stdin, service=service, offsets=offsets)

    async def processes(self) -> list[ProcessInfo]:
        listed = await self._scope.call("process.list", {})
        return list(map(ProcessInfo.from_wire, listed["processes"]))
