"""The schema's types as C declarations."""

import textwrap

from .model import MAPS, Field, Schema, Struct

BANNER = "/* Generated from the schema in proto-spec. Do not edit. */"

SCALAR_TYPES = {
    "bool": "bool ",
    "u32": "uint32_t ",
    "u64": "uint64_t ",
    "f64": "double ",
    "str": "const char *",
    "name": "const char *",
    "os": "const char *",
    "bytes": "struct hutch_bytes ",
    "upload": "uint32_t ",
    "download": "uint32_t ",
}

# <stdio.h> may define these as macros, and C++ wants the headers too.
RESERVED = {"stdin": "stdin_data", "stdout": "stdout_data", "stderr": "stderr_data"}

BASICS = """\
/*
 * An optional field that is zero, NULL or empty is absent. The first member of every enum stands
 * for that, and for a value that is newer than the library. A library that is newer than this
 * header may also give a value beyond the last member.
 */

struct hutch_bytes {
    const void *data;
    size_t size;
};

struct hutch_strings {
    const char *const *items;
    size_t count;
};

struct hutch_pair {
    const char *key, *value;
};

struct hutch_pairs {
    const struct hutch_pair *items;
    size_t count;
};
"""


def join(*parts: str) -> str:
    return "\n".join((BANNER, *parts)) + "\n"


def comment(text: str) -> str:
    lines = textwrap.wrap(text, 94)
    if len(lines) == 1:
        return f"/* {lines[0]} */"
    return "\n".join(("/*", *(f" * {line}" for line in lines), " */"))


def tag(schema: Schema, name: str) -> str:
    """The C name of a struct."""
    audience = schema.structs[name].audience
    return f"hutch_{name}" if audience == "public" else f"{audience}_{name}"


def member(field: Field) -> str:
    return RESERVED.get(field.name, field.name)


def c_type(schema: Schema, field: Field) -> str:
    if field.type in schema.structs:
        pointer = f"const struct {tag(schema, field.type)} *"
        return f"struct {{ {pointer}const *items; size_t count; }} " if field.list else pointer
    if field.list:
        return "struct hutch_strings "
    if field.type in MAPS:
        return "struct hutch_pairs "
    return SCALAR_TYPES.get(field.type, f"enum hutch_{field.type} ")


def struct_declaration(schema: Schema, struct: Struct) -> str:
    members = [f"    {c_type(schema, f)}{member(f)}; /* {f.doc} */" for f in struct.fields]
    opening = f"struct {tag(schema, struct.name)} {{"
    return "\n".join((comment(struct.doc), opening, *(members or ["    char unused;"]), "};\n"))


def enum_declaration(name: str, prefix: str, doc: str, values: dict[str, str]) -> str:
    members = [f"    {prefix}_{value.upper()}, /* {text} */" for value, text in values.items()]
    opening = f"enum hutch_{name} {{"
    return "\n".join((comment(doc), opening, f"    {prefix}_UNKNOWN,", *members, "};\n"))


def codes_header(schema: Schema) -> str:
    codes = {error.name: error.doc for error in schema.errors}
    return join("#pragma once\n", enum_declaration("code", "HUTCH_ERR", "What went wrong.", codes))


def public_header(schema: Schema) -> str:
    return join(
        "#pragma once\n",
        "#include <hutch/codes.h>\n",
        "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n",
        f"#define HUTCH_PROTOCOL {schema.protocol}\n",
        BASICS,
        *(
            enum_declaration(enum.name, f"HUTCH_{enum.name.upper()}", enum.doc, enum.values)
            for enum in schema.enums.values()
        ),
        *(struct_declaration(schema, struct) for struct in schema.public_structs()),
    )
