"""Between Python's values and the wire's."""

import enum
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, fields
from typing import Any, Protocol

OsString = str | bytes | os.PathLike[str]
Data = bytes | bytearray | memoryview | str
Sink = Callable[[bytes], object]
Wire = dict[str, Any]


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | str: ...


class OpenEnum(str, enum.Enum):
    """Equal to its value, and with room for values that are newer than this package."""

    @classmethod
    def _missing_(cls, value: object) -> "OpenEnum | None":
        if not isinstance(value, str):
            return None
        member = str.__new__(cls, value)
        member._name_, member._value_ = value.upper(), value
        return member

    def __str__(self) -> str:
        return str.__str__(self)


@dataclass(slots=True)
class Struct:
    def to_wire(self) -> Wire:
        values = {field.name.rstrip("_"): getattr(self, field.name) for field in fields(self)}
        return {key: v for key, v in values.items() if v is not None and v is not False}


def packable(value: object) -> object:
    """What MessagePack should write for a value that it does not know."""
    if isinstance(value, Struct):
        return value.to_wire()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | Set):
        return list(value)
    if isinstance(value, int):
        raise OverflowError(f"{value} does not fit in 64 bits")
    raise TypeError(f"cannot send a {type(value).__name__} to hutchd")


def os_string(value: str | bytes) -> str:
    """Bytes that are not UTF-8 become surrogates, as in `os`, and go back as they came."""
    return value if isinstance(value, str) else value.decode("utf-8", "surrogateescape")


def environment(wire: Mapping[str | bytes, str | bytes]) -> dict[str, str]:
    return {os_string(key): os_string(value) for key, value in wire.items()}


def as_bytes(data: Data) -> bytes:
    if isinstance(data, str):
        return data.encode("utf-8", "surrogateescape")
    return data if isinstance(data, bytes) else bytes(memoryview(data))


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds * 1000)


def deadline_in(seconds: float | None) -> float | None:
    return None if seconds is None else time.monotonic() + seconds


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)
