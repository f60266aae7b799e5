"""Fixtures. Every test that uses a daemon ends with a check that it has leaked nothing."""

import os

import pytest
from harness.backends import BACKENDS
from harness.daemon import Daemon
from harness.env import BUILD, PREPARED, wait_until


def pytest_sessionstart():
    if os.geteuid() != 0:
        pytest.exit("the system tests need root", 2)
    if not (BUILD / "hutchd").exists() or not (PREPARED / "kernel").exists():
        pytest.exit("run ./bootstrap first", 2)


@pytest.fixture(scope="session", params=BACKENDS, ids=lambda backend: backend.name)
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def shared_daemon(backend):
    daemon = Daemon(PREPARED, backend, inherited=("kernel", "images"))
    try:
        daemon.start()
        # Builds the template that most tests use, and that every other daemon inherits.
        daemon.connect().create()
        daemon.tidy()
        yield daemon
    finally:
        daemon.finish()


@pytest.fixture
def daemon(shared_daemon):
    """A daemon with the standard settings, no sandbox and no pool."""
    daemon = shared_daemon
    descriptors = daemon.descriptors()
    log_start = len(daemon.log())
    yield daemon
    print(daemon.log()[log_start:][-6000:])
    daemon.tidy()
    try:
        wait_until(lambda: not daemon.leaks() and daemon.descriptors() <= descriptors, "no leaks")
    except AssertionError:
        pytest.fail(f"leaked {daemon.leaks()}, {daemon.descriptors() - descriptors} descriptors")


@pytest.fixture
def new_daemon(request, shared_daemon):
    """Makes daemons, not yet started, for a test that needs its own settings or restarts."""

    def make(**options):
        daemon = Daemon(shared_daemon.state, shared_daemon.backend, **options)
        request.addfinalizer(daemon.finish)
        return daemon

    return make


@pytest.fixture
def client(daemon):
    return daemon.connect()


@pytest.fixture
def box(client):
    """A busybox sandbox."""
    return client.create()
