import base64

from .notation import CUTS, as_bytes, parts

TLS, GUEST_H2, SERVER_H2, SECRETS, ALWAYS_SENT, BY_ADDRESS = (1 << bit for bit in range(6))
DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW = 0, 1, 3, 4, 6, 7, 8
END, WHOLE = 1, 4
SECRET, PLACEHOLDER = "Tok3n/Of+TheHost", "hutch_0123"
LEAK = "yourkeywas" + SECRET
BASIC = "Basic " + base64.b64encode(f"me:{PLACEHOLDER}".encode()).decode()
FIELDS = [
    *("Host: a.test", "Host: b.test:80", "Host: 192.0.2.1", "Host: [::1]", "Cookie: a=b"),
    *("Content-Length: 5", "Transfer-Encoding: chunked", "TE: trailers", "Expect: 100-continue"),
    *("Connection: close", "Connection: keep-alive, X", "Connection: upgrade"),
    *("Upgrade: websocket", "Content-Type: application/grpc", "Content-Encoding: gzip"),
    *("X-Forwarded-Host: b.test", "X_HTTP_Method_Override: DELETE", "Range: bytes=0-1"),
    *(f"Authorization: {BASIC}", f"X-Key: {PLACEHOLDER}", "Alt-Svc: h3"),
]
WORDS = [
    *(f"{field}\r\n" for field in FIELDS),
    *(f"{field.lower()}\n" for field in FIELDS),
    *(f"<|>{who}{letter}" for who in "g01" for letter in "=fhncrbxdkv"),
    *("GET ", "HEAD ", "POST ", "DELETE ", "CONNECT ", "OPTIONS * ", " HTTP/1.0", " HTTP/1.1"),
    *("/admin/", "/../", "%2e", "http://a.test/", "https://b.test:443", f"?key={PLACEHOLDER}"),
    *("100", "101", "103", "204", "206", "304", "\r\n", "0\r\n\r\n", "\\u0054", "%54", "\\/"),
    *(SECRET, LEAK),
]


def h1(who, start, *fields, body=""):
    return f"{who}={start}\r\n" + "".join(f"{field}\r\n" for field in fields) + "\r\n" + body


def frame(who, kind, flags, stream, payload=""):
    return f"{who}{'h' if kind == HEADERS else 'f'}{kind:c}{flags:c}{stream:c}{payload}"


def chunks(*pieces, trailer=""):
    return "".join(f"{len(piece):x}\r\n{piece}\r\n" for piece in pieces) + f"0\r\n{trailer}\r\n"


def request(flags, target="/", method="POST", stream=1, host="a.test"):
    """With a body and trailers, in the guest's version."""
    if not flags & GUEST_H2:
        fields = f"Host: {host}", f"Authorization: {BASIC}", "Transfer-Encoding: chunked"
        return [
            h1("g", f"{method} {target} HTTP/1.1", *fields, body=chunks("hi", trailer="X: y\r\n"))
        ]
    scheme = "https" if flags & TLS else "http"
    head = f":method: {method}\n:scheme: {scheme}\n:authority: {host}\n:path: {target}\n"
    head += f"authorization: Bearer {PLACEHOLDER}\ncookie: a=b\ncookie: c=d\nte: trailers"
    return [
        *[frame("g", SETTINGS, 0, 0)] * (stream == 1),
        frame("g", HEADERS, WHOLE, stream, head),
        frame("g", DATA, 0, stream, "hi"),
        frame("g", HEADERS, WHOLE | END, stream, "x: y"),
    ]


def speaks_h2(flags):
    return flags & (SERVER_H2 if flags & TLS else GUEST_H2)


def response(flags, stream=1):
    """It has the secret in every place that it can be."""
    if not speaks_h2(flags):
        body = chunks(LEAK[:15], LEAK[15:], trailer=f"X: {LEAK}\r\n")
        return [h1("0", f"HTTP/1.1 200 {LEAK}", f"X: {LEAK}", FIELDS[6], body=body)]
    return [
        *[frame("0", SETTINGS, 0, 0)] * (stream == 1),
        frame("0", HEADERS, WHOLE, stream, f":status: 103\nlink: {LEAK}"),
        frame("0", HEADERS, WHOLE, stream, f":status: 200\nx: {LEAK}"),
        frame("0", DATA, 0, stream, LEAK[:15]),
        frame("0", DATA, 0, stream, LEAK[15:]),
        frame("0", HEADERS, WHOLE | END, stream, f"x: {LEAK}"),
    ]


