"""E2B's own SDKs, unmodified, against the gateway. Their programs are in agents/."""

import pytest

from harness.gateway import ROLES
from harness.outside import run_agent


@pytest.fixture
def settings(new_online_daemon, internet, new_gateway):
    daemon = internet.start_daemon(new_online_daemon(), ROLES | {"sandbox.image": "debian"})
    gateway = new_gateway(daemon).start()
    return gateway.settings() | {"OTHER_KEY": gateway.keys["zenith"]}


@pytest.mark.parametrize("parts", ["commands network", "files concurrently", "life refusals"])
def test_python(settings, parts):
    run_agent("e2b_agent.py", *parts.split(), **settings)


def test_javascript(settings):
    run_agent("e2b_agent.cjs", **settings)
