"""Imports, names and collection. No guest boots: erofs-utils reads the roots."""

import bz2
import gzip
import json
import lzma
import os
import random
import signal
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

from harness.daemon import status_of
from harness.env import BUILD, wait_until
from harness.images import (
    Layout,
    contents,
    digest,
    entry,
    extract,
    folder,
    hard_link,
    layout_of,
    root_of,
    roots,
    send,
    stock_root,
    symlink,
    tar,
    tool,
)

pytestmark = pytest.mark.only("qemu")

NOISE = random.Random(1).randbytes(400_000)
ROOT = tar(folder("etc"), entry("etc/noise", NOISE), symlink("link", "etc/noise"))
FILES = {"etc/noise": NOISE, "link": "etc/noise"}


def names(client):
    return [image["name"] for image in client.call("image.list")["images"] if not image["stock"]]


@pytest.fixture
def client(daemon):
    before = roots(daemon)
    client = daemon.connect()
    yield client
    for name in names(client):
        client.call("image.delete", image=name)
    assert roots(daemon) == before


def imported(client, archive, name="image", **params):
    return client.wait(send(client, archive, name, **params))


def refusal(client, archive, name="image", **params):
    return client.wait_error(send(client, archive, name, **params))


def zstd(data):
    """One frame of raw blocks."""
    pieces = [data[at : at + 65536] for at in range(0, len(data) or 1, 65536)]
    heads = (len(piece) << 3 | (piece is pieces[-1]) for piece in pieces)
    blocks = (head.to_bytes(3, "little") + piece for head, piece in zip(heads, pieces, strict=True))
    return b"\x28\xb5\x2f\xfd\x00\x38" + b"".join(blocks)


def test_every_form_of_one_root_is_one_image(daemon, client, tmp_path):
    image = imported(client, ROOT)
    assert contents(extract(daemon, "image", tmp_path / "root")) == FILES
    assert image["size"] == root_of(daemon, "image").stat().st_size
    for pack in [bytes, gzip.compress, zstd, lzma.compress, bz2.compress]:
        assert imported(client, pack(ROOT))["id"] == image["id"]
        layout = layout_of(ROOT, b"", tar(), pack=pack)
        assert imported(client, pack(layout.tar()))["id"] == image["id"]


def test_odd_but_sound_archives(daemon, client, tmp_path):
    with (tmp_path / "holes").open("wb") as holes:
        holes.seek(300_000)
        holes.write(b"between")
        holes.truncate(700_000)
    layers = [
        tool("tar", "-cS", "--format=gnu", "--xform=s/^/gnu-/", "holes", cwd=tmp_path),
        tool("tar", "-cS", "--format=pax", "holes", cwd=tmp_path),
        tar(entry("unpadded", b"end"))[:515],
    ]
    layout = layout_of(
        *layers, pack=lambda d: gzip.compress(d[:99]) + gzip.compress(d[99:]) + bytes(9)
    )
    imported(client, layout.tar())
    filled = (tmp_path / "holes").read_bytes()
    expected = {"gnu-holes": filled, "holes": filled, "unpadded": b"end"}
    assert contents(extract(daemon, "image", tmp_path / "root")) == expected


def test_what_umoci_and_skopeo_make(daemon, client, tmp_path):
    layout, bundle = tmp_path / "layout", tmp_path / "bundle"
    image = ["--image", f"{layout}:v1"]
    tool("umoci", "init", "--layout", layout)
    tool("umoci", "new", *image)
    tool("umoci", "unpack", *image, bundle)
    for script in [
        "mkdir d; echo 1 >d/old; echo 2 >gone; ln -s d l",
        "rm -r d gone; mkdir d; date >d/new",
    ]:
        tool("sh", "-ec", script, cwd=bundle / "rootfs")
        tool("umoci", "repack", "--refresh-bundle", *image, bundle)
    tool("umoci", "config", *image, "--config.env=A=b", "--config.user=7", "--config.cmd=go")
    copy = ["skopeo", "--insecure-policy", "copy", "-q", f"oci:{layout}:v1"]
    tool(*copy, f"docker-archive:{tmp_path}/saved.tar:example.com/app:v1")
    tool(*copy, "--dest-compress-format=zstd", f"oci-archive:{tmp_path}/oci.tar")

    made = json.loads(daemon.cli("image", "import", "--json", layout, "app").stdout)
    assert made["config"] == {"env": {"A": "b"}, "user": "7", "cmd": ["go"]}
    assert (
        made["digest"] == json.loads((layout / "index.json").read_text())["manifests"][0]["digest"]
    )
    ours = contents(extract(daemon, "app", tmp_path / "root"))
    assert (ours, set(ours)) == (contents(bundle / "rootfs"), {"d/new", "l"})
    said = f"{made['id']}\n".encode()
    assert daemon.cli("image", "import", tmp_path / "oci.tar", "oci").stdout == said
    saved = (tmp_path / "saved.tar").read_bytes()
    assert daemon.cli("image", "import", "-", "saved", input=gzip.compress(saved)).stdout == said

    assert imported(client, saved, pick="example.com/app:v1")["id"] == made["id"]
    assert "wrong digest" in refusal(client, saved.replace(b"A=b", b"A=c")).message
    assert "wrong digest" in refusal(client, saved.replace(b"\x002\n\x00", b"\x003\n\x00")).message
    assert imported(client, saved, format="root")["config"] == {}
    assert b"no OCI layout" in daemon.cli("image", "import", bundle, "x", check=False).stderr


