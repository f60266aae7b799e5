"""The tables that drive src/rpc's one encoder and one decoder."""

from collections.abc import Iterable

from .c_types import join, member, struct_declaration, tag
from .model import Field, Method, Schema, Struct

NAME_MAX = 64


def enums(schema: Schema) -> dict[str, list[str]]:
    named = {enum.name: list(enum.values) for enum in schema.enums.values()}
    return {"code": [error.name for error in schema.errors], **named}


def enum_table(name: str, values: Iterable[str]) -> str:
    names = ["unknown", *values]
    quoted = ", ".join(f'"{value}"' for value in names)
    return (
        f"const struct rpc_enum rpc_enum_{name} = "
        f"{{(const char *const[]){{{quoted}}}, {len(names)}}};"
    )


def field_row(schema: Schema, struct: Struct, field: Field) -> str:
    row = {
        "name": f'"{field.name}"',
        "offset": f"offsetof(struct {tag(schema, struct.name)}, {member(field)})",
        "optional": int(field.optional),
        "list": int(field.list),
        "min": field.min,
        "max": field.max or (NAME_MAX if field.type == "name" and not field.list else 0),
        "item_max": field.item_max,
        "since": field.since,
    }
    if field.type in schema.structs:
        row |= {"kind": "RPC_STRUCT", "type": f"&rpc_type_{field.type}"}
    elif field.type in enums(schema):
        row |= {"kind": "RPC_ENUM", "names": f"&rpc_enum_{field.type}"}
    else:
        row |= {"kind": f"RPC_{field.type.upper()}"}
    return (
        "        {" + ", ".join(f".{key} = {value}" for key, value in row.items() if value) + "},"
    )


def struct_table(schema: Schema, struct: Struct) -> str:
    rows = [field_row(schema, struct, field) for field in struct.fields]
    fields = ["    .fields = (const struct rpc_field[]){", *rows, "    },"] if rows else []
    return "\n".join(
        (
            f"const struct rpc_type rpc_type_{struct.name} = {{",
            f"    .size = sizeof(struct {tag(schema, struct.name)}),",
            f"    .field_count = {len(rows)},",
            *fields,
            "};",
        )
    )


def method_table(method: Method) -> str:
    result = f"&rpc_type_{method.result}" if method.result else "NULL"
    return (
        f"const struct rpc_method rpc_method_{method.ident} = "
        f'{{"{method.name}", &rpc_type_{method.params}, {result}, '
        f"RPC_ACCESS_{method.access.upper()}}};"
    )


def header(schema: Schema) -> str:
    private = [struct for struct in schema.structs.values() if struct.audience != "public"]
    return join(
        "#pragma once\n",
        '#include "rpc/type.h"\n',
        "#include <hutch/types.h>\n",
        *(struct_declaration(schema, struct) for struct in private),
        *(f"extern const struct rpc_enum rpc_enum_{name};" for name in enums(schema)),
        *(f"extern const struct rpc_type rpc_type_{name};" for name in schema.structs),
        *(f"extern const struct rpc_method rpc_method_{m.ident};" for m in schema.methods),
        "\nbool rpc_code_is_retryable(enum hutch_code code);",
    )


def source(schema: Schema) -> str:
    retryable = [f"code == HUTCH_ERR_{e.name.upper()}" for e in schema.errors if e.retryable]
    return join(
        '#include "rpc/schema.h"\n',
        *(enum_table(*item) for item in enums(schema).items()),
        *(struct_table(schema, struct) for struct in schema.structs.values()),
        *(method_table(method) for method in schema.methods),
        "\nbool rpc_code_is_retryable(enum hutch_code code)",
        f"{{\n    return {' || '.join(retryable)};\n}}",
    )
