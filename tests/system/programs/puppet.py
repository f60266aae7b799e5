"""Runs in a guest, and makes the socket calls that harness/guest.py asks for, a line at a time."""

import functools
import socket
import ssl
import sys

sockets = []


@functools.cache
def context(protocols, verify):
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.check_hostname = verify
    if verify:
        # The folder is read on demand. The bundle would take an emulated guest seconds.
        made.load_verify_locations("/tmp/ca.pem", "/etc/ssl/certs")
    else:
        made.verify_mode = ssl.CERT_NONE
    if protocols:
        made.set_alpn_protocols(protocols)
    return made


def keep(made):
    sockets.append(made)
    return len(sockets) - 1


def new(*args):
    return keep(socket.socket(*args))


def call(number, method, *args):
    return getattr(sockets[number], method)(*args)


def wrap(number, name, protocols, verify):
    return keep(context(protocols, verify).wrap_socket(sockets[number], server_hostname=name))


def resolve(name, family):
    return [found[4][0] for found in socket.getaddrinfo(name, None, family, socket.SOCK_STREAM)]


def repeat(times, number, method, *args):
    for _ in range(times):
        call(number, method, *args)


def drain(number):
    return sum(map(len, iter(lambda: sockets[number].recv(1 << 18), b"")))


def close_all():
    while sockets:
        sockets.pop().close()


socket.setdefaulttimeout(float(sys.argv[1]))
for line in sys.stdin:
    try:
        print(ascii((None, eval(line))), flush=True)
    except OSError as error:
        print(ascii((type(error).__name__, (error.errno, str(error)))), flush=True)
