"""Container images, made by hand so that they can be as odd or as broken as a test likes."""

import gzip
import hashlib
import io
import json
import os
import stat
import subprocess
import tarfile
from pathlib import Path

from .env import PATIENCE

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
REF_NAME = "org.opencontainers.image.ref.name"


def tool(*argv, **options):
    result = subprocess.run(argv, capture_output=True, timeout=PATIENCE, **options)
    assert result.returncode == 0, result
    return result.stdout


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def entry(name, data=b"", xattrs=None, **fields):
    info = tarfile.TarInfo(name)
    info.size, info.mtime = len(data), 1_600_000_000
    info.pax_headers = {
        f"SCHILY.xattr.{key}": value.decode(errors="surrogateescape")
        for key, value in (xattrs or {}).items()
    }
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def folder(name, mode=0o755, **fields):
    return entry(name, type=tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def with_headers_of(size):
    """An archive of one empty file, whose headers take exactly that many bytes."""

    def extension(blocks):
        info, _ = entry("x", pax_headers={"comment": "x" * (blocks * 512 - 600)})
        return info.tobuf()[:-512]

    whole, rest = divmod(size // 512 - 1, 1500)
    headers = extension(1500) * whole + extension(rest)
    assert len(headers) == size - 512
    return headers + tar(entry("file"))


class Layout:
    """An OCI image layout. Its methods return descriptors."""

    def __init__(self):
        self.blobs = {}
        self.named = []

    def blob(self, data, kind):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.blobs[digest(data)] = data
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    def image(self, *layers, architecture="amd64", pack=gzip.compress, diff_ids=None, **config):
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": diff_ids or list(map(digest, layers))}
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self.blob(platform | {"config": config, "rootfs": rootfs}, CONFIG),
            "layers": [self.blob(pack(layer), LAYER) for layer in layers],
        }
        return self.blob(manifest, MANIFEST) | {"platform": platform}

    def index(self, *images):
        return self.blob({"schemaVersion": 2, "mediaType": INDEX, "manifests": images}, INDEX)

    def name(self, descriptor, name="latest"):
        self.named.append(descriptor | {"annotations": {REF_NAME: name}})
        return self

    def files(self):
        return {
            "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": self.named}).encode(),
        } | {f"blobs/{name.replace(':', '/')}": data for name, data in self.blobs.items()}

    def tar(self):
        return tar(*(entry(*item) for item in self.files().items()))

    def write(self, path):
        (path / "blobs/sha256").mkdir(parents=True)
        for name, data in self.files().items():
            (path / name).write_bytes(data)
        return path


def layout_of(*layers, **options):
    layout = Layout()
    return layout.name(layout.image(*layers, **options))


def send(client, archive, name, end=True, **params):
    """Starts an import, and returns the request."""
    stream = client.last_id + 1
    request = client.send("image.import", name=name, stream=stream, **params)
    client.upload(stream, archive, request, end)
    return request


def roots(daemon):
    return set((daemon.state / "images/sha256").iterdir())


def stock_root(state, name):
    record = json.loads((state / f"images/names/{name}.json").read_text())
    return state / f"images/sha256/{record['digest']}.erofs"


def root_of(daemon, name):
    records = (daemon.state / "images/tenants/default").iterdir()
    (record,) = (r for r in (json.loads(p.read_text()) for p in records) if r["name"] == name)
    return daemon.state / f"images/sha256/{record['digest']}.erofs"


def extract(daemon, name, to):
    """Has erofs-utils check an image's root, and copy it out without attributes or hard links."""
    tool("fsck.erofs", f"--extract={to}", "--preserve", root_of(daemon, name))
    return to


def contents(root):
    """What each file below a folder holds, and where each link leads."""
    found = {}
    for parent, folders, files in os.walk(root):
        for path in (Path(parent, name) for name in folders + files):
            if path.is_symlink():
                found[str(path.relative_to(root))] = os.readlink(path)
            elif stat.S_ISREG(path.stat().st_mode):
                found[str(path.relative_to(root))] = path.read_bytes()
    return found
