"""Fixtures. Every test that uses a daemon ends with a check that it has leaked nothing."""

import functools
import os

import pytest

from harness.backends import BACKENDS, FIRECRACKER, FIRECRACKER_DIR, QEMU
from harness.daemon import Daemon
from harness.env import BUILD, PREPARED, wait_until
from harness.guest import Guest
from harness.internet import Internet
from harness.keeper import Keeper, Origin


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the tests too slow for CI")


def pytest_configure(config):
    config.addinivalue_line("markers", "only(backend): the test is about that back end alone")
    config.addinivalue_line("markers", "lab: one of the short set that tests/lab/check runs")
    config.addinivalue_line("markers", "thorough: too slow for CI, and runs only with --thorough")


def pytest_collection_modifyitems(config, items):
    def applies(item):
        if item.get_closest_marker("thorough") and not config.getoption("thorough"):
            return False
        only = item.get_closest_marker("only")
        return not only or item.callspec.params["backend"].name == only.args[0]

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


def pytest_sessionstart():
    if os.geteuid() != 0:
        pytest.exit("the system tests need root", 2)
    if not (BUILD / "hutchd").exists() or not (PREPARED / "kernel").exists():
        pytest.exit("run ./bootstrap first", 2)


@pytest.fixture(scope="session", params=BACKENDS, ids=lambda backend: backend.name)
def backend(request):
    if request.param is FIRECRACKER and not FIRECRACKER_DIR:
        pytest.skip("FIRECRACKER IS NOT TESTED: set HUTCH_FIRECRACKER_DIR (docs/backends.md)")
    return request.param


def qemu_can_use_kvm():
    daemon = Daemon(PREPARED, QEMU, inherited=("kernel", "images"))
    try:
        return daemon.start().connect().call("daemon.info")["isolation"] == "hardware"
    finally:
        daemon.finish()


def start_or_skip(daemon):
    try:
        daemon.start()
    except AssertionError:
        if daemon.process.poll() is not None:
            daemon.process = None
        # QEMU is the judge of KVM, so that a fault in the other back end cannot pass for a skip.
        if daemon.backend is FIRECRACKER and not qemu_can_use_kvm():
            pytest.skip("FIRECRACKER IS NOT TESTED: KVM does not work here; use tests/lab/run")
        raise


@pytest.fixture(scope="session")
def shared_daemon(backend):
    daemon = Daemon(PREPARED, backend, inherited=("kernel", "images"))
    try:
        start_or_skip(daemon)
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


@pytest.fixture
def on_kvm(client):
    if client.call("daemon.info")["isolation"] != "hardware":
        pytest.skip("KVM does not work here")


@pytest.fixture(scope="session")
def shared_internet():
    internet = Internet()
    try:
        yield internet.start()
    finally:
        internet.close()


@pytest.fixture
def internet(shared_internet):
    """The test hosts, which have seen nothing yet."""
    shared_internet.forget()
    return shared_internet


@pytest.fixture(scope="session")
def online_daemon(shared_daemon, shared_internet):
    """A daemon that can reach the test hosts."""
    daemon = Daemon(shared_daemon.state, shared_daemon.backend)
    try:
        yield shared_internet.start_daemon(daemon)
    finally:
        daemon.finish()


@pytest.fixture(scope="session")
def online_state(online_daemon):
    """A state folder to inherit from, which has Debian's template too."""
    online_daemon.connect().create(image="debian").destroy()
    return online_daemon.state


@pytest.fixture
def new_online_daemon(request, online_state, backend):
    """Makes daemons for `internet.start_daemon`."""

    def make():
        daemon = Daemon(online_state, backend)
        request.addfinalizer(daemon.finish)
        return daemon

    return make


@pytest.fixture(scope="session")
def shared_guests(online_daemon, shared_internet):
    return functools.cache(lambda _role: Guest(online_daemon, shared_internet))


@pytest.fixture
def guest(shared_guests, internet):
    """A Debian sandbox of `online_daemon`, with no rules. Tests share it, to save time."""
    yield from shared_guests("guest").lend()


@pytest.fixture
def neighbour(shared_guests, internet):
    """Another."""
    yield from shared_guests("neighbour").lend()


@pytest.fixture
def keeper(guest):
    """Sets secrets and grants them to `guest`, and takes them all away afterwards."""
    keeper = Keeper(guest)
    yield keeper
    keeper.clear()


@pytest.fixture
def origin(internet):
    return Origin(internet)
