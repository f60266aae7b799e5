"""What the seeds are written in: parts, MessagePack, and values made up from the schema."""

import struct
from pathlib import Path

from generator import model

SPEC = Path(model.__file__).parent.parent
SCHEMA = model.load(SPEC)
METHODS = sorted((method for method in SCHEMA.methods if method.result), key=lambda m: m.name)
SEPARATOR = b"<|>"
CUTS = bytes([1, 7, 2, 30])


def as_bytes(text):
    """Each character of a string is one byte."""
    return text.encode("latin-1") if isinstance(text, str) else text


def parts(*items):
    return SEPARATOR.join(map(as_bytes, items))


def pack(value):
    def head(size, short, limit, long):
        return bytes([short + size]) if size < limit else struct.pack(">BH", long, size)

    match value:
        case None:
            return b"\xc0"
        case bool():
            return b"\xc3" if value else b"\xc2"
        case int() if value < 1 << 16:
            return head(value, 0, 128, 0xCD)
        case int():
            return struct.pack(">BQ", 0xCF, value)
        case float():
            return struct.pack(">Bd", 0xCB, value)
        case str():
            return head(len(value.encode()), 0xA0, 32, 0xDA) + value.encode()
        case bytes():
            return head(len(value), 0, 0, 0xC5) + value
        case list():
            return head(len(value), 0x90, 16, 0xDC) + b"".join(map(pack, value))
    return head(len(value), 0x80, 16, 0xDE) + b"".join(pack(k) + pack(v) for k, v in value.items())


def example(name, /, **overrides):
    """A value of that struct with every field."""
    fields = SCHEMA.structs[name].fields
    return {field.name: example_field(field, i + 1) for i, field in enumerate(fields)} | overrides


def example_field(field, number):
    least = max(field.min, 1)
    size = 1 if field.list else least
    if field.type in SCHEMA.structs:
        item = example(field.type)
    elif field.type in SCHEMA.enums:
        item = next(iter(SCHEMA.enums[field.type].values))
    elif field.type in model.MAPS:
        item = {f"key{i}": "value" for i in range(least)}
    else:
        scalars = {"bool": True, "f64": 1.5, "u32": least, "u64": least, "bytes": b"b" * size}
        scalars |= {"upload": number, "download": number, "code": "busy"}
        item = scalars.get(field.type, "a" * size)
    return [item] * least if field.list else item


def keys(*names):
    return [pack(field.name) for name in names for field in SCHEMA.structs[name].fields]
