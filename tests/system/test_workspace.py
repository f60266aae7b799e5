"""A day's work, with packages of Debian's that a test host serves."""

import hashlib
import re
import struct
import subprocess
import urllib.request

import pytest

from harness.env import BUILD, PATIENCE
from harness.guest import read_exactly
from harness.ports import Taker, forward

pytestmark = pytest.mark.thorough

HOST = "allowed.example.com"
CACHE = BUILD / "debs"

MAKEFILE = "CC = tcc\nserver: server.o page.o\n"
PAGE = 'const char *page(void) { return "built by " COMPILER "\\n"; }\n'
SERVER = r"""
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

const char *page(void);

int main(void)
{
    struct sockaddr_in address = {AF_INET, htons(8080), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    char request[4096];

    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 8) || daemon(0, 0))
        return 1;
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) {
        read(fd, request, sizeof request);
        dprintf(fd, "HTTP/1.0 200 OK\r\n\r\n%s", page());
    }
}
"""


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def download(box, tmp_path, *packages):
    """Returns those packages' files, and those of what they need that the guest has not got."""
    status = tmp_path / "status"
    status.write_bytes(box.call("file.read", path="/var/lib/dpkg/status")["data"])
    apt = ["apt-get", "-qq", f"-oDir::State::status={status}", "-oDir::Cache::pkgcache="]
    plan = output_of(*apt, "--simulate", "--no-install-recommends", "install", *packages, text=True)
    names = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
    folder = CACHE / hashlib.sha256(plan.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    if len(list(folder.glob("*.deb"))) < len(names):
        output_of(*apt, "-oAPT::Sandbox::User=root", "download", *names, cwd=folder)
    return sorted(folder.glob("*.deb"))


@pytest.fixture
def workspace(internet, new_online_daemon):
    daemon = internet.start_daemon(new_online_daemon())
    client = daemon.connect()
    client.socket.settimeout(10 * PATIENCE)
    return daemon, client.create(image="debian", allow=[HOST])


def test_a_web_server_is_built_from_source_and_serves_a_page(workspace, internet, tmp_path):
    daemon, box = workspace
    repository = internet.folder / "www/files/toolchain"
    repository.mkdir(exist_ok=True)
    with (repository / "Packages").open("w") as index:
        for number, file in enumerate(download(box, tmp_path, "tcc", "make", "libc6-dev")):
            (repository / f"{number}.deb").write_bytes(package := file.read_bytes())
            index.write(output_of("dpkg-deb", "--field", file, text=True))
            index.write(f"Filename: ./{number}.deb\nSize: {len(package)}\n")
            index.write(f"SHA256: {hashlib.sha256(package).hexdigest()}\n\n")

    for name, text in {"Makefile": MAKEFILE, "server.c": SERVER, "page.c": PAGE}.items():
        box.call("file.write", path=f"/src/{name}", data=text)
    only = "-o Dir::Etc::SourceList=/tmp/list -o Dir::Etc::SourceParts=-"
    box.sh(
        f"""set -e; export DEBIAN_FRONTEND=noninteractive
        echo 'deb [trusted=yes] https://{HOST}/files/toolchain ./' >/tmp/list
        apt-get -qq {only} --error-on=any update
        apt-get -qq {only} -o DPkg::Options::=--force-unsafe-io install tcc make libc6-dev
        cd /src; make CPPFLAGS='-DCOMPILER=\\"tcc\\"'; ./server"""
    )
    with forward(daemon, box, 8080) as forwarder:
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with browser.open(f"http://127.0.0.1:{forwarder.ports[8080]}/", timeout=PATIENCE) as page:
            assert page.read() == b"built by tcc\n"


class Postgres:
    """As much of its protocol as a query of one column takes."""

    def __init__(self, connection):
        self.connection = connection
        self.exchange(b"", struct.pack("!I", 3 << 16) + b"user\0nobody\0database\0postgres\0\0")

    def exchange(self, kind, body):
        self.connection.sendall(kind + struct.pack("!I", len(body) + 4) + body)
        rows = []
        while kind != b"Z":
            kind, size = struct.unpack("!cI", read_exactly(self.connection, 5))
            body = read_exactly(self.connection, size - 4)
            assert kind != b"E", body
            if kind == b"D":
                rows.append(body[6:].decode())
        return rows

    def query(self, text):
        return self.exchange(b"Q", text.encode() + b"\0")


def test_postgresql_is_forked_and_both_children_answer(workspace, internet, tmp_path):
    daemon, box = workspace
    # Only unpacked, and on the host: an emulated guest takes minutes over its JIT compiler alone.
    root = tmp_path / "root"
    for file in download(box, tmp_path, "postgresql"):
        if re.match(r"postgresql-\d|lib(pq|icu|xml|numa|uring)", file.name):
            output_of("dpkg-deb", "--extract", file, root)
    archive = internet.folder / "www/files/postgresql.tar"
    unused = [f"--exclude={name}" for name in ("bitcode", "locale", "man", "doc")]
    output_of("tar", "-cf", archive, "-C", root, *unused, "usr")
    box.sh(f"curl -fsS http://{HOST}/files/postgresql.tar | tar -xC /")
    box.sh(
        """set -e; PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; export PGDATA=/var/tmp/data
        initdb --auth=trust --no-sync --no-locale
        pg_ctl start -t 600 -l /tmp/log -o '-h 127.0.0.1 -k /tmp -B 16MB -c jit=off'""",
        user="nobody",
        cwd="/tmp",
    )

    with Taker(daemon.socket) as taker, taker.open(box, 5432) as connection:
        parent = Postgres(connection)
        parent.query("create table notes (note text); insert into notes values ('inherited')")
        children = box.fork(count=2)
        for child in children:
            with taker.open(child, 5432) as own:
                Postgres(own).query(f"insert into notes values ('{child.id}')")
        for child in children:
            with taker.open(child, 5432) as own:
                assert Postgres(own).query("select * from notes") == ["inherited", child.id]
        assert parent.query("select * from notes") == ["inherited"]