def test_what_docker_saves(daemon, client, tmp_path):
    def manifest(*images):
        listed = [{"Config": c, "RepoTags": None, "Layers": layers} for c, layers in images]
        return entry("manifest.json", json.dumps(listed).encode())

    wanted = imported(client, ROOT)["id"]
    layout = layout_of(ROOT, ROOT, pack=bytes)
    config, layer, _ = (f"blobs/sha256/{name[7:]}" for name in layout.blobs)
    files = layout.files()

    # Since Docker 25 it is also an OCI layout, whose index may list what is not there.
    layout.name({"digest": digest(b"absent"), "size": 6}, "absent")
    new = [entry(*item) for item in layout.files().items()]
    assert imported(client, tar(*new, manifest((config, [layer] * 2))))["id"] == wanted

    # Before that, a repeated layer was a link.
    name, layers = f"{config[-64:]}.json", ["1/layer.tar", "2/layer.tar"]
    old = [symlink(layers[1], "../1/layer.tar"), entry(layers[0], ROOT), entry(name, files[config])]
    assert imported(client, tar(*old, manifest((name, layers))))["id"] == wanted
    untagged = manifest((name, layers), ("other.json", layers))
    assert "several images" in refusal(client, tar(*old, untagged)).message


def test_a_layouts_blobs_may_be_links(daemon, client, tmp_path):
    layout = layout_of(ROOT).write(tmp_path / "layout")
    for blob in list((layout / "blobs/sha256").iterdir()):
        blob.symlink_to(blob.rename(tmp_path / blob.name))
    daemon.cli("image", "import", layout, "linked")
    assert contents(extract(daemon, "linked", tmp_path / "root")) == FILES
    # Or else whatever they lead to would be in the image.
    assert daemon.cli("image", "import", "--format=root", layout, "x", check=False).returncode


def test_one_of_several_is_picked_and_its_config_amended(daemon, client):
    layout = Layout()
    layout.name(layout.image(ROOT, Env=["A=1", "B=1", "A=2"], Entrypoint=["e"], Cmd=["c"]), "one")
    layout.name(layout.image(ROOT, Entrypoint=[""], WorkingDir="etc"), "two")
    archive = layout.tar()
    assert "pick one of: one, two" in refusal(client, archive).message
    assert "no image named 'three'" in refusal(client, archive, pick="three").message
    assert imported(client, archive, pick="two")["config"] == {"cwd": "/etc"}

    flags = ["--pick=one", "-eB=3", "-u5", "-w/w", "--entrypoint=x", "--entrypoint=y"]
    daemon.cli("image", "import", *flags, "-", "amended", input=archive)
    image = json.loads(daemon.cli("image", "inspect", "amended").stdout)
    config = {"env": {"A": "2", "B": "3"}, "user": "5", "cwd": "/w", "entrypoint": ["x", "y"]}
    assert (image["config"], image.get("digest")) == (config, None)
    assert "'='" in refusal(client, ROOT, config={"env": {"A=B": "c"}}).message


