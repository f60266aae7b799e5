"""The Python SDK: acting for a tenant, dropping rights, and handing a connection on."""

import asyncio

import pytest

from harness.env import PATIENCE, wait_until
from harness.sdk import hutch, program

AGENT = """
import asyncio

def refusal(call):
    try:
        call()
    except hutch.Error as error:
        return error.code

with hutch.Sandbox.attach("mine") as box:
    print(box.run("echo blocking").stdout, end="")
    print(refusal(box.destroy), refusal(lambda: box.files.read("/etc/passwd")))
    print(refusal(lambda: box.client.api.process_run(sandbox="other", argv=["true"])))
    print(refusal(lambda: box.client.api.connection_assume(tenant="default")))
    print(refusal(hutch.Client), refusal(lambda: box.share(["process"])))

async def main():
    async with hutch.AsyncSandbox.attach("mine") as box:
        print((await box.run("echo awaited")).stdout, end="")

asyncio.run(main())
"""


def names(client):
    return [sandbox.name for sandbox in client.sandboxes()]


def test_a_tenant_is_given_or_comes_from_the_environment(new_daemon, monkeypatch):
    daemon = new_daemon().start({"tenant.acme.sandboxes": 1})
    monkeypatch.setenv("HUTCH_SOCKET", str(daemon.socket))

    async def awaited():
        async with hutch.AsyncClient() as client:
            return [sandbox.name async for sandbox in client.sandboxes()]

    with (
        hutch.Client() as root,
        hutch.Client(tenant="acme", caller="ada") as ada,
        hutch.Sandbox(name="theirs", client=ada) as box,
    ):
        assert (names(ada), names(root)) == (["theirs"], [])
        assert wait_until(lambda: list(box.events()), "its events")[0].caller == "uid:0/ada"
        with pytest.raises(hutch.QuotaExceeded):
            hutch.Sandbox(tenant="acme")
        with pytest.raises(hutch.PermissionDenied):
            ada.api.tenant_list()
        with pytest.raises(hutch.InvalidArgument, match="needs a tenant"):
            hutch.Client(caller="ada")

        monkeypatch.setenv("HUTCH_TENANT", "acme")
        assert asyncio.run(awaited()) == ["theirs"]
        with pytest.raises(hutch.SandboxNotFound):
            hutch.Sandbox.attach(box.id, tenant="another")
        for mistake in "", "a b":  # Neither may leave the rights of an operator.
            with pytest.raises(hutch.InvalidArgument, match="tenant"):
                hutch.Client(tenant=mistake)


def test_a_new_connection_has_no_more_rights_than_the_last(new_daemon):
    daemon = new_daemon().start({"daemon.on_exit": "keep"})
    with (
        hutch.Client(daemon.socket, tenant="acme", reconnect=PATIENCE) as owner,
        hutch.Client(daemon.socket, tenant="acme", reconnect=PATIENCE) as agent,
    ):
        with hutch.Sandbox(name="mine", ephemeral=False, client=owner):
            agent.restrict("mine", ["process"])
            box = hutch.Sandbox.attach("mine", client=agent)
            daemon.stop()
            daemon.start()
            assert box.run("true").ok
            with pytest.raises(hutch.PermissionDenied):
                box.info()

        daemon.stop()
        daemon.start()
        with hutch.Sandbox(name="mine", client=owner), pytest.raises(hutch.SandboxNotFound):
            box.run("true")


def test_a_shared_connection_reaches_one_sandbox(daemon, monkeypatch):
    monkeypatch.setenv("HUTCH_TENANT", "acme")
    with (
        hutch.Sandbox(name="mine", socket=daemon.socket) as box,
        hutch.Sandbox(name="other", client=box.client),
        box.share(["process"]) as connection,
    ):
        descriptor = connection.fileno()
        with program(AGENT, f"fd:{descriptor}", pass_fds=[descriptor]) as agent:
            assert agent.communicate(timeout=PATIENCE)[0].splitlines() == [
                "blocking",
                "permission_denied permission_denied",
                "sandbox_not_found",
                "permission_denied",
                "invalid_state invalid_state",
                "awaited",
            ]
        with pytest.raises(hutch.InvalidArgument, match="nonesuch"):
            box.share(["nonesuch"])
