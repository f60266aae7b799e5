"""libhutch's typed stubs."""

from .c_types import join
from .model import Schema


def header(schema: Schema) -> str:
    return join("#pragma once")


def source(schema: Schema) -> str:
    return join("#include <hutch/calls.h>")
