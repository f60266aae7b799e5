import json

from .notation import CUTS, METHODS, SCHEMA, SPEC, example, keys, pack

WORDS = [
    *(pack(method.name) for method in SCHEMA.methods),
    *(pack(value) for enum in SCHEMA.enums.values() for value in enum.values),
    *keys(*SCHEMA.structs),
]


def notify(method, **params):
    return pack([2, method, [params]])


def traffic(upload, download):
    return (
        notify("stream.data", stream=upload, offset=0, data=b"x" * 100)
        + notify("stream.data", stream=upload, offset=100, data=b"more")
        + notify("stream.credit", stream=download, bytes=1000)
        + notify("stream.end", stream=upload)
    )


def seeds():
    server = b"s" + CUTS
    for number, method in enumerate(METHODS):
        params = example(method.params)
        streams = {f.type: params[f.name] for f in SCHEMA.structs[method.params].fields}
        more = traffic(streams.get("upload", 99), streams.get("download", 99))
        more = more + notify("rpc.cancel", id=1) if {"upload", "download"} & set(streams) else b""
        yield f"good call {method.name}", server + pack([0, 1, method.name, [params]]) + more
        client = b"c" + CUTS + bytes([number])
        yield f"good reply {method.name}", client + pack([1, 1, None, example(method.result)])

    client = b"c" + CUTS + b"\0"
    yield "streams of a client", client + traffic(2, 3) + pack([1, 2, example("error"), None])
    yield "bad beyond credit", client + notify("stream.data", stream=2, offset=0, data=b"x" * 101)
    vectors = json.loads((SPEC / "vectors.json").read_text("utf-8"))
    for kind in ("valid", "invalid"):
        for number, vector in enumerate(vectors[kind]):
            yield f"vector {kind} {number}", server + bytes.fromhex(vector["hex"])
