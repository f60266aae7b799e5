import bz2
import gzip
import io
import lzma
import struct
import tarfile

from .manifests import head
from .notation import CUTS, keys, pack, parts

RECORDS = "path linkpath size uid gid mtime SCHILY.devmajor SCHILY.devminor SCHILY.xattr.user.a "
RECORDS += "SCHILY.xattr.trusted.overlay.a GNU.sparse.size GNU.sparse.map GNU.sparse.name"
WORDS = [
    *(f"{key}=" for key in RECORDS.split()),
    *(f"<|>{kind}" for kind in "0123456xLKS/"),
    *("../", "./", ".wh.", ".wh..wh..opq", "door/", "window", "../out", "top", "4294967295"),
    *keys("archive_head", "archive_memory"),
]
TREE = [
    *("5./\n\n", "5a/\n\n", "0a/file\n\ncontents", "1a/hard\na/file\n", "2link\na\n", "6pipe\n\n"),
    *("xh\n\nSCHILY.xattr.user.a=b\nmtime=1.5\nuid=0", "0b/c/d\n\n", "3null\n\n"),
    *("xh\n\nGNU.sparse.size=9000\nGNU.sparse.map=4096,2", "0sparse\n\nhi"),
    *("Lh\n\n" + "n" * 200, "0long\n\n", "0a/file\n\nagain", "2link\nb\n"),
]


def tar():
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.GNU_FORMAT) as archive:
        entry = tarfile.TarInfo("file")
        entry.size = 2
        archive.addfile(entry, io.BytesIO(b"hi"))
    return out.getvalue()[:2048]


def snapshot(flags, disk, **overrides):
    def file(*extents):
        return b"".join(
            struct.pack("<QQ", at, len(data)) + data for at, data in (*extents, (0, b""))
        )

    described = head(disk_size=8192, **overrides)
    body = file((0, b"image")) + file(*disk) + file((0, b"m")) * (2 if described["memory"] else 0)
    return b"s" + bytes([flags]) + CUTS + b"\x80\1" + parts(pack(described), body)


def seeds():
    disk = (0, b"boot"), (4096, b"data")
    yield "good snapshot", snapshot(1, disk)
    yield "good snapshot in two frames", snapshot(8, disk)
    yield "good snapshot of a disk", snapshot(0, disk, memory=None)
    yield "bad snapshot backwards", snapshot(0, disk[::-1])
    yield "bad snapshot beyond", snapshot(0, [(8192, b"x")])
    for name, flags in (("altered", 2), ("cut", 16)):
        yield f"bad snapshot {name}", snapshot(flags, disk)

    yield "good root", b"l" + parts(*TREE)
    upper = "0a/.wh.file\n\n", "0link/new\n\n", "0b/.wh..wh..opq\n\n", "2up\n../../a\n", "0up/x\n\n"
    yield "good layers", b"l" + parts(*TREE, "/", *upper)
    yield "good wide", b"l" + parts(*(f"0{i:099}\n\n" for i in range(40)))
    yield "bad link loop", b"l" + parts("2a\na\n", "0a/b\n\n")
    yield "bad bomb", b"l" + parts("xh\n\nGNU.sparse.size=9999999\nGNU.sparse.map=0,1", "0a\n\nx")
    packed = {"tar": tar(), "gzip": gzip.compress(tar(), mtime=0), "bzip2": bz2.compress(tar(), 1)}
    for name, data in (packed | {"xz": lzma.compress(tar(), preset=0)}).items():
        yield f"good {name}", b"l=" + data

    yield "good folder", b"f\0" + parts(*TREE)
    yield "good named folder", b"f\1" + parts(*TREE)
    yield "good raw folder", b"f\0=" + tar()
    yield "good link replaced", b"f\0" + parts("0window\n\nyours")
    yield "bad through a link", b"f\0" + parts("0door/file\n\nyours")
    yield "bad through its own link", b"f\0" + parts("2a\n../out\n", "1b\na/file\n")
    yield "bad upwards", b"f\0" + parts("0../out/file\n\nyours")
