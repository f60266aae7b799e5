"""The schema as checked Python values."""

import json
import tomllib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

FILES = (
    "wire",
    "sandbox",
    "state",
    "archive",
    "guest",
    "file",
    "port",
    "stats",
    "network",
    "secret",
    "image",
    "space",
    "tenant",
    "operations",
    "daemon",
    "agent",
    "gate",
    "unpacker",
    "stored",
)
SCALARS = ("bool", "u32", "u64", "f64", "str", "name", "os", "bytes", "upload", "download")
MAPS = ("pairs", "env")
ACCESS = ("anyone", "sandbox", "tenant", "operator")
SECTIONS = {"audience", "protocol", "error", "enum", "struct", "mixin", "method", "notification"}

Table = dict[str, Any]


class SchemaError(Exception):
    """The schema contradicts itself or the notation."""


@dataclass
class Field:
    name: str
    type: str
    optional: bool
    list: bool
    doc: str
    min: int = 0
    max: int = 0
    item_max: int = 0
    since: int = 1


@dataclass
class Struct:
    name: str
    audience: str
    doc: str
    fields: list[Field]
    inline: bool = False


@dataclass
class Enum:
    name: str
    doc: str
    values: dict[str, str]


@dataclass
class Error:
    name: str
    doc: str
    retryable: bool = False


@dataclass
class Method:
    name: str
    audience: str
    doc: str
    params: str
    result: str | None  # None for a notification
    guest: bool = False
    both: bool = False
    since: int = 1
    access: str = "tenant"

    @property
    def ident(self) -> str:
        return self.name.replace(".", "_")


@dataclass
class Schema:
    protocol: int = 0
    errors: list[Error] = field(default_factory=list)
    enums: dict[str, Enum] = field(default_factory=dict)
    structs: dict[str, Struct] = field(default_factory=dict)
    methods: list[Method] = field(default_factory=list)

    def public_structs(self) -> list[Struct]:
        return [struct for struct in self.structs.values() if struct.audience == "public"]

    def public_calls(self) -> list[Method]:
        return [method for method in self.methods if method.audience == "public" and method.result]

    def public_json(self) -> str:
        """What `daemon.schema` returns."""

        def describe(item: Method | Struct, *keys: str) -> Table:
            return {key: asdict(item)[key] for key in keys}

        document = {
            "protocol": self.protocol,
            "errors": {e.name: {"doc": e.doc, "retryable": e.retryable} for e in self.errors},
            "enums": {e.name: {"doc": e.doc, "values": e.values} for e in self.enums.values()},
            "structs": {s.name: describe(s, "doc", "fields") for s in self.public_structs()},
            "methods": {
                m.name: describe(m, "doc", "params", "result", "since", "access")
                for m in self.methods
                if m.audience == "public"
            },
        }
        return json.dumps(document, separators=(",", ":"))


def read_field(name: str, table: Table) -> Field:
    options = dict(table)
    spelling = options.pop("type")
    bare = spelling.removesuffix("?")
    return Field(name, bare.strip("[]"), spelling != bare, bare.startswith("["), **options)


def add_struct(schema: Schema, struct: Struct) -> str:
    if struct.name in schema.structs or struct.name in schema.enums:
        raise SchemaError(f"type {struct.name} is defined twice")
    schema.structs[struct.name] = struct
    return struct.name


def read_method(schema: Schema, document: Table, name: str, table: Table, call: bool) -> Method:
    options = dict(table)
    audience = document["audience"]

    def resolve(role: str, spelling: str | Table) -> str:
        if isinstance(spelling, str):
            return spelling
        if not spelling:
            return "empty"
        fields = [read_field(*item) for item in spelling.items()]
        ident = f"{name.replace('.', '_')}_{role}"
        return add_struct(schema, Struct(ident, audience, f"`{name}`: {role}.", fields, True))

    if options.get("guest"):
        options["access"] = "sandbox"
    params = options.pop("params", {})
    for mixin in reversed(options.pop("mixins", [])):
        params = document["mixin"][mixin] | params
    return Method(
        name,
        audience,
        params=resolve("params", params),
        result=resolve("result", options.pop("result", {})) if call else None,
        **options,
    )


def read_document(schema: Schema, document: Table) -> None:
    if unknown := set(document) - SECTIONS:
        raise SchemaError(f"unknown section {unknown.pop()}")
    schema.protocol = document.get("protocol", schema.protocol)
    schema.errors += [Error(name, **table) for name, table in document.get("error", {}).items()]
    for name, table in document.get("enum", {}).items():
        schema.enums[name] = Enum(name, **table)
    for name, table in document.get("struct", {}).items():
        fields = [read_field(*item) for item in table.get("fields", {}).items()]
        add_struct(schema, Struct(name, document["audience"], table["doc"], fields))
    for section in ("method", "notification"):
        for name, table in document.get(section, {}).items():
            schema.methods.append(read_method(schema, document, name, table, section == "method"))


def names_a_sandbox(params: Struct) -> bool:
    """Whether the daemon can hold a call to one sandbox by its parameters alone."""
    named = [item for item in params.fields if item.name in ("sandbox", "snapshot")]
    return bool(named) and not any(item.name == "snapshot" and item.optional for item in named)


def check(schema: Schema) -> None:
    known = {*SCALARS, *MAPS, "code", *schema.enums, *schema.structs}
    for struct in schema.structs.values():
        if len(struct.fields) > 64:
            raise SchemaError(f"{struct.name} has more than 64 fields")
        if struct.fields != sorted(struct.fields, key=lambda item: item.since):
            raise SchemaError(f"{struct.name}: a new field belongs after all the older ones")
        for item in struct.fields:
            where = f"{struct.name}.{item.name}"
            if item.type not in known:
                raise SchemaError(f"{where} has the unknown type {item.type}")
            if item.list and item.type not in {"str", "name", "os", *schema.structs}:
                raise SchemaError(f"{where}: a list holds strings or structs")
            if item.since > 1 and not item.optional:
                raise SchemaError(f"{where} came after protocol 1, so it must be optional")
    for method in schema.methods:
        for name in filter(None, (method.params, method.result)):
            if name not in schema.structs:
                raise SchemaError(f"{method.name} uses the unknown struct {name}")
        first = [item.name for item in schema.structs[method.params].fields[:1]]
        if method.guest and first != ["sandbox"]:
            raise SchemaError(f"{method.name} is relayed, so its first field must be `sandbox`")
        if method.access not in ACCESS:
            raise SchemaError(f"{method.name}: access is one of {', '.join(ACCESS)}")
        if method.access == "sandbox" and not names_a_sandbox(schema.structs[method.params]):
            raise SchemaError(f"{method.name} is for one sandbox, so it must name it or a snapshot")


def load(folder: Path) -> Schema:
    schema = Schema()
    for name in FILES:
        try:
            read_document(schema, tomllib.loads((folder / f"{name}.toml").read_text("utf-8")))
        except (SchemaError, tomllib.TOMLDecodeError, KeyError, TypeError) as error:
            raise SchemaError(f"{name}.toml: {error}") from error
    check(schema)
    return schema
