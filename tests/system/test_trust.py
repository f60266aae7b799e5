"""Whatever an image's layout, its guests trust the sandbox authority and name our resolver."""

import json
import subprocess

import pytest

from harness.guest import GATEWAY

OWN_FILE = "/etc/hutch/ca.pem"
DEBIAN_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
RED_HAT_BUNDLE = "/etc/pki/tls/certs/ca-bundle.crt"
EXTRACTED = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
SUSE_BUNDLE = "/etc/ssl/ca-bundle.pem"


def read(box, path):
    return box.call("file.read", path=path)["data"].decode()


def variables(box, **params):
    return dict(line.split("=", 1) for line in box.sh("env", **params).splitlines())


def hashed_link(certificate, number):
    command = ["openssl", "x509", "-noout", "-subject_hash"]
    name = subprocess.check_output(command, input=certificate, text=True).strip()
    return f"/etc/ssl/certs/{name}.{number}"


def add_image(daemon, name, files, links, env):
    """The busybox image, with more in it."""
    images, tree, digest = daemon.state / "images", daemon.folder / name, "0" * 64
    description = json.loads((images / "names/busybox.json").read_text())
    original = images / f"sha256/{description['digest']}.erofs"
    subprocess.run(["fsck.erofs", f"--extract={tree}", original], check=True)
    tree.chmod(0o755)
    for path, value in (files | links).items():
        target = tree / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        (target.symlink_to if path in links else target.write_text)(value)
    subprocess.run(["mkfs.erofs", "--quiet", images / f"sha256/{digest}.erofs", tree], check=True)
    description |= {"digest": digest, "env": description["env"] | env}
    (images / f"names/{name}.json").write_text(json.dumps(description))


def test_an_image_without_a_bundle_gets_one_and_the_caller_has_the_last_word(client):
    box = client.create(env={"PIP_CERT": "sandbox"})
    authority = read(box, OWN_FILE)
    anchor = "/usr/local/share/ca-certificates/hutch.crt"
    for path in (DEBIAN_BUNDLE, anchor, hashed_link(authority, 0)):
        assert box.sh(f"cat {path}", user="nobody") == authority
    assert "pki" not in box.sh("ls /etc").split()

    found = variables(box, env={"CURL_CA_BUNDLE": "command"})
    assert (found["SSL_CERT_FILE"], found["NODE_EXTRA_CA_CERTS"]) == (DEBIAN_BUNDLE, OWN_FILE)
    assert (found["PIP_CERT"], found["CURL_CA_BUNDLE"]) == ("sandbox", "command")


def test_an_image_of_another_layout_keeps_its_own_roots(new_daemon):
    daemon = new_daemon().start()
    client = daemon.connect()
    authority = read(client.create(), OWN_FILE)
    add_image(
        daemon,
        "odd",
        files={
            EXTRACTED: "red hat's, with no end of line",
            "/var/lib/ca-certificates/ca-bundle.pem": "suse's\n",
            "/etc/pki/trust/blocklist/none": "",
            hashed_link(authority, 0): "a namesake",
        },
        links={
            RED_HAT_BUNDLE: EXTRACTED,
            SUSE_BUNDLE: "../../var/lib/ca-certificates/ca-bundle.pem",
            "/etc/ssl/cert.pem": "nowhere",
            "/etc/resolv.conf": "../run/systemd/resolve/stub-resolv.conf",
            "/usr/local/share": "nowhere",
        },
        env={"AWS_CA_BUNDLE": "image"},
    )
    box = client.create(image="odd")

    assert read(box, "/etc/resolv.conf") == f"nameserver {GATEWAY}\n"
    assert read(box, RED_HAT_BUNDLE) == f"red hat's, with no end of line\n{authority}"
    assert read(box, SUSE_BUNDLE) == f"suse's\n\n{authority}"
    assert read(box, hashed_link(authority, 0)) == "a namesake"
    for path in (
        hashed_link(authority, 1),
        "/etc/pki/ca-trust/source/anchors/hutch.crt",
        "/etc/pki/trust/anchors/hutch.crt",
    ):
        assert read(box, path) == authority
    found = variables(box)
    assert (found["REQUESTS_CA_BUNDLE"], found["AWS_CA_BUNDLE"]) == (RED_HAT_BUNDLE, "image")


@pytest.mark.thorough
def test_booting_a_used_disk_keeps_the_users_files(box):
    box.sh("echo '203.0.113.5 db' >>/etc/hosts; echo 'search example.com' >>/etc/resolv.conf")
    box.sh(f"chmod 700 /tmp; echo own >>{DEBIAN_BUNDLE}")
    survey = "cat /etc/hosts /etc/hostname /etc/resolv.conf /etc/ssl/certs/*; stat -c %a /tmp"
    before, boot = box.sh(survey), read(box, "/proc/sys/kernel/random/boot_id")
    box.call("sandbox.suspend")
    box.call("sandbox.resume", cold=True)
    assert read(box, "/proc/sys/kernel/random/boot_id") != boot
    assert box.sh(survey) == before
    assert variables(box)["SSL_CERT_FILE"] == DEBIAN_BUNDLE
