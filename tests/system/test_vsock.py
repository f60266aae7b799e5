"""The agent's listener on real AF_VSOCK. A guest's loopback transport needs no KVM."""

import pytest

from harness.programs import install, load_vsock_loopback


@pytest.fixture
def vsock_link(box):
    load_vsock_loopback(box)
    return install(box, "vsock-link")


def test_the_permitted_cid_is_served_and_another_is_refused(vsock_link):
    assert vsock_link("local", 1) == ["1 answered"]
    assert vsock_link("host", 1) == ["1 dropped"]


def test_a_newer_connection_replaces_the_older(vsock_link):
    events = sorted(vsock_link("local", 3))
    assert events == ["1 answered", "1 dropped", "2 answered", "2 dropped", "3 answered"]