def test_names_move_and_a_root_goes_with_its_last(daemon, client):
    before, start = roots(daemon), client.call("event.read", kinds=["image"])["events"]
    one = imported(client, ROOT, "team/app:latest")
    assert one["name"] == "team/app"
    (first,) = roots(daemon) - before
    long = "example.com:5000/" + "a/" * 118 + "b:" + "T" * 128
    daemon.cli("image", "tag", one["id"][7:19], long)
    two = imported(client, tar(entry("other")), "team/app")
    assert [client.call("image.get", image=n)["id"] for n in (long, "team/app")] == [
        one["id"],
        two["id"],
    ]
    assert daemon.cli("image", "ls", "-q").stdout.decode().split() == [
        "busybox",
        "debian",
        long,
        "team/app",
    ]
    assert one["id"][7:19] in daemon.cli("image", "ls").stdout.decode()

    assert first.exists()
    assert daemon.cli("image", "rm", long).stdout.decode() == f"{long}\n"
    assert not first.exists()
    assert client.refused("image.get", image=one["id"]).code == "image_not_found"
    assert client.refused("image.delete", image=long).code == "image_not_found"

    events = client.call("event.read", kinds=["image"])["events"][len(start) :]
    assert [(e["kind"], e["details"]["image"], e["details"]["id"]) for e in events] == [
        ("image.imported", "team/app", one["id"]),
        ("image.tagged", long, one["id"]),
        ("image.imported", "team/app", two["id"]),
        ("image.deleted", long, one["id"]),
    ]

    # A stock image can be hidden, but not removed.
    stock = client.call("image.get")
    assert client.refused("image.delete", image="busybox").code == "permission_denied"
    client.call("image.tag", image="team/app", name="busybox")
    assert client.call("image.get")["id"] == two["id"]
    client.call("image.delete", image="busybox:latest")
    assert client.call("image.get") == stock

    bad = ["../x", "a//b", "Upper", "a:", "a:b:c", "a b", "a@sha256:12", "a" * 256, "a\n", "a/"]
    for name in [*bad, two["id"], two["id"][7:], f"a@{two['id']}"]:
        assert client.refused("image.tag", image="team/app", name=name).code == "invalid_argument"
    for name in bad:
        assert client.refused("sandbox.create", image=name).code == "invalid_argument"


def test_another_tenants_image_is_unseen_and_kept(daemon, client):
    image = imported(client, ROOT)
    root, tenants = root_of(daemon, "image"), daemon.state / "images/tenants"
    (tenants / "default").rename(tenants / "other")
    for name in ["image", image["id"]]:
        assert client.refused("sandbox.create", image=name).code == "image_not_found"
    imported(client, ROOT, "mine")
    client.call("image.delete", image=image["id"])
    assert root.exists()
    (tenants / "other").rename(tenants / "default")


