#!/usr/bin/env python3
"""Turn the schema into C and into the reference. Usage: generate.py OUTPUT_FOLDER"""

import sys
from pathlib import Path

from generator import c_client, c_routes, c_tables, c_types, model, reference


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        schema = model.load(Path(__file__).parent)
    except model.SchemaError as error:
        sys.exit(f"generate.py: {error}")

    outputs = {
        "hutch/codes.h": c_types.codes_header(schema),
        "hutch/types.h": c_types.public_header(schema),
        "hutch/calls.h": c_client.header(schema),
        "clients/c/calls.c": c_client.source(schema),
        "clients/c/libhutch.map": c_client.version_script(schema),
        "rpc/schema.h": c_tables.header(schema),
        "rpc/schema.c": c_tables.source(schema),
        "api.md": reference.markdown(schema),
    }
    for server in c_routes.SERVERS:
        outputs[f"{server}/routes.h"] = c_routes.header(schema, server)
        outputs[f"{server}/routes.c"] = c_routes.source(schema, server)
    for name, text in outputs.items():
        path = Path(sys.argv[1], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
