"""DNS messages, including those that no library would write."""

import socket
import struct
from dataclasses import dataclass

A, CNAME, NULL, MX, TXT, AAAA, SVCB, HTTPS, ANY = 1, 5, 10, 15, 16, 28, 64, 65, 255
NOERROR, SERVFAIL, NXDOMAIN = 0, 2, 3
HEADER = struct.Struct("!6H")
RECORD = struct.Struct("!HHIH")


def encode(name):
    labels = name.encode().split(b".") if isinstance(name, str) else name
    return b"".join(bytes([len(label)]) + label for label in labels) + b"\0"


def question(name, kind=A):
    return encode(name) + struct.pack("!HH", kind, 1)


def query(name, kind=A, id=1):
    return HEADER.pack(id, 0x0100, 1, 0, 0, 0) + question(name, kind)


def record(owner, value, ttl=0):
    """An A record, or a CNAME if `value` is a name."""
    kind, data = (A, socket.inet_aton(value)) if value[-1].isdigit() else (CNAME, encode(value))
    return encode(owner) + RECORD.pack(kind, 1, ttl, len(data)) + data


def reply(name, answers, additional=(), kind=A, id=1):
    header = HEADER.pack(id, 0x8180, 1, len(answers), 0, len(additional))
    return header + question(name, kind) + b"".join([*answers, *additional])


def skip_name(message, at):
    while 0 < message[at] < 0xC0:
        at += 1 + message[at]
    return at + (2 if message[at] else 1)


@dataclass
class Answer:
    code: int
    records: list  # (type, data) of every section

    @classmethod
    def parse(cls, message):
        _, flags, questions, *counts = HEADER.unpack_from(message)
        at, records = HEADER.size, []
        for _ in range(questions):
            at = skip_name(message, at) + 4
        for _ in range(sum(counts)):
            at = skip_name(message, at)
            kind, _, _, size = RECORD.unpack_from(message, at)
            at += RECORD.size + size
            records.append((kind, message[at - size : at]))
        return cls(flags & 15, records)

    @property
    def addresses(self):
        return [socket.inet_ntoa(data) for kind, data in self.records if kind == A]
