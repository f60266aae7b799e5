"""Valid parameters for any method, made from the schema that a daemon gives."""

import itertools
import json

PLAIN = {"str": "x", "name": "x", "os": "/x", "bytes": b"x" * 16, "bool": False}


class Schema:
    def __init__(self, client):
        self.document = json.loads(client.call("daemon.schema")["json"])
        methods = self.document["methods"].items()
        self.methods = {name: method for name, method in methods if method["result"]}
        self.streams = itertools.count(1)

    def fields(self, method):
        struct = self.document["structs"][self.methods[method]["params"]]
        return {field["name"]: field for field in struct["fields"]}

    def value(self, field):
        kind = field["type"]
        if kind in ("upload", "download"):
            value = next(self.streams)
        elif kind in ("u32", "u64"):
            value = field["min"]
        elif kind in self.document["enums"]:
            value = next(iter(self.document["enums"][kind]["values"]))
        elif kind in self.document["structs"]:
            value = self.required(kind, {})
        else:
            value = PLAIN[kind]
        return [value] if field["list"] else value

    def required(self, struct, known):
        fields = [f for f in self.document["structs"][struct]["fields"] if not f["optional"]]
        return {field["name"]: known.get(field["name"]) or self.value(field) for field in fields}

    def params(self, method, **known):
        """Has the required fields alone. Those that `known` lacks get any valid value."""
        return self.required(self.methods[method]["params"], known)

    def attempt(self, client, method, params):
        """Returns the error and the result. It ends any upload at once, so that none waits."""
        request = client.send(method, **params)
        for name, field in self.fields(method).items():
            if field["type"] == "upload" and name in params:
                client.notify("stream.end", stream=params[name])
        client.pump_until(lambda: request in client.replies)
        return client.replies.pop(request)
