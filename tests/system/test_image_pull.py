"""hutch image pull, from docker-registry on loopback. No guest boots."""

import json
import os
import random
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.daemon import uid_of
from harness.env import BUILD, PATIENCE
from harness.images import Layout, contents, entry, extract, layout_of, roots, tar, tool
from harness.registry import (
    BASIC,
    HTPASSWD,
    PASSWORD,
    REFRESH_TOKEN,
    USER,
    Front,
    Registry,
    TokenServer,
    answer,
)

pytestmark = pytest.mark.only("qemu")

NOISE = random.Random(1).randbytes(600_000)
FILES = {"noise": NOISE, "for": b"amd64"}


def push(layout, folder, target, *flags):
    source = f"oci:{layout.write(folder / f'layout-{len(os.listdir(folder))}')}"
    copy = ["skopeo", "--insecure-policy", "copy", "-q", "--all", "--dest-tls-verify=false"]
    tool(*copy, *flags, source, f"docker://{target}", env={"PATH": os.defpath, "HOME": folder})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=tests"]
    tool(*request, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate)
    (folder / "htpasswd").write_text(HTPASSWD)

    with ExitStack() as stack:

        def start(server):
            return stack.enter_context(closing(server))

        tokens = start(TokenServer(key, certificate))
        token = {
            "realm": f"http://{tokens.host}/token",
            "service": "the, registry",
            "issuer": "tests",
            "rootcertbundle": str(certificate),
        }
        tls = {"certificate": str(certificate), "key": str(key)}
        basic = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
        options = {
            "open": {},
            "basic": {"auth": basic},
            "token": {"auth": {"token": token}},
            "tls": {"auth": basic, "tls": tls},
            "leaky": {"auth": {"token": token}, "tls": tls},
        }
        servers = {name: start(Registry(folder, name, **o)) for name, o in options.items()}
        site = SimpleNamespace(**{name: server.host for name, server in servers.items()})
        site.folder, site.ca, site.tokens = folder, certificate, tokens

        layout = Layout()
        images = [
            layout.image(
                tar(entry("noise", NOISE)),
                tar(entry("for", architecture.encode())),
                architecture=architecture,
                Cmd=["serve"],
            )
            for architecture in ["arm64", "amd64", "s390x"]
        ]
        site.layer = json.loads(layout.blobs[images[1]["digest"]])["layers"][0]["digest"]
        index = layout.index(*images)
        site.digest = index["digest"]
        push(layout.name(index), folder, f"{site.open}/public/app:1")
        push(layout, folder, f"{site.open}/library/app:latest", "--format=v2s2")
        layout.named.clear()
        push(layout.name(layout.index(images[0], images[2])), folder, f"{site.open}/public/app:odd")
        push(
            layout_of(tar(entry("a")), architecture="arm64"), folder, f"{site.open}/public/app:arm"
        )
        yield site


@pytest.fixture
def front(site):
    with closing(Front(site.open)) as front:
        yield front


@pytest.fixture
def pull(daemon, tmp_path):
    """Returns the image, or else what was said. Afterwards the images go."""
    before = roots(daemon)

    def pull(*args, config=None, **variables):
        (tmp_path / "config.json").write_text(json.dumps(config or {}))
        env = {"PATH": f"{os.defpath}:{tmp_path}", "DOCKER_CONFIG": str(tmp_path)} | variables
        held = roots(daemon)
        result = daemon.cli("image", "pull", "--json", *args, env=env, check=False)
        pull.said = result.stderr.decode()
        assert PASSWORD not in pull.said
        assert BASIC not in pull.said
        if result.returncode == 0:
            return json.loads(result.stdout)
        assert (result.returncode, pull.said.count("hutch: "), roots(daemon)) == (125, 1, held)
        return pull.said

    yield pull
    client = daemon.connect()
    for image in client.call("image.list")["images"]:
        if not image["stock"]:
            client.call("image.delete", image=image["name"])
    assert roots(daemon) == before