def test_no_path_or_link_leads_out(daemon, client, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("kept")
    layers = [
        tar(symlink("absolute", str(outside)), symlink("up", "../" * 30 + str(outside))),
        tar(
            entry("absolute/.wh.kept"),
            entry("up/.wh..wh..opq"),
            entry("absolute/a", b"a"),
            entry("up/b", b"b"),
            entry(f"{outside}/c", b"c"),
            entry(".wh..wh.plnk/junk"),
        ),
    ]
    imported(client, layout_of(*layers).tar())
    root = extract(daemon, "image", tmp_path / "root")
    assert contents(root / outside.relative_to("/")) == {"a": b"a", "b": b"b", "c": b"c"}
    assert len(contents(root)) == 5
    assert contents(outside) == {"kept": b"kept"}


def test_a_layer_cannot_steer_the_guests_overlay(daemon, client):
    xattrs = {"trusted.overlay.redirect": b"ELSEWHERE", "trusted.other": b"HARMLESS"}
    imported(client, tar(folder("a", xattrs=xattrs)))
    root = root_of(daemon, "image").read_bytes()
    assert (b"ELSEWHERE" in root, b"HARMLESS" in root) == (False, True)


def spoiled(change):
    layout = layout_of(ROOT)
    name = max(layout.blobs, key=lambda name: len(layout.blobs[name]))
    layout.blobs[name] = change(layout.blobs[name])
    return layout.tar()


def test_bad_input_is_named_and_leaves_the_name_as_it_was(daemon, client):
    image, before = imported(client, ROOT), roots(daemon)
    missing = layout_of(ROOT)
    missing.blobs.popitem()
    for archive, said in [
        (b"", "empty"),
        (NOISE, "no tar archive"),
        (ROOT[:200_000], "cut short"),
        (ROOT[:512], "cut short"),
        (gzip.compress(ROOT)[:-4], "cut short"),
        (zstd(ROOT)[:-4], "cut short"),
        (gzip.compress(ROOT, 0).replace(NOISE[:9], bytes(9)), "gzip data is damaged"),
        (layout_of(tar(entry("a", b"end"))[:514]).tar(), "cut short"),
        (layout_of(tar(entry("a"), entry("b"))[:900]).tar(), "cut short"),
        (spoiled(lambda blob: blob[:9] + b"x" + blob[10:]), "wrong digest"),
        (spoiled(lambda blob: blob[:-100]), "cut short"),
        (layout_of(ROOT, pack=lambda data: gzip.compress(data)[:9999]).tar(), "cut short"),
        (layout_of(ROOT, diff_ids=[digest(b"")]).tar(), "wrong digest"),
        (layout_of(ROOT, diff_ids=[digest(ROOT)] * 2).tar(), "1 layers, and its configuration 2"),
        (layout_of(ROOT, architecture="arm64").tar(), "wrong architecture"),
        (layout_of(ROOT, Cmd="text").tar(), "not a list of strings"),
        (layout_of(ROOT, Env=["A=" + "x" * 100_000, "B=" + "x" * 100_000]).tar(), "over 128 KiB"),
        (layout_of(ROOT, User="u" * 300).tar(), "configuration cannot be used"),
        (missing.tar(), "lacks blobs/sha256/"),
        (Layout().name({"digest": "sha256:../../x", "size": 1}).tar(), "not a SHA-256 digest"),
        (tar(entry("oci-layout"), entry("index.json", b"{")), "index.json: it is not JSON"),
        (tar(entry("a/../../b")), "'..'"),
        (tar(entry("\udcff/..")), "'..'"),
        (tar(hard_link("a", "/etc/passwd")), "no file in the image"),
        (tar(folder("a"), hard_link("a/b", "a")), "no file in the image"),
        (tar(symlink("a", "a"), entry("a/b")), "loop of links"),
        (tar(entry("a"), entry("a/b")), "not a folder"),
        (tar(symlink(".", "a")), "root must be a folder"),
        (tar(entry("n" * 256)), "over 255 bytes"),
        (tar(entry("d/" * 2000 + "f")), "folders deep"),
        (tar(entry("a", uid=1 << 32)), "out of range"),
        (tar(entry("a", type=tarfile.CHRTYPE, devmajor=4097, devminor=3)), "out of range"),
        (tar(entry("a", xattrs={"user.a": b"x" * 70_000})), "attributes are too large"),
    ]:
        error = refusal(client, archive)
        assert (said in error.message, error.retryable) == (True, False), (said, error)
    assert (client.call("image.get", image="image"), roots(daemon)) == (image, before)


def unpacker_of(daemon):
    def confined():
        for pid in daemon.children():
            with suppress(FileNotFoundError, ProcessLookupError):
                status = status_of(Path(f"/proc/{pid}"))
                if status["Name"] == ["hutch-unpacker"] and status["Seccomp"] == ["2"]:
                    return Path(f"/proc/{pid}")

    return wait_until(confined, "an unpacker")


def test_the_unpacker_is_confined_and_ends_with_its_call(daemon, client):
    request = send(client, ROOT[:300_000], "image", end=False)
    process = unpacker_of(daemon)
    status = status_of(process)
    assert int(status["Uid"][0]) > 65536
    assert (int(status["CapPrm"][0], 16), status["NoNewPrivs"]) == (0, ["1"])
    assert os.listdir(process / "root") == []
    for kind in ["net", "pid", "ipc", "mnt"]:
        assert (process / "ns" / kind).readlink() != Path("/proc/self/ns", kind).readlink()
    client.notify("rpc.cancel", id=request)
    assert client.wait_error(request).code == "cancelled"
    assert not process.exists()

    request = send(client, ROOT[:1000], "image", end=False)
    os.kill(int(unpacker_of(daemon).name), signal.SIGKILL)
    assert "status 137" in client.wait_error(request).message

    other = daemon.connect()
    send(other, ROOT[:1000], "image", end=False)
    process = unpacker_of(daemon)
    other.close()
    wait_until(lambda: not process.exists(), "the unpacker to end")
    assert names(client) == []


def test_limits_and_a_stop_in_the_middle(new_daemon, tmp_path):
    limits = {"images.size": "2M", "images.entries": 50, "images.imports": 1}
    daemon = new_daemon()
    before = roots(daemon)
    (daemon.state / f"images/sha256/{'0' * 64}.erofs").write_text("what a crash left")
    client = daemon.start(limits).connect()
    assert roots(daemon) == before

    (tmp_path / "holes").touch()
    os.truncate(tmp_path / "holes", 1 << 40)
    megabyte = tar(entry("a", bytes(1 << 20)))
    for archive, said in [
        (gzip.compress(tar(entry("a", bytes(3 << 20)))), "images.size"),
        (gzip.compress(ROOT + bytes(3 << 20)), "images.size"),
        (tool("tar", "-cS", "holes", cwd=tmp_path), "images.size"),
        (layout_of(megabyte, megabyte).tar(), "images.size"),
        (tar(*(entry(str(n)) for n in range(51))), "images.entries"),
        (tar(entry("d/" * 50 + "f")), "images.entries"),
        (tar(entry("a", xattrs={"user.a": b"x" * 60_000})), "images.entries"),
    ]:
        error = refusal(client, archive)
        assert (error.code, said in error.message) == ("too_large", True), error

    send(client, ROOT[:1000], "first", end=False)
    assert refusal(client, ROOT).code == "busy"
    process = unpacker_of(daemon)
    daemon.stop()
    assert (process.exists(), roots(daemon)) == (False, before)


@pytest.mark.parametrize("reserve", ["0", "5M"])
def test_a_full_disk_is_named_and_left_as_it_was(new_daemon, reserve):
    daemon = new_daemon()
    images = daemon.state / "images"
    busybox = stock_root(daemon.state, "busybox")
    script = f"""exec 3<{busybox}; mount -t tmpfs -o size=10M small {images}/sha256
        cat <&3 >{busybox}; exec "$@" 3<&-"""
    wrapper = ["unshare", "--mount", "sh", "-ec", script, "-"]
    client = daemon.start({"capacity.disk_reserve": reserve}, wrapper=wrapper).connect()
    small = f"/proc/{daemon.process.pid}/root{images}/sha256"
    free = os.statvfs(small).f_bfree

    error = refusal(client, tar(entry("a", NOISE * 15)))
    assert (error.code, "disk is full" in error.message) == ("no_space", True)
    assert ("disk_reserve" in error.message) == (reserve != "0")
    assert (os.statvfs(small).f_bfree, names(client)) == (free, [])
    assert imported(client, ROOT)["name"] == "image"


@pytest.mark.thorough
def test_a_whole_distribution_comes_through(daemon, client, tmp_path):
    debian = stock_root(daemon.state, "debian")
    theirs, archive = tmp_path / "theirs", tmp_path / "debian.tar"
    tool("fsck.erofs", f"--extract={theirs}", "--preserve", debian)
    tool("tar", "-cf", archive, "--format=pax", "-C", theirs, ".")
    daemon.cli("image", "import", archive, "whole")
    ours = extract(daemon, "whole", tmp_path / "ours")
    surveys = [set(tool(BUILD / "test-survey", root).splitlines()) for root in (ours, theirs)]
    assert surveys[0] == surveys[1]
    assert len(surveys[0]) > 5000
    assert root_of(daemon, "whole").stat().st_size < debian.stat().st_size * 1.1


@pytest.mark.thorough
def test_odd_trees_are_sound_file_systems(daemon, client, tmp_path):
    noise = random.Random(2)
    alphabet = "!-.0a~\x7f\udc80\udcff"
    odd = {"".join(noise.choices(alphabet, k=noise.choice([1, 2, 3, 255]))) for _ in range(20_000)}
    files = {f"odd/{name}": noise.randbytes(noise.randrange(9)) for name in odd - {".", ".."}}
    # Folders and files that end on each side of a block's end, and of the room for a tail.
    for size in range(1, 256):
        files |= {
            f"fill/{size}/{name}": b"" for name in [*(f"{n:0242}" for n in range(15)), "z" * size]
        }
    files |= {f"size/{n}": noise.randbytes(n) for n in [*range(1970, 2000), *range(4090, 4100)]}
    noted = {f"user.{n}": b"v" * n for n in range(400)} | {"user.big": b"x" * 40_000}
    lower = tar(
        folder(".", xattrs=noted),
        *(entry(*item) for item in files.items()),
        entry("usr/lib/noted", b"tail", noted),
        entry("usr/lib/gone"),
        symlink("lib", "usr/lib"),
        symlink("far", "x" * 4095),
        entry("flip/old"),
    )
    upper = tar(entry("lib/.wh.gone"), hard_link("lib/twin", "lib/noted"), entry("flip"))
    imported(client, layout_of(lower, upper, tar(folder("flip"), entry("flip/new"))).tar())
    assert contents(extract(daemon, "image", tmp_path / "root")) == files | {
        "usr/lib/noted": b"tail",
        "usr/lib/twin": b"tail",
        "lib": "usr/lib",
        "far": "x" * 4095,
        "flip/new": b"",
    }
