"""Dispatch tables for each program that serves. A handler that is missing fails the link."""

import json

from .c_types import comment, join, tag
from .model import Method, Schema

SERVERS = ("daemon", "agent", "egress", "gate", "nursery", "resolver")


def served(schema: Schema, server: str) -> list[Method]:
    calls = [method for method in schema.methods if method.result]
    if server == "daemon":
        return [method for method in calls if method.audience == "public"]
    if server == "agent":
        return [m for m in calls if m.audience == "agent" or m.guest or m.both]
    return [m for m in calls if m.audience == "inner" and m.name.startswith(f"{server}.")]


def handler(method: Method, server: str) -> str:
    return f"{'on' if method.audience == 'inner' else server}_{method.ident}"


def relayed(method: Method, server: str) -> bool:
    return server == "daemon" and method.guest


def header(schema: Schema, server: str) -> str:
    lines = [f"extern const struct rpc_service {server}_service;\n"]
    for method in served(schema, server):
        if not relayed(method, server):
            params = f"const struct {tag(schema, method.params)} *params"
            lines += [
                comment(method.doc),
                f"void {handler(method, server)}(struct rpc_call *call, {params});\n",
            ]
    if server == "daemon":
        lines += [
            comment("Serves every call that is for a guest."),
            "void daemon_relay(struct rpc_call *call, const char *sandbox_name, "
            "const void *params);\n",
            "extern const char daemon_schema_json[];",
        ]
    return join("#pragma once\n", '#include "rpc/peer.h"\n', *lines)


def thunk(schema: Schema, method: Method, server: str) -> str:
    if relayed(method, server):
        sandbox = f"((const struct {tag(schema, method.params)} *)params)->sandbox"
        body = f"daemon_relay(call, {sandbox}, params);"
    else:
        body = f"{handler(method, server)}(call, params);"
    opening = f"static void serve_{method.ident}(struct rpc_call *call, const void *params)"
    return f"{opening}\n{{\n    {body}\n}}\n"


def source(schema: Schema, server: str) -> str:
    methods = sorted(served(schema, server), key=lambda method: method.name)
    lines = [
        f'#include "{server}/routes.h"\n',
        *(thunk(schema, method, server) for method in methods),
        "static const struct rpc_route routes[] = {",
        *(f"    {{&rpc_method_{method.ident}, serve_{method.ident}}}," for method in methods),
        "};\n",
        f"const struct rpc_service {server}_service = {{routes, {len(methods)}}};",
    ]
    if server == "daemon":
        lines.append(f"\nconst char daemon_schema_json[] = {json.dumps(schema.public_json())};")
    return join(*lines)
