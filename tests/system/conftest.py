"""Fixtures. Every test that uses a daemon ends with a check that it has leaked nothing."""

import fcntl
import functools
import os
import shutil
import signal
from contextlib import nullcontext
from pathlib import Path

import pytest

from harness import cgroups, limits
from harness.backends import BACKENDS, FIRECRACKER, FIRECRACKER_DIR, QEMU
from harness.daemon import Daemon
from harness.env import BUILD, PREPARED, wait_until
from harness.gateway import ROLES, Gateway
from harness.guest import Guest
from harness.internet import Internet
from harness.keeper import Keeper, Origin
from harness.rpc import Client, RpcError

# Where /dev/kvm opens and boots nothing, a probe spins for 20 s, so runs and their workers share
# its verdict. A daemon ignores one that is from another boot, kernel or VMM.
VERDICTS = Path("/run/hutch-tests")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the tests too slow for CI")


def pytest_configure(config):
    # A shell starts background jobs with this ignored, which our children would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # By default ASan would keep 256 MiB that were freed, which no cap on memory could allow for.
    os.environ.setdefault("ASAN_OPTIONS", "quarantine_size_mb=32")
    config.addinivalue_line("markers", "memory_cap(mib): for a limit that the usual cap is under")
    config.addinivalue_line("markers", "only(backend): the test is about that back end alone")
    config.addinivalue_line("markers", "lab: one of the short set that tests/lab/check runs")
    config.addinivalue_line("markers", "unsanitized: CI runs it on the ordinary build too")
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
    cgroups.parents()  # before there are workers, which would race to do it


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadFileScheduling

    class ByFileAndBackend(LoadFileScheduling):
        """A worker that changes its back end has to start its shared daemons anew."""

        def _split_scope(self, nodeid):
            return super()._split_scope(nodeid), f"[{FIRECRACKER.name}" in nodeid

    return ByFileAndBackend(config, log)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Ahead of the fixtures, so that a skip costs nothing and all are reported in one line."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if params.get("backend") is FIRECRACKER and not FIRECRACKER_DIR:
        pytest.skip("FIRECRACKER IS NOT TESTED: set HUTCH_FIRECRACKER_DIR (docs/backends.md)")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    """A test that docs/limits.md names runs with its daemons' memory capped."""
    marker = item.get_closest_marker("memory_cap")
    cap = limits.memory_cap.of(marker.args[0] if marker else limits.CAP_MIB)
    with cap if limits.rows_of(item.originalname) else nullcontext():
        yield


@pytest.fixture
def limit(request):
    """The number in this test's row of docs/limits.md."""
    (row,) = limits.rows_of(request.node.originalname)
    return row.value


@pytest.fixture(scope="session", params=BACKENDS, ids=lambda backend: backend.name)
def backend(request):
    return request.param


def start_with_shared_verdict(daemon):
    VERDICTS.mkdir(mode=0o700, exist_ok=True)
    shared, own = VERDICTS / daemon.backend.name, daemon.state / "probe"
    with shared.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if shared.exists():
            shutil.copy(shared, own)
        daemon.start()
        shutil.copy(own, shared)
    return daemon


def qemu_can_use_kvm():
    daemon = Daemon(PREPARED, QEMU, inherited=("kernel", "images"))
    try:
        info = start_with_shared_verdict(daemon).connect().call("daemon.info")
        return info["isolation"] == "hardware"
    finally:
        daemon.finish()


def start_or_skip(daemon):
    try:
        start_with_shared_verdict(daemon)
    except AssertionError:
        if daemon.process.poll() is not None:
            daemon.process = None
        # QEMU is the judge of KVM, so that a fault in the other back end cannot pass for a skip.
        if daemon.backend is FIRECRACKER and not qemu_can_use_kvm():
            pytest.skip("FIRECRACKER IS NOT TESTED: KVM does not work here; use tests/lab/run")
        raise


def build_template(daemon, image):
    with Client(daemon.socket) as client:
        try:
            client.create(image=image, name="first").destroy()
        except RpcError:
            print(client.call("sandbox.logs", sandbox="first")["console"].decode(errors="replace"))
            raise


@pytest.fixture(scope="session")
def shared_daemon(backend):
    daemon = Daemon(PREPARED, backend, inherited=("kernel", "images"))
    try:
        start_or_skip(daemon)
        # Most tests use this template, and every other daemon inherits it.
        build_template(daemon, "busybox")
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
    build_template(online_daemon, "debian")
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


@pytest.fixture
def new_gateway(request, new_daemon):
    """Makes gateways, not yet started, each in front of a daemon of its own."""

    def make(daemon=None, settings=None):
        gateway = Gateway(daemon or new_daemon().start(ROLES | (settings or {})))
        request.addfinalizer(gateway.finish)
        return gateway

    return make


@pytest.fixture
def gateway(new_gateway):
    return new_gateway().start()
