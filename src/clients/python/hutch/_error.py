"""What every error has in common. The classes for each code are generated into `errors`."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

_classes: dict[str, type["Error"]] = {}


def printable(text: str) -> str:
    """A message may quote a guest, and a traceback reaches a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Error(Exception):
    """Why a call failed. A code that is newer than this package comes as this class itself."""

    code: str = "internal"
    """Stable; for programs."""
    retryable: bool = False
    """Whether the same call may succeed later."""

    def __init_subclass__(cls) -> None:
        if "code" in vars(cls):
            _classes.setdefault(cls.code, cls)

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        return printable(self.message)


class HutchWarning(UserWarning):
    """A call succeeded, but may not do what was meant."""


def error_from_wire(wire: Mapping[str, Any]) -> Error:
    error = _classes.get(wire["code"], Error)(wire["message"])
    error.code, error.retryable = wire["code"], wire["retryable"]
    return error


def warn(messages: Iterable[str] | None, depth: int = 1) -> None:
    """`depth` counts the SDK's own frames above the user's."""
    for message in messages or ():
        warnings.warn(printable(message), HutchWarning, stacklevel=depth + 2)
