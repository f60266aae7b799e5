"""What a command wrote, and how it ended."""

import codecs
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ._error import Error, printable
from ._streams import Piece
from ._values import Wire
from .types import Ending

StreamName = Literal["stdout", "stderr"]
STREAMS: dict[str, StreamName] = {"stdout_stream": "stdout", "stderr_stream": "stderr"}
OUTPUT_MAX = 64 << 20
LINE_MAX = 1 << 20
# Calling an enum takes far longer than a look-up.
ENDINGS = {ending.value: ending for ending in Ending}


@dataclass(slots=True)
class Output:
    """A piece of a command's output."""

    stream: StreamName
    data: bytes
    text: str
    """As UTF-8. A character that is split between two pieces comes whole with the second."""
    dropped: int = 0
    """How many bytes before these had left the guest's journal."""


@dataclass(slots=True)
class Line:
    stream: StreamName
    text: str
    """Without its line ending."""


@dataclass(slots=True)
class Result:
    """How a command ended, with the output that had not been read before."""

    exit_code: int
    """As a shell gives it: 128 + n after signal n."""
    ending: Ending
    signal: int | None
    stdout_bytes: bytes
    stderr_bytes: bytes
    stdout_dropped: int
    """Bytes that were lost: they had left the guest's journal, or were over `max_output`."""
    stderr_dropped: int
    duration: float
    """In seconds."""
    cpu_time: float
    peak_memory_bytes: int

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode("utf-8", "replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode("utf-8", "replace")

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and self.ending is Ending.EXITED

    def check(self) -> "Result":
        """Raises `CommandFailed` unless it is `ok`."""
        if self.ok:
            return self
        raise (CommandTimedOut if self.ending is Ending.TIMED_OUT else CommandFailed)(self)


class CommandFailed(Error):
    """A command ran, and did not exit with 0."""

    code = "command_failed"

    def __init__(self, result: Result) -> None:
        how = {
            Ending.SIGNALED: f"was ended by signal {result.signal}",
            Ending.TIMED_OUT: f"timed out after {result.duration:.3g} s, and was killed",
            Ending.OUT_OF_MEMORY: "was killed: the sandbox ran out of memory",
        }.get(result.ending, f"exited with {result.exit_code}")
        last_words = result.stderr_bytes[-1000:].decode("utf-8", "replace").strip()
        super().__init__(f"the command {how}" + f":\n{last_words}" * bool(last_words))
        self.result = result
        self.args = (result,)

    def __str__(self) -> str:
        return "\n".join(map(printable, self.message.split("\n")))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.message!r})"


class CommandTimedOut(CommandFailed, TimeoutError):
    """A command's time ran out. `result` has its output until then."""

    code = "command_timed_out"


class Transcript:
    """The state of reading one of a command's two outputs."""

    def __init__(self, stream: StreamName, offset: int) -> None:
        self.stream = stream
        self.offset = offset  # of the next byte for the user
        self.dropped = 0
        self._kept = bytearray()
        self._undecoded = b""  # the start of a character
        self._line = ""

    def _advance(self, piece: Piece) -> None:
        self.offset += piece.gap + len(piece.data)
        self.dropped += piece.gap

    def decode(self, piece: Piece) -> Output:
        self._advance(piece)
        text = self.flush() if piece.gap else ""
        data = self._undecoded + piece.data
        more, used = codecs.utf_8_decode(data, "replace", False)
        self._undecoded = data[used:]
        return Output(self.stream, piece.data, text + more, piece.gap)

    def flush(self) -> str:
        """Gives up on a character that was cut short."""
        data, self._undecoded = self._undecoded, b""
        return data.decode("utf-8", "replace")

    def split(self, text: str, lines: deque[Line]) -> None:
        *whole, self._line = (self._line + text).split("\n")
        lines.extend(Line(self.stream, line.removesuffix("\r")) for line in whole)
        if len(self._line) >= LINE_MAX:
            lines.extend(self.last_line())

    def last_line(self) -> Iterator[Line]:
        line, self._line = self._line, ""
        if line:
            yield Line(self.stream, line)

    def keep(self, piece: Piece, most: int) -> None:
        """For the result, which gets the newest `most` bytes."""
        self._advance(piece)
        self._kept += piece.data
        if (excess := len(self._kept) - most) > 0:
            del self._kept[:excess]
            self.dropped += excess

    def kept(self) -> bytes:
        return bytes(self._kept)


def result_of(outcome: Wire, stdout: Transcript, stderr: Transcript) -> Result:
    return Result(
        outcome["exit_code"],
        ENDINGS.get(outcome["ending"]) or Ending(outcome["ending"]),
        outcome.get("signal"),
        stdout.kept(),
        stderr.kept(),
        max(stdout.dropped, outcome["stdout_dropped"]),
        max(stderr.dropped, outcome["stderr_dropped"]),
        outcome["duration_us"] / 1e6,
        outcome.get("cpu_us", 0) / 1e6,
        outcome.get("peak_memory_bytes", 0),
    )