def test_a_pull_takes_this_hosts_platform_by_tag_or_digest(daemon, site, front, pull, tmp_path):
    repository = f"{front.host}/public/app"
    image = pull(f"{repository}:1")
    assert (image["name"], image["digest"]) == (f"{repository}:1", site.digest)
    assert image["config"] == {"cmd": ["serve"]}
    assert "Layer 2 of 2" in pull.said
    assert contents(extract(daemon, image["name"], tmp_path / "root")) == FILES
    for name in [site.digest, f"{repository}@{site.digest}"]:
        assert daemon.connect().call("image.get", image=name)["id"] == image["id"]

    front.seen.clear()
    assert pull(f"{repository}:1") == image
    assert "up to date" in pull.said
    assert len(front.seen) == 1

    pinned = pull("-q", f"{repository}:ignored@{site.digest}")
    assert (pinned["name"], pinned["id"]) == (f"{repository}@{site.digest}", image["id"])
    assert pull.said == ""

    for advice in ["--registry HOST", "HUTCH_REGISTRY", "docker save app:1 | hutch image import -"]:
        assert advice in pull("app:1")
    assert "`hutch image pull`" in daemon.connect().refused("sandbox.create", image="app").message
    # This one has Docker's media types.
    short = pull("app", HUTCH_REGISTRY=site.open)
    assert (short["name"], short["id"]) == ("app", image["id"])
    assert pull("--registry", f"{site.open}/public", "app:1", "mine")["name"] == "mine"


def test_what_cannot_be_pulled_is_named(site, pull):
    repository = f"{site.open}/public/app"
    assert "does not have it (manifest unknown)" in pull(f"{repository}:2")
    assert "linux/amd64, and the image is for linux/arm64, linux/s390x" in pull(f"{repository}:odd")
    assert "wrong architecture" in pull(f"{repository}:arm")
    assert "Layer" not in pull.said
    assert "not an image's name" in pull(f"{site.open}/../v2")


def test_basic_authentication_and_tls(site, pull, tmp_path):
    def login(**entry):
        return {"auths": {f"https://{site.tls}/v1/": entry}}

    name, trusted = f"{site.tls}/public/app:1", f"--ca={site.ca}"
    assert "--ca names an authority" in pull(name, config=login(auth=BASIC))
    assert "there are no credentials" in pull(trusted, name)
    assert "there are no credentials" in pull(
        trusted, name, config={"auths": {f"{site.tls}0": {"auth": BASIC}}}
    )
    assert "check the name, and the credentials" in pull(trusted, name, config=login(auth="eDp5"))
    assert "not fit for a header" in pull(trusted, name, config=login(auth="eDp5\r\nX: y"))
    assert pull(trusted, name, config=login(auth=BASIC))["digest"] == site.digest
    assert pull(trusted, name, config=login(username=USER, password=PASSWORD))["name"] == name

    helper = tmp_path / "docker-credential-test"
    reply = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {site.tls}' ] && echo '{reply}'\n")
    helper.chmod(0o755)
    for config in [
        {"credsStore": "test"},
        {"credsStore": "no", "credHelpers": {site.tls: "test"}},
        {"credsStore": "test", "credHelpers": {f"https://{site.tls}0/v1/": "no"}},
    ]:
        assert pull(trusted, name, config=config)["name"] == name
    helper.write_text(helper.read_text().replace(site.tls, f"https://{site.tls}/v1/"))
    config = {"credHelpers": {f"https://{site.tls}/v1/": "test"}}
    assert pull(trusted, name, config=config)["name"] == name


