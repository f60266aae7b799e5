import struct

from .notation import CUTS, pack, parts

HELLO = b"\xfehutch?\x01"
WORDS = [HELLO, b"\xfehutch!\x01", "data", "--over--", "greeting"]
WORDS += [f"<|>{letter}" for letter in "gpqQds<>t"]
ECHO = {"stream": 1, "offset": 0, "data": b"hi"}


def seeds():
    host, guest, wire = (mode + CUTS for mode in (b"h", b"g", b"w"))
    reply, request = pack([1, 1, None, ECHO]), pack([0, 1, "echo", [ECHO]])
    raw = struct.pack("<QI4s", 0, len(reply), b"data") + reply + b"--over--"
    hello = HELLO + struct.pack("<4Q", 7, 7, 0, 1) + b"greeting"

    yield "good reply", host + parts("qhi", "=noise", "g", b"p\0" + reply)
    yield "good raw reply", host + parts("qhi", "g", b"=" + raw)
    yield "good resumed", host + parts("qhi", "g", b"p\0" + reply[:5], "d", "g", b"p\0" + reply[5:])
    yield "bad acknowledgement", host + parts("qhi", "g", b"p\1" + reply)
    yield "bad version", host + parts("qhi", "g\0\0\0\1", b"p\0" + reply)
    yield "bad trailer", host + parts("qhi", "g", b"=" + raw[:-1] + b"!")
    yield "good request", guest + parts("g\1\1", "g", b"p\0" + request, "d", "g\1\1", "=torn" * 12)
    yield "good calm", wire + parts("qone", "Qa long call, many times over")
    yield "good drops", wire + parts("qone", ">", "<", ">\x20", "d", "qtwo", ">", "<", ">", "<\x09")
    yield "good tears", wire + parts("qone", ">", "<", "s\x14\0", ">\x30", "s\x10\x10", "t", ">")
    yield "good mimic", wire + parts(b"q" + hello, ">", "<", "s\x56\0", ">\x56")
