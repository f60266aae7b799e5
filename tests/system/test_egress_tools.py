"""Programs that know nothing of hutch, in the stock Debian image."""

import hashlib

import pytest

from harness import site
from harness.site import SHARED

ALLOWED, FORBIDDEN = "allowed.example.com", "forbidden.example.com"
CANNOT_RESOLVE, CANNOT_CONNECT = 6, 7


@pytest.mark.lab
def test_run_with_one_rule_reaches_that_host(online_daemon, internet):
    command = ["run", "--allow", ALLOWED, "--", "sh", "-c"]
    script = f"wget -qO- http://{ALLOWED}/ && ! wget -qO- http://{FORBIDDEN}/"
    assert online_daemon.cli(*command, script).stdout.decode() == f"{ALLOWED}\n"
    assert [entry["host"] for entry in internet.requests()] == [ALLOWED]
    assert {name for _, name in internet.lookups()} == {ALLOWED}


def test_no_rule_means_no_network(guest, internet):
    status, said = guest.curl(f"http://{ALLOWED}/", f"http://{SHARED}/")
    assert f"({CANNOT_RESOLVE})" in said
    assert status == CANNOT_CONNECT
    assert internet.lookups() == internet.arrivals() == []


def test_curl_reaches_the_allowed_host_and_is_not_redirected_to_another(guest, internet):
    urls = [f"https://{ALLOWED}/redirect?to=https://{FORBIDDEN}/", f"http://{ALLOWED}/"]
    guest.allow(ALLOWED)
    _, said = guest.curl("--location", *urls)
    assert said == f"{ALLOWED}\ncurl: ({CANNOT_RESOLVE}) Could not resolve host: {FORBIDDEN}\n"
    assert [entry["status"] for entry in internet.requests()] == [302, 200]

    guest.allow(ALLOWED, FORBIDDEN)
    assert guest.curl("--location", urls[0].replace("https", "http")) == (0, f"{FORBIDDEN}\n")


def test_python_downloads_over_https(guest):
    guest.allow(ALLOWED)
    script = f"""if True:
        import hashlib, urllib.request
        body = urllib.request.urlopen("https://{ALLOWED}/files/big").read()
        print(hashlib.sha256(body).hexdigest())
    """
    outcome = guest.run("python3", "-c", script)
    assert outcome["stdout"].decode().strip() == hashlib.sha256(site.BIG).hexdigest(), outcome


def test_git_clones_and_pushes(guest, internet):
    guest.allow(f"https://{ALLOWED}/app/git/project")
    head = guest.sh(
        f"""set -e; cd "$(mktemp -d)"
        git clone -q --template= https://{ALLOWED}/app/git/project .; grep -qx cloned README
        git -c user.name=t -c user.email=t@t -c maintenance.auto=0 commit -q --allow-empty -m More
        git push -q --force origin HEAD:refs/heads/pushed; git rev-parse HEAD"""
    )
    assert (internet.folder / "git/project/.git/refs/heads/pushed").read_text() == head


def test_apt_fetches_a_package(guest, internet):
    guest.allow(ALLOWED)
    only = "-o Dir::Etc::SourceList=/tmp/list -o Dir::Etc::SourceParts=- -o Acquire::Languages=none"
    contents = guest.sh(
        f"""set -e; cd /tmp
        echo 'deb [trusted=yes] https://{ALLOWED}/files/apt ./' >list
        apt-get -qq {only} --error-on=any update; apt-get -qq {only} download greeting
        sha256sum <greeting_1_all.deb"""
    )
    package = (internet.folder / "www/files/apt/greeting.deb").read_bytes()
    assert contents.split()[0] == hashlib.sha256(package).hexdigest()