@pytest.fixture
def home():
    """Unlike pytest's folders, one that another user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.usefixtures("backend")
def test_sudo_pulls_with_its_callers_login(site, front, home, tmp_path):
    def pull():
        script = f"""mount --bind {tmp_path}/passwd /etc/passwd; chown -R 4321 {home}
            exec {BUILD}/hutch-puller {front.host}/public/app:1 '' '' {site.digest} '' ''"""
        env = {"PATH": f"{os.defpath}:{home}", "HOME": tmp_path, "SUDO_UID": "4321"}
        command = ["unshare", "--mount", "sh", "-ec", script]
        return subprocess.run(command, env=env, capture_output=True, timeout=PATIENCE).stderr

    def log_in(folder, config):
        (folder / ".docker").mkdir()
        (folder / ".docker/config.json").write_text(json.dumps(config))

    front.behind = site.basic
    (tmp_path / "passwd").write_text(f"ada:x:4321:8765::{home}:/bin/sh\n")
    log_in(home, {"credsStore": "test"})
    helper = home / "docker-credential-test"
    reply = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper.write_text(f"#!/bin/sh\necho $(id -u) $(id -G) $HOME >&2; echo '{reply}'\n")
    helper.chmod(0o755)
    said = pull().decode()
    assert (f"4321 8765 {home}\n" in said, "up to date" in said) == (True, True), said

    log_in(tmp_path, {})
    assert f"no credentials for {front.host} in {tmp_path}/.docker/config.json" in pull().decode()


def test_token_authentication(site, pull):
    def login(host=site.token, **entry):
        return {"auths": {host: entry}}

    private = f"{site.token}/library/app"
    assert pull(f"{site.token}/public/app:1")["digest"] == site.digest
    assert "access denied" in pull(private)
    assert "cannot get a token" in pull(private, config=login(auth="eDp5"))
    assert pull(private, config=login(auth=BASIC))["name"] == private
    assert pull(private, config=login(identitytoken=REFRESH_TOKEN))["name"] == private

    # A registry that has TLS cannot send the password somewhere that has none.
    site.tokens.seen.clear()
    config = login(site.leaky, auth=BASIC)
    assert "cannot get a token" in pull(
        f"--ca={site.ca}", f"{site.leaky}/library/app", config=config
    )
    assert site.tokens.seen == []


def test_credentials_do_not_follow_a_redirect(site, front, pull):
    front.behind = site.basic
    config = {"auths": {front.host: {"auth": BASIC}}}
    with closing(Front(site.open)) as storage:

        def redirect(request):
            answer(request, 307, b"moved", {"Location": f"http://{storage.host}{request.path}"})

        def challenge(request):
            answer(request, 401, b"", {"WWW-Authenticate": f'Bearer realm="http://{storage.host}"'})

        front.faults[site.layer] = [redirect, redirect]
        storage.faults[site.layer] = [challenge]
        assert "access denied" in pull(f"{front.host}/public/app:1", config=config)
        assert pull(f"{front.host}/public/app:1", config=config)["digest"] == site.digest
        assert ["Authorization" in headers for _, headers in storage.seen] == [False, False]


def test_a_pull_goes_on_from_where_it_was_cut_off(daemon, site, front, pull, tmp_path):
    def note_users(request):
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                words = (process / "cmdline").read_text()
                if "hutch-puller" in words and front.host in words:
                    users.append(uid_of(process.name))
        answer(request, 503)

    users = []
    front.faults["manifests/1"] = [note_users]
    front.faults[site.layer] = [
        partial(front.relay, change=lambda body: body[:100_000]),
        partial(answer, status=429),
        partial(front.relay, change=lambda body: body[:250_000], without=["Range"]),
    ]
    image = pull(f"{front.host}/public/app:1")
    assert contents(extract(daemon, image["name"], tmp_path / "root")) == FILES
    ranges = [headers.get("Range") for path, headers in front.seen if path.endswith(site.layer)]
    assert ranges == [None, "bytes=100000-", "bytes=100000-", "bytes=250000-"]
    assert users == [65534]


def test_a_document_that_was_cut_off_is_fetched_whole(site, front, pull):
    """No two tokens are alike, and a tag may move."""
    front.faults["manifests/1"] = [
        partial(answer, status=200, body=b"[[[", headers={"Content-Length": 99})
    ]
    assert pull(f"{front.host}/public/app:1")["digest"] == site.digest


def test_a_registry_that_lies_leaves_no_image(site, front, pull):
    name = f"{front.host}/public/app"
    spoil = partial(front.relay, change=lambda body: body[:-9] + bytes([body[-9] ^ 1]) + body[-8:])
    front.faults = {site.layer: [spoil], "manifests/1": [spoil], site.digest: [spoil]}
    assert f"wrong digest: expected {site.digest}" in pull(f"{name}:1")
    assert f"wrong digest: expected {site.digest}" in pull(f"{name}@{site.digest}")
    assert f"wrong digest: expected {site.layer}" in pull(f"{name}:1")

    front.faults = {site.layer: [partial(answer, status=200, body=NOISE * 2)]}
    assert "it is longer than" in pull(f"{name}:1")
    complaint = json.dumps({"errors": [{"message": "\x1b[2Jgo away"}]}).encode()
    front.faults = {"manifests/1": [partial(answer, status=400, body=complaint)]}
    assert r"status 400 (\x1b[2Jgo away)" in pull(f"{name}:1")
    front.faults = {"manifests/1": [partial(answer, status=200, body=b"<html>")]}
    assert f"{front.host} may be a web site" in pull(f"{name}:1")


@pytest.mark.thorough
def test_retry_after_is_heeded(site, front, pull):
    front.faults["manifests/1"] = [partial(answer, status=429, headers={"Retry-After": 3})]
    began = time.monotonic()
    assert pull(f"{front.host}/public/app:1")["digest"] == site.digest
    assert time.monotonic() - began >= 3


@pytest.mark.thorough
def test_retries_come_to_an_end(site, front, pull):
    front.faults[site.layer] = [partial(answer, status=200, body=b"short")] * 9
    assert "it is cut short, after 5 bytes" in pull(f"{front.host}/public/app:1")
    assert len(front.faults[site.layer]) == 4