def script(flags, *steps, read_max=3):
    return b"p" + bytes([flags, read_max]) + parts(*steps)


def of_version(name, flags):
    first, answer = request(flags, f"/?key={PLACEHOLDER}"), response(flags)
    second = request(flags, method="PUT", stream=3)
    yield f"good {name}", script(flags, *first, *answer)
    yield f"good {name} twice", script(flags, *first, *answer, *second, *response(flags, 3), "gc")
    yield f"good {name} retried", script(flags, *first, *answer, *second, "0c", *answer)
    yield f"good {name} stalled", script(flags, "gb\1", *first, *answer, "gb\x09", "gb", "gx")
    yield f"good {name} reviewed", script(flags, *first, "gk\0", "gk\1", *answer[:-1], "gv\0")
    yield f"good {name} reset", script(flags | ALWAYS_SENT, *first, *answer[:-1], "0r", "gr")
    yield f"bad {name} path", script(flags, *request(flags, "/x/%2e%2e/admin/"))
    yield f"bad {name} method", script(flags, *request(flags, method="DELETE"))
    yield f"bad {name} dial", script(flags, "gd\1", *first)


def seeds():
    for guest in (0, GUEST_H2):
        yield from of_version(f"clear {guest}", SECRETS | guest)
        for server in (0, SERVER_H2):
            yield from of_version(f"tls {guest} {server}", TLS | SECRETS | guest | server)

    flags, host = TLS | SECRETS | ALWAYS_SENT, FIELDS[0]
    get, upgrade = h1("g", "GET / HTTP/1.1", host), ("Connection: upgrade", "Upgrade: websocket")
    socket = f"\x01\x0f{LEAK[:15]}\x89\x01p\x80\x7e\0\x0b{LEAK[15:]}"
    grpc = f"\0\0\0\0\x1a{LEAK}"
    switch = h1("0", "HTTP/1.1 101 Yes", *upgrade, body=socket)
    yield (
        "good tunnel",
        script(flags, h1("g", "GET / HTTP/1.1", host, *upgrade), switch, "g=x", "0c"),
    )
    spoilt = h1("0", "HTTP/1.1 101 Yes", *upgrade, body=socket + "<|")
    yield "good tunnel cut", script(flags, h1("g", "GET / HTTP/1.1", host, *upgrade), spoilt)
    yield "good grpc", script(flags, get, h1("0", "HTTP/1.1 200 OK", FIELDS[13], body=grpc), "0c")
    yield "good 1.0", script(0, h1("g", "GET http://a.test/ HTTP/1.0", host), *response(0))
    yield "good address", script(BY_ADDRESS, h1("g", "HEAD / HTTP/1.1", FIELDS[2]), *response(0))
    yield "good fields", script(flags, h1("g", "POST / HTTP/1.1", host, *FIELDS[6:]), *response(0))
    flood = "gb\1", h1("0", "HTTP/1.1 200 OK"), "0n\xff", "0=" + "x" * 1000
    yield "good flood", script(flags, get, *flood, "gb")
    yield "good many uses", script(flags, *(get, h1("0", "HTTP/1.1 204 None")) * 210)
    yield "bad smuggled", script(0, h1("g", "POST / HTTP/1.1", host, *FIELDS[5:7], body=chunks()))
    yield "bad long head", script(0, get[:-2], "gn\x50", "g=X: y\r\n", "g=\r\n")

    flags |= GUEST_H2 | SERVER_H2
    first, (settings, *answer) = request(flags), response(flags)
    refused, goaway = frame("0", RESET, 0, 1, "\0\0\0\7"), frame("0", GOAWAY, 0, 0, "\0" * 8)
    bulk = "0n\x20", frame("0", DATA, 0, 1, "x" * 500), frame("g", WINDOW, 0, 1, "\0\1\0\0")
    yield "good refused", script(flags, *first, settings, refused, goaway, settings, *answer)
    yield "good bulk", script(flags, *first, settings, *answer[:2], *bulk, *bulk)
    yield "good cancelled", script(flags, *first, frame("g", RESET, 0, 1, "\0\0\0\x08"), settings)
    yield "good streams", script(flags, first[0], "gn\x1a", first[1], settings)

    escaped = f"{SECRET} %54ok3n%2fOf%2BTheHost \\u0054ok3n\\/Of+TheHost {SECRET[:-1]}"
    for framing, body in enumerate((escaped, grpc * 2, socket)):
        yield f"good mask {framing}", b"m" + bytes([framing]) + CUTS + as_bytes(body)
