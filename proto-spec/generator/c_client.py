"""libhutch's typed stubs: for each public method a callback type, and two ways to call it."""

from .c_types import comment, join, tag
from .model import Method, Schema


def callback_type(schema: Schema, method: Method) -> str:
    return (
        f"typedef void hutch_{method.ident}_fn(\n"
        f"    void *arg, const struct hutch_error *error, {result(schema, method)}result)"
    )


def result(schema: Schema, method: Method) -> str:
    assert method.result
    return f"const struct {tag(schema, method.result)} *"


def blocking(schema: Schema, method: Method) -> str:
    return (
        f"int hutch_{method.ident}(\n"
        f"    struct hutch *hutch, const struct {tag(schema, method.params)} *params,\n"
        f"    {result(schema, method)}*result)"
    )


def asynchronous(schema: Schema, method: Method) -> str:
    return (
        f"uint32_t hutch_{method.ident}_async(\n"
        f"    struct hutch *hutch, const struct {tag(schema, method.params)} *params,\n"
        f"    hutch_{method.ident}_fn *done, void *arg)"
    )


def declarations(schema: Schema, method: Method) -> str:
    forms = (f"{form(schema, method)};\n" for form in (blocking, callback_type, asynchronous))
    return comment(f"`{method.name}`: {method.doc}") + "\n" + "".join(forms)


def definitions(schema: Schema, method: Method) -> str:
    name = method.ident
    return f"""\
{blocking(schema, method)}
{{
    const void *copy = NULL;
    int status = call_wait(hutch, &rpc_method_{name}, params, result ? &copy : NULL);

    if (result)
        *result = copy;
    return status;
}}

static void deliver_{name}(
    const struct callback *callback, const struct hutch_error *error, const void *result)
{{
    ((hutch_{name}_fn *)callback->done)(callback->arg, error, result);
}}

{asynchronous(schema, method)}
{{
    struct callback callback = {{deliver_{name}, (void (*)(void))done, arg}};

    return call_start(hutch, &rpc_method_{name}, params, done ? &callback : NULL);
}}
"""


def header(schema: Schema) -> str:
    return join(
        "#pragma once\n",
        comment("Include <hutch/hutch.h>, which has the rules that all of these follow.") + "\n",
        "#include <hutch/types.h>\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        "struct hutch;\n",
        *(declarations(schema, method) for method in schema.public_calls()),
        "#ifdef __cplusplus\n}\n#endif",
    )


def source(schema: Schema) -> str:
    return join(
        '#include "clients/c/client.h"\n',
        *(definitions(schema, method) for method in schema.public_calls()),
    )


def version_script(schema: Schema) -> str:
    """A symbol's version is the protocol that brought its method. A name beats a pattern."""
    nodes = ["HUTCH_1 { global: hutch_*; local: *; };"]
    for protocol in range(2, schema.protocol + 1):
        new = [method.ident for method in schema.public_calls() if method.since == protocol]
        names = "".join(f" hutch_{name}; hutch_{name}_async;" for name in new)
        nodes.append(f"HUTCH_{protocol} {{{names} }} HUTCH_{protocol - 1};")
    return join(*nodes)
