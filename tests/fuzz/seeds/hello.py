import contextlib
import hashlib
import ssl

from .notation import CUTS, parts

RETRY = hashlib.sha256(b"HelloRetryRequest").digest()
WORDS = [b"\x16\3\1", b"\x14\3\3\0\1\1", b"\x15\3\1\0\2\1\0", b"\x16\3\1\0\0", "<|>s", RETRY]


def real(version):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.maximum_version = version
    context.set_alpn_protocols(["h2", "http/1.1"])
    out = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), out, server_hostname="a.test").do_handshake()
    return out.read()


def seeds():
    raw, built = b"r" + CUTS, b"e" + CUTS
    yield "good 1.2", raw + real(ssl.TLSVersion.TLSv1_2)
    yield "good 1.3", raw + real(ssl.TLSVersion.TLSv1_3) + b"\x17\3\3\0\5early"
    yield "good name", built + parts("\x2b\2\3\4", "sA.Test.")
    yield "bad two extensions", built + parts("sa.test", "sb.test")
    yield "bad two names", built + b"\0\0\x08\0\0\1a\0\0\1b"
    yield "bad NUL", built + b"sa.test\0.b.test"
    yield "bad long name", built + b"s" + b"a." * 150
    yield "bad retry", raw + b"\x16\3\3\0\x26\2\0\0\x22\3\3" + RETRY
    yield "bad text", raw + b"GET / HTTP/1.1\r\n"
