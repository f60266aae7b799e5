"""Who may connect, as what, and for whom they may act."""

import pytest

from harness.tenants import connect_as

ADMINS, GATEWAYS, USERS, ACME, GLOBEX, SHARERS, OTHERS = range(61001, 61008)
ROLES = {
    "roles.operator": ADMINS,
    "roles.gateway": GATEWAYS,
    "roles.user": USERS,
    "tenant.acme.groups": ACME,
    "tenant.globex.com.groups": f"{GLOBEX}, {ACME}",
    "daemon.socket_group": SHARERS,
}


def standing(client):
    info = client.call("daemon.info")
    return info["role"], info["tenant"], info["caller"]


def test_groups_give_roles_and_tenants(new_daemon):
    daemon = new_daemon().start(ROLES)
    assert standing(daemon.connect()) == ("operator", "default", "uid:0")
    for groups, role, tenant in [
        ([ADMINS], "operator", "default"),
        ([OTHERS, USERS, ADMINS], "operator", "default"),
        ([GATEWAYS], "gateway", "uid-1500"),
        ([OTHERS, USERS], "user", "uid-1500"),
        ([USERS, GLOBEX], "user", "globex.com"),
        ([ACME], "user", "acme"),
        ([*range(1, 900), SHARERS], "user", "default"),
    ]:
        client = connect_as(daemon, 1500, *groups)
        assert standing(client) == (role, tenant, "uid:1500")
        if role == "operator":
            assert client.call("tenant.list")["tenants"]
        else:
            assert client.refused("tenant.list").code == "permission_denied"

    stranger = connect_as(daemon, 1500, OTHERS)
    assert stranger.next_frame()[2][0]["code"] == "permission_denied"
    assert stranger.next_frame() is None


def test_the_socket_itself_keeps_strangers_out_where_it_can(new_daemon):
    daemon = new_daemon().start({"daemon.socket_group": SHARERS})
    assert standing(connect_as(daemon, 1500, SHARERS))[0] == "user"
    with pytest.raises(PermissionError):
        connect_as(daemon, 1500, OTHERS)


def test_who_may_act_for_whom(new_daemon):
    daemon = new_daemon().start(ROLES)
    tenants = ["acme", "globex.com", "new", "default", "uid-1500", "uid-1501"]
    for group, allowed in [
        (ADMINS, tenants),
        (GATEWAYS, ["acme", "globex.com", "new", "uid-1500"]),
        (USERS, ["uid-1500"]),
        (ACME, ["acme", "globex.com"]),
        (SHARERS, ["default"]),
    ]:
        for tenant in tenants:
            client = connect_as(daemon, 1500, group)
            before = standing(client)
            if tenant in allowed:
                client.call("connection.assume", tenant=tenant)
                assert standing(client) == ("user", tenant, "uid:1500")
            else:
                assert (
                    client.refused("connection.assume", tenant=tenant).code == "permission_denied"
                )
                assert standing(client) == before


def test_a_gateway_acts_for_one_tenant_for_good_and_says_on_whose_behalf(new_daemon):
    client = connect_as(new_daemon().start(ROLES), 33, GATEWAYS)
    forged = client.refused("connection.assume", tenant="acme", caller="ada\nlevel=error")
    assert forged.code == "invalid_argument"
    client.call("connection.assume", tenant="acme", caller="ada@example.com")
    client.call("connection.assume", tenant="acme")
    assert client.refused("connection.assume", tenant="new").code == "permission_denied"
    (event,) = client.create().events("sandbox.created")
    assert (event["tenant"], event["caller"]) == ("acme", "uid:33/ada@example.com")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("[roles]\nuser = no-such-group", 2, "there is no group 'no-such-group'"),
        ("[tenant]\ncpus = 1", 2, "write [tenant NAME]"),
        ("[tenant a/b]\ncpus = 1", 2, "cannot name a tenant"),
        ("[tenant a]\nmemory = 1G\nsandboxs = 1", 3, "sandboxes"),
        ("[tenants]\negress = example.com, ftp://example.com", 2, "ftp://example.com"),
    ],
)
def test_a_mistake_names_its_line(new_daemon, tmp_path, text, line, words):
    (config := tmp_path / "hutchd.conf").write_text(text)
    said = new_daemon().refuses_to_start(flags=[f"--config={config}"])
    assert f"{config}:{line}" in said
    assert words in said
