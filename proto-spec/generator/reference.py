"""The reference, as Markdown."""

from .model import MAPS, SCALARS, Field, Method, Schema, Struct

INTRODUCTION = """\
<!-- Generated from the schema in proto-spec. `make reference` rewrites it. -->
# API reference

Every method of protocol {protocol}. [The wire specification](../proto-spec/wire.md) says how calls
travel, and what each basic type is. A `?` marks a field that may be absent. Limits on a string are
in bytes, and on a list or map in items.
"""
ACCESS = {
    "anyone": " Every connection may call it.",
    "sandbox": " A [restricted](tenants.md#handing-a-connection-on) connection may keep it.",
    "operator": " For operators only.",
}


def type_name(field: Field) -> str:
    basic = field.type in (*SCALARS, *MAPS)
    anchor = "errors" if field.type == "code" else field.type
    name = f"`{field.type}`" if basic else f"[{field.type}](#{anchor})"
    return ("list of " if field.list else "") + name + ("?" if field.optional else "")


def limits(field: Field) -> str:
    parts = []
    if field.max:
        parts.append(f"{field.min} to {field.max}" if field.min else f"up to {field.max}")
    if field.item_max:
        parts.append(f"{field.item_max} bytes each")
    return ", ".join(parts)


def table(heading: str, struct: Struct) -> list[str]:
    rows = [f"| `{f.name}` | {type_name(f)} | {limits(f)} | {f.doc} |" for f in struct.fields]
    return [f"| {heading} | type | limits | |", "|---|---|---|---|", *rows, ""] if rows else []


def method_section(schema: Schema, method: Method) -> list[str]:
    lines = [f"### {method.name}", "", method.doc + ACCESS.get(method.access, ""), ""]
    lines += table("parameter", schema.structs[method.params])
    if method.result and schema.structs[method.result].inline:
        lines += table("result", schema.structs[method.result])
    elif method.result and method.result != "empty":
        lines += [f"Returns [{method.result}](#{method.result}).", ""]
    return lines


def markdown(schema: Schema) -> str:
    lines = [INTRODUCTION.format(protocol=schema.protocol), "## Methods", ""]
    for method in schema.public_calls():
        lines += method_section(schema, method)

    lines += ["## Notifications", ""]
    for method in schema.methods:
        if not method.result:
            lines += method_section(schema, method)

    lines += ["## Types", ""]
    for struct in schema.public_structs():
        if not struct.inline and struct.name not in ("empty", "sandbox_ref"):
            lines += [f"### {struct.name}", "", struct.doc, "", *table("field", struct)]
    for enum in schema.enums.values():
        rows = [f"| `{value}` | {doc} |" for value, doc in enum.values.items()]
        lines += [f"### {enum.name}", "", enum.doc, "", "| value | |", "|---|---|", *rows, ""]

    lines += ["## Errors", "", "| code | retryable | |", "|---|---|---|"]
    lines += [f"| `{e.name}` | {'yes' if e.retryable else 'no'} | {e.doc} |" for e in schema.errors]
    return "\n".join(lines) + "\n"
