"""Reads and writes archives as docs/archives.md describes them, with `openssl` and `zstd`."""

import hashlib
import io
import struct
import subprocess
from dataclasses import dataclass

import msgpack

MAGIC = b"hutch archive 1\n"
EXTENT = struct.Struct("<QQ")
MiB = 1 << 20


def pipe(data, *command):
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


def compress(data, *flags):
    return pipe(data, "zstd", "-1", *flags)


def frame_of_zstd_0_7(data):
    """One raw block, and a window of 128 MiB."""
    return b"\x27\xb5\x2f\xfd\x00\x88\x40" + struct.pack(">H", len(data)) + data + b"\xc0\0\0"


def decompress(data):
    return pipe(data, "zstd", "-d")


class Key:
    def __init__(self, path):
        self.path = path
        path.write_bytes(pipe(b"", "openssl", "genpkey", "-algorithm", "ed25519"))
        self.public = pipe(b"", "openssl", "pkey", "-in", path, "-pubout", "-outform", "DER")[-32:]

    def sign(self, part, data):
        statement = self.path.with_suffix(".statement")
        statement.write_bytes(MAGIC + f"{part} {hashlib.sha256(data).hexdigest()}".encode())
        command = ["openssl", "pkeyutl", "-sign", "-rawin", "-inkey", self.path, "-in", statement]
        return pipe(b"", *command)


@dataclass
class Archive:
    head: dict
    files: list  # of lists of (offset, data)

    @classmethod
    def parse(cls, plain):
        source = io.BytesIO(plain)
        magic, _key, size = struct.unpack("<16s32sI", source.read(52))
        assert magic == MAGIC
        head = msgpack.unpackb(source.read(size))
        source.read(64)
        files = [[] for _ in range(4 if "memory" in head else 2)]
        for extents in files:
            while (extent := EXTENT.unpack(source.read(EXTENT.size)))[1]:
                extents.append((extent[0], source.read(extent[1])))
        assert len(source.read()) == 64
        return cls(head, files)

    @classmethod
    def tiny(cls, image=b"image"):
        """One that can be imported, though not booted."""
        head = {"image": "tiny", "image_digest": hashlib.sha256(image).hexdigest()}
        head |= {"image_size": len(image), "cpus": 1, "memory_mib": 128, "disk_mib": 64}
        head |= {"disk_size": 64 * MiB, "created_ms": 1}
        return cls(head, [[(0, image)], [(4096, b"disk")]])

    def but(self, files=None, **fields):
        return Archive(self.head | fields, files or self.files)

    def plain(self, key, claimed=None):
        head = msgpack.packb(self.head)
        start = MAGIC + (claimed or key.public) + struct.pack("<I", len(head)) + head
        parts = [key.sign("head", start)]
        for extents in self.files:
            for offset, data in [*extents, (0, b"")]:
                parts += [EXTENT.pack(offset, len(data)), data]
        body = b"".join(parts)
        return start + body + key.sign("body", body)

    def signed(self, key, claimed=None):
        return compress(self.plain(key, claimed))
