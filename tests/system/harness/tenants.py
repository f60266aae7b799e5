"""Connections of other users, and of other tenants."""

import os
import socket
import subprocess

from .rpc import Client


def connect_as(daemon, uid, gid, *more_groups):
    """The kernel notes who connects, so a child of that user connects a socket of ours."""
    peer = socket.socket(socket.AF_UNIX)

    def connect():
        os.setgroups(more_groups)
        os.setgid(gid)
        os.setuid(uid)
        try:
            peer.connect(str(daemon.socket))
        except PermissionError:
            os._exit(1)

    if subprocess.run(["true"], preexec_fn=connect, cwd="/").returncode != 0:
        peer.close()
        raise PermissionError(f"user {uid} may not open {daemon.socket}")
    daemon.clients.append(Client(peer))
    return daemon.clients[-1]


def act_for(daemon, tenant, **params):
    client = daemon.connect()
    client.call("connection.assume", tenant=tenant, **params)
    return client


def used(client):
    return {quota["name"]: quota["used"] for quota in client.call("tenant.get")["quotas"]}
