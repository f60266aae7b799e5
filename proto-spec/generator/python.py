"""The Python SDK's types, errors and typed calls. Its build back end asks for them."""

import keyword
import textwrap

from .model import Field, Method, Schema, SchemaError, Struct

NOTICE = "# Generated from the schema in proto-spec.\n"
# The plain names belong to the SDK's handles.
RENAMED = {name: f"{name.title()}Info" for name in ("sandbox", "process", "file", "error")}
# For each basic type: what a result holds, and what a parameter takes.
BASIC = {
    "bool": ("bool", "bool"),
    "u32": ("int", "int"),
    "u64": ("int", "int"),
    "f64": ("float", "float"),
    "str": ("str", "str"),
    "name": ("str", "str"),
    "code": ("str", "str"),
    "os": ("str", "OsString"),
    "bytes": ("builtins.bytes", "builtins.bytes | str"),
    "pairs": ("dict[str, str]", "Mapping[str, str]"),
    "env": ("dict[str, str]", "Mapping[str, OsString]"),
    "upload": ("int", "AsyncSource"),
    "download": ("int", "Sink"),
}


def class_name(name: str) -> str:
    return RENAMED.get(name, name.title().replace("_", ""))


def attribute(field: Field) -> str:
    return field.name + "_" * (keyword.iskeyword(field.name) or field.name == "self")


def docstring(depth: int, *paragraphs: str) -> str:
    text = "\n\n".join(textwrap.fill(p, 92, break_long_words=False) for p in paragraphs)
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return textwrap.indent(f'"""{text}"""', "    " * depth)


def exports(names: list[str]) -> str:
    return "__all__ = [\n" + "".join(f'    "{name}",\n' for name in names) + "]"


def module(head: str, blocks: list[str]) -> str:
    return NOTICE + "\n\n\n".join([textwrap.dedent(head).strip(), *blocks]) + "\n"


def member(field: Field) -> str:
    kind = BASIC[field.type][0] if field.type in BASIC else class_name(field.type)
    kind = f"list[{kind}]" if field.list else kind
    if field.optional:
        kind += " = False" if kind == "bool" else " | None = None"
    return f"    {attribute(field)}: {kind}\n{docstring(1, field.doc)}"


def decoded(schema: Schema, field: Field) -> str:
    """The expression that takes the field from the map `wire`."""
    convert = {"os": "os_string", "env": "environment"}.get(field.type)
    if field.type in schema.enums:
        convert = class_name(field.type)
    elif field.type in schema.structs:
        convert = f"{class_name(field.type)}.from_wire"

    key = f'"{field.name}"'
    if not convert:
        default = ", False" * (field.type == "bool")
        return f"wire.get({key}{default})" if field.optional else f"wire[{key}]"
    value = f"list(map({convert}, wire[{key}]))" if field.list else f"{convert}(wire[{key}])"
    return f"None if wire.get({key}) is None else {value}" if field.optional else value


def struct_class(schema: Schema, struct: Struct) -> str:
    name = class_name(struct.name)
    lines = [
        "@dataclass(slots=True, kw_only=True)",
        f"class {name}(Struct):",
        docstring(1, struct.doc),
        "",
        *map(member, struct.fields),
        "",
        "    @classmethod",
        f"    def from_wire(cls, wire: Mapping[str, Any]) -> {name}:",
        "        return cls(",
        *(f"            {attribute(f)}={decoded(schema, f)}," for f in struct.fields),
        "        )",
    ]
    return "\n".join(lines)


def value_structs(schema: Schema) -> list[Struct]:
    """Those that are a result or a field. Parameters become keyword arguments."""
    used = {method.result for method in schema.public_calls()}
    used |= {field.type for struct in schema.public_structs() for field in struct.fields}
    params = {method.params for method in schema.methods}
    return [
        struct
        for struct in schema.public_structs()
        if struct.fields and (struct.name in used or struct.name not in params)
    ]


def types(schema: Schema) -> str:
    head = '''
        """Every result and enum of the protocol."""

        from __future__ import annotations

        import builtins
        from collections.abc import Mapping
        from dataclasses import dataclass
        from typing import Any

        from ._values import OpenEnum, Struct, environment, os_string
    '''
    structs = value_structs(schema)
    public = {field.type for struct in schema.public_structs() for field in struct.fields}
    enums = [enum for enum in schema.enums.values() if enum.name in public]
    blocks = [exports([class_name(n) for n in [e.name for e in enums] + [s.name for s in structs]])]
    for enum in enums:
        lines = [f"class {class_name(enum.name)}(OpenEnum):", docstring(1, enum.doc), ""]
        for value, doc in enum.values.items():
            lines += [f'    {value.upper()} = "{value}"', docstring(1, doc)]
        blocks.append("\n".join(lines))
    return module(head, blocks + [struct_class(schema, struct) for struct in structs])


def errors(schema: Schema) -> str:
    head = '''
        """A class for each of the protocol's error codes."""

        from ._error import Error as Error
    '''
    blocks = [exports(["Error", *(class_name(error.name) for error in schema.errors)])]
    for error in schema.errors:
        bases = "Error, TimeoutError" if error.name == "timeout" else "Error"
        blocks.append(
            f"class {class_name(error.name)}({bases}):\n{docstring(1, error.doc)}\n\n"
            f'    code = "{error.name}"\n    retryable = {error.retryable}'
        )
    return module(head, blocks)


def parameter(schema: Schema, field: Field) -> str:
    if field.type in BASIC:
        kind = BASIC[field.type][1]
    else:
        kind = f"types.{class_name(field.type)}" + " | str" * (field.type in schema.enums)
    kind = f"Sequence[{kind}]" if field.list else kind
    return f"{attribute(field)}: {kind}" + " | None = None" * field.optional


def call(schema: Schema, method: Method) -> str:
    assert method.result
    fields = schema.structs[method.params].fields
    uploads = [field.name for field in fields if field.type == "upload"]
    downloads = tuple(field.name for field in fields if field.type == "download")
    if len(uploads) > 1:
        raise SchemaError(f"{method.name} has two uploads, and the Python SDK feeds one to a call")

    empty = not schema.structs[method.result].fields
    result = "None" if empty else f"types.{class_name(method.result)}"
    streams = f", upload={uploads[0]!r}" if uploads else ""
    streams += f", downloads={downloads!r}" if downloads else ""
    request = f'await self._call("{method.name}", _params{streams})'
    lines = [
        f"    async def {method.ident}(",
        "        self," + "\n        *," * bool(fields),
        *(f"        {parameter(schema, field)}," for field in fields),
        f"    ) -> {result}:",
        docstring(2, method.doc, *(f"{attribute(field)}: {field.doc}" for field in fields)),
        "        _params: dict[str, Any] = {",
        *(f'            "{field.name}": {attribute(field)},' for field in fields),
        "        }",
        f"        {request}" if empty else f"        return {result}.from_wire({request})",
    ]
    return "\n".join(lines)


def calls(schema: Schema) -> str:
    head = '''
        """A typed call for every public method."""

        from __future__ import annotations

        import builtins
        from collections.abc import Mapping, Sequence
        from typing import TYPE_CHECKING, Any

        from .. import types
        from .._values import OsString, Sink
        from .runtime import AsyncSource

        if TYPE_CHECKING:
            from .client import AsyncClient
    '''
    opening = '''\
class AsyncApi:
    """The protocol as it is. An upload takes a source, and a download a function of bytes."""

    def __init__(self, client: AsyncClient) -> None:
        self._call = client.call'''
    methods = [call(schema, method) for method in schema.public_calls()]
    return module(head, ["\n\n".join([opening, *methods])])
