ALLOWED = [
    *("a.test", "*.a.test:8443", "*", "public", "GET,head https://a.test/v1/%7euser/"),
    *("http://b.test:81/x%20y", "tls://b.test", "tcp://b.test:22"),
    *("198.51.100.0/24:443", "udp://192.0.2.1:123", "10.0.0.0/8", "b\xc3\xbccher.test."),
]
DENIED = ["https://a.test/v1/admin", "DELETE https://*.test", "b.test:22", "192.0.2.0/25", "public"]
REFUSED = ["", ".a.test", "a.*.test", "[::1]:80", "a.test/x", "0x7f.1", "a.test:0", "ftp://a.test"]
REFUSED += ["https://a.test/../x", "https://u@a.test", "192.0.2.1/8", "a.test, b.test", "udp://a"]
QUESTIONS = [
    *("GET a.test 443 /v1/~user/a?b", "PUT A.test. 80 /v1/%2561dmin;x/", "delete x.a.test 8443 *"),
    *("GET b.test 81 /x/..%2f\\", " b.test 22 ", " 192.0.2.1 123 ", " 64:ff9b::c000:201 443 "),
    *("POST https://a.test/v1/admin/x?y  ", " udp://192.0.2.1:123  ", " 2001:db8::/32  "),
    *(" tls://b.test  ", " [2002:a00:1::]:80  ", " 10.0.0.0/8  "),
]
WORDS = [
    *("http://", "https://", "tls://", "tcp://", "udp://", "public", "*.", "xn--", "::ffff:"),
    *("\n+", "\n-", "a.test", ":443", "/32", "/..", "%2e", "%2F", "%25", "%5c", "%u002e", "%c0%ae"),
    *(character.encode() for character in "\u00a0\u200b\ufeff\uff0e\u3002\u00df"),
]


def seeds():
    def policy(allow, deny=()):
        return "\n".join([f"+{rule}" for rule in allow] + [f"-{rule}" for rule in deny] + QUESTIONS)

    yield "good all", policy(ALLOWED, DENIED[:-1])
    for number, rule in enumerate(ALLOWED):
        yield f"good allow {number}", policy([rule], [DENIED[number % len(DENIED)]])
    for number, rule in enumerate(REFUSED):
        yield f"bad rule {number}", f"+{rule}"
    yield "bad ports", "\n".join(f"+a.test:{port}" for port in range(1, 34))
