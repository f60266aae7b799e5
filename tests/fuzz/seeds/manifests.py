import hashlib
import json
import platform

from .notation import example, keys, pack, parts

DIGEST = hashlib.sha256(b"image").hexdigest()
PLATFORM = {"os": "linux", "architecture": {"aarch64": "arm64"}.get(platform.machine(), "amd64")}
KEYS = "manifests layers fsLayers config digest size platform variant annotations rootfs diff_ids "
KEYS += "Config Layers RepoTags Env Cmd Entrypoint User WorkingDir start ready source name"
WORDS = [
    *keys("snapshot_manifest", "snapshot_file", "archive_head", "archive_memory"),
    *(f'"{key}":' for key in KEYS.split()),
    *("null", "[]", "{}", '""', "-1", "\\u0000", '"sha256:@1"', "#1", "repositories\n"),
]


def head(**overrides):
    known = {"image_digest": DIGEST, "image_size": 5, "placeholders": {"a": "hutch_" + "0" * 32}}
    return example("archive_head", **known | overrides)


def document(path, value):
    text = json.dumps(value, separators=(",", ":"))
    for back in "123":
        text = text.replace(f'"#{back}"', f"#{back}")
    return f"{path}\n{text}"


def descriptor(back, **more):
    return {"digest": f"sha256:@{back}", "size": f"#{back}", **more}


def snapshots():
    def manifest(**overrides):
        disk = {"name": "disk", "size": 4, "checksums": bytes(8)}
        known = {"chunk_size": 1 << 18, "files": [disk], "checksum": bytes(8), "image_size": 5}
        return b"s" + pack(example("snapshot_manifest", image_digest=DIGEST, **known | overrides))

    yield "good snapshot", manifest()
    yield "good snapshot of more", manifest(files=[example("snapshot_file", name="memory")] * 8)
    yield "bad snapshot of too many", manifest(files=[example("snapshot_file")] * 9)
    yield "bad chunk size", manifest(chunk_size=0)
    yield "good head", b"h" + pack(head())
    yield "good head of a disk", b"h" + pack(head(memory=None))
    yield "good head without placeholders", b"h" + pack(head(placeholders=None))
    yield "bad placeholder", b"h" + pack(head(placeholders={"a": "the"}))


def images():
    start = {"command": ["serve"], "ready": ["true"], "timeout_ms": 1000}
    record = {"version": 1, "digest": DIGEST, "env": {"A": "b"}, "user": "me", "cwd": "/"}
    record |= {"cmd": ["sh"], "entrypoint": ["env"], "start": start, "source": f"sha256:{DIGEST}"}
    yield "good record", "r" + json.dumps(record)
    yield "bad record", "r" + json.dumps(record | {"digest": "../x"})

    config = {"Env": ["A=b", "A=c", "B"], "Cmd": ["sh"], "Entrypoint": [""], "WorkingDir": "/w"}
    config = PLATFORM | {"rootfs": {"diff_ids": ["sha256:@1"]}, "config": config}
    base = "\nlayer", document("", config)
    image = *base, document("", {"config": descriptor(1), "layers": [descriptor(2)]})
    platforms = [descriptor(1, platform=PLATFORM | more) for more in ({"os": "plan9"}, {})]
    nested = *image, document("", {"manifests": platforms})
    names = [descriptor(1, annotations={"io.containerd.image.name": name}) for name in "ab"]
    index = document("index.json", {"manifests": names}), "oci-layout\n"
    yield "good layout", parts("o", *image, *index)
    yield "good nested", parts("ob:latest", *nested, *index)
    yield "bad pick", parts("oc", *nested, *index)
    saved = {"Config": "blobs/sha256/@1", "Layers": ["blobs/sha256/@2"], "RepoTags": ["a:1"]}
    yield "good saved", parts("o", *base, document("manifest.json", [saved]))
    yield "bad several", parts("o", *base, document("manifest.json", [saved, {"Config": "x"}]))


def seeds():
    yield from snapshots()
    yield from images()
