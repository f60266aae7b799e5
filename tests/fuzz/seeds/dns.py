import struct

from .notation import parts

A, CNAME, TXT, AAAA, OPT = 1, 5, 16, 28, 41
WORDS = [b"\1a\4test\0", b"\xc0\x0c", *(struct.pack(">HH", t, 1) for t in (A, CNAME, AAAA, OPT))]


def name(text):
    return b"".join(bytes([len(label)]) + label.encode() for label in text.split(".")) + b"\0"


def record(owner, kind, data, size=1, ttl=60):
    return owner + struct.pack(">HHIH", kind, size, ttl, len(data)) + data


def message(text="a.test", kind=A, flags=0x0100, answers=(), extra=()):
    head = struct.pack(">6H", 7, flags, 1, len(answers), 0, len(extra))
    return head + name(text) + struct.pack(">HH", kind, 1) + b"".join((*answers, *extra))


def reply(*answers):
    return message(flags=0x8180, answers=answers)


def seeds():
    edns, address = record(b"\0", OPT, b"", 4096, 0), bytes([192, 0, 2, 1])
    alias = record(b"\xc0\x0c", CNAME, b"\3cdn\xc0\x0e")

    yield "good query", b"q\2" + message("A.Test")
    yield "good truncated", b"q\xff" + message(".".join(["x" * 62] * 4), extra=[edns])
    yield "good root", b"q\1" + message().replace(name("a.test"), b"\0")
    yield "bad two options", b"q\1" + message(extra=[edns, edns])
    yield "bad response", b"q\1" + reply()
    yield "good chain", b"a" + reply(alias, *[record(name("cdn.test"), A, address)] * 17)
    yield "good ipv6", b"6" + reply(record(b"\xc0\x0c", AAAA, address * 4))
    yield "bad stranger", b"a" + reply(record(name("b.test"), A, address))
    yield "bad loop", b"a" + reply(record(b"\xc0\x0c", CNAME, b"\xc0\x0c"))
    names = ("a.test", "b.test", "n.test", "x.test", "c.example", "a b.test")
    queries = [b"q" + message(text) for text in names] + [b"q" + message(kind=TXT)]
    yield "good stream", b"t\3" + parts(*queries)
    yield "bad long", b"t\1=\xff\xff"
