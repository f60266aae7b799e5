"""The TypeScript SDK's generated half. Usage: python3 -m generator.typescript OUTPUT_FOLDER"""

import json
import sys
import textwrap
from pathlib import Path

from .model import MAPS, Field, Method, Schema, Struct, load

BANNER = "// Generated from the schema in proto-spec. Do not edit."
# The SDK's handles, and JavaScript itself, have a better claim to the plain names.
RENAMED = {
    "sandbox": "SandboxInfo",
    "process": "ProcessInfo",
    "file": "FileInfo",
    "error": "ErrorInfo",
    "source": "SandboxSource",
}
SCALAR_TYPES = {
    "bool": "boolean",
    "u32": "number",
    "u64": "number",
    "f64": "number",
    "str": "string",
    "name": "string",
    "os": "string",
    "upload": "Source",
    "download": "Sink",
}


def pascal(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def camel(name: str) -> str:
    return name[0] + pascal(name)[1:]


def type_name(name: str) -> str:
    return RENAMED.get(name, pascal(name))


def join(*parts: str) -> str:
    return "\n".join((BANNER, *parts)) + "\n"


def comment(text: str, indent: str = "") -> str:
    lines = textwrap.wrap(text.replace("*/", "*\\/"), 92)
    if len(lines) == 1:
        return f"{indent}/** {lines[0]} */"
    return textwrap.indent("\n".join(("/**", *(f" * {line}" for line in lines), " */")), indent)


def calls(schema: Schema) -> list[Method]:
    """Node cannot receive a descriptor, so a method that returns one is left out."""
    return [
        method
        for method in schema.public_calls()
        if all(field.name != "descriptor" for field in schema.structs[str(method.result)].fields)
    ]


def received(schema: Schema) -> set[str]:
    """The structs that can be part of a result."""
    found: set[str] = set()
    waiting = [str(method.result) for method in schema.public_calls()]
    while waiting:
        if (name := waiting.pop()) in schema.structs and name not in found:
            found.add(name)
            waiting += (field.type for field in schema.structs[name].fields)
    return found


def field_type(field: Field, is_received: bool) -> str:
    if field.type == "bytes":
        return "Buffer" if is_received else "Data"
    if field.type in MAPS:
        return f"Readonly<Record<string, string{' | undefined' * (field.type == 'env')}>>"
    item = SCALAR_TYPES.get(field.type, type_name(field.type))
    return f"readonly {item}[]" if field.list else item


def interface(struct: Struct, is_received: bool) -> str:
    name = type_name(struct.name)
    if not struct.fields:
        return f"{comment(struct.doc)}\nexport type {name} = Record<string, never>;\n"
    lines = [comment(struct.doc), f"export interface {name} {{"]
    for field in struct.fields:
        spelling = field_type(field, is_received)
        member = f"?: {spelling} | undefined" if field.optional else f": {spelling}"
        lines += [comment(field.doc, "  "), f"  {camel(field.name)}{member};"]
    return "\n".join((*lines, "}\n"))


def union(name: str, doc: str, values: dict[str, str]) -> str:
    members = (f'{comment(text, "  ")}\n  | "{value}"' for value, text in values.items())
    opening = comment(f"{doc} A later daemon may have more values.")
    return "\n".join((opening, f"export type {type_name(name)} =", *members)) + ";\n"


def types(schema: Schema) -> str:
    results = received(schema)
    return join(
        'import type { Data, Sink, Source } from "../streams.js";\n',
        union("code", "What went wrong.", {error.name: error.doc for error in schema.errors}),
        *(union(enum.name, enum.doc, enum.values) for enum in schema.enums.values()),
        *(interface(struct, struct.name in results) for struct in schema.public_structs()),
    )


def errors(schema: Schema) -> str:
    classes = (
        f"{comment(error.doc)}\n"
        f"export class {pascal(error.name)}Error extends HutchError {{\n"
        "  constructor(message: string, options?: ErrorOptions) {\n"
        f'    super("{error.name}", message, {json.dumps(error.retryable)}, options);\n'
        "  }\n}\n"
        for error in schema.errors
    )
    return join('import { HutchError } from "../error.js";\n', *classes)


def tables(schema: Schema) -> str:
    def row(field: Field) -> str:
        keys = {"name": camel(field.name), "key": field.name, "type": field.type}
        return f"    {json.dumps(keys | {'list': field.list, 'optional': field.optional})},"

    def struct_rows(struct: Struct) -> str:
        return "\n".join((f'  ["{struct.name}", [', *map(row, struct.fields), "  ]],"))

    return join(
        'import type { Field, Signature } from "../codec.js";',
        'import type { HutchError } from "../error.js";',
        'import * as errors from "./errors.js";\n',
        "/** The protocol that this package was built for. */",
        f"export const PROTOCOL: number = {schema.protocol};\n",
        "export const structs = new Map<string, readonly Field[]>([",
        *map(struct_rows, schema.public_structs()),
        "]);\n",
        "export const signatures = new Map<string, Signature>([",
        *(
            f'  ["{m.name}", {json.dumps({"params": m.params, "result": m.result or "empty"})}],'
            for m in schema.methods
            if m.audience == "public"
        ),
        "]);\n",
        "export const errorClasses = new Map<string, new (message: string) => HutchError>([",
        *(f'  ["{error.name}", errors.{pascal(error.name)}Error],' for error in schema.errors),
        "]);",
    )


def api(schema: Schema) -> str:
    def entry(method: Method) -> str:
        params, result = type_name(method.params), type_name(str(method.result))
        return f'  "{method.name}": {{ params: t.{params}; result: t.{result} }};'

    def function(method: Method) -> str:
        params, result = type_name(method.params), type_name(str(method.result))
        default = " = {}" * all(field.optional for field in schema.structs[method.params].fields)
        return (
            f"\n{comment(f'`{method.name}`: {method.doc}', '  ')}\n"
            f"  {camel(method.ident)}(params: t.{params}{default}, options?: CallOptions): "
            f"Promise<t.{result}> {{\n"
            f'    return this.#call("{method.name}", params, options);\n  }}'
        )

    return join(
        'import type { CallOptions } from "../waiting.js";',
        'import type * as t from "./types.js";\n',
        "export interface Methods {",
        *map(entry, calls(schema)),
        "}\n",
        "export type Method = keyof Methods;",
        'export type Params<M extends Method> = Methods[M]["params"];',
        'export type Reply<M extends Method> = Methods[M]["result"];',
        "type Call = <M extends Method>(method: M, params: Params<M>, options?: CallOptions) =>",
        "  Promise<Reply<M>>;\n",
        "/** Every method of the protocol. */",
        "export class Api {\n  readonly #call: Call;\n",
        "  constructor(call: Call) {\n    this.#call = call;\n  }",
        *map(function, calls(schema)),
        "}",
    )


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    schema = load(Path(__file__).parents[1])
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for module in (types, errors, tables, api):
        (folder / f"{module.__name__}.ts").write_text(module(schema), encoding="utf-8")


if __name__ == "__main__":
    main()
