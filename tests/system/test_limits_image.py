"""The limits on images and archives. See docs/limits.md."""

import pytest

from harness.archives import Archive, Key, compress
from harness.images import entry, layout_of, send, tar
from harness.limits import MIB

SMALL = tar(entry("file"))


@pytest.fixture
def daemon(new_daemon):
    return new_daemon().start()


def refusal(client, archive):
    """The message, or None if it is imported."""
    request = send(client, archive, "image")
    client.pump_until(lambda: request in client.replies)
    error, _ = client.replies.pop(request)
    assert not error or error["code"] == "too_large", error
    return error and error["message"]


def test_image_names(client, limit):
    assert not refusal(client, SMALL)
    for request in [client.send("image.tag", image="image", name=f"n{n}") for n in range(1, limit)]:
        client.wait(request)
    assert client.refused("image.tag", image="image", name="more").code == "too_large"
    client.call("image.tag", image="image", name="n1")


def test_size_and_entries(new_daemon):
    client = new_daemon().start({"images.size": "2M", "images.entries": 50}).connect()
    assert not refusal(client, SMALL.ljust(2 * MIB, b"\0"))
    assert "images.size" in refusal(client, SMALL.ljust(2 * MIB + 1, b"\0"))
    files = [entry(str(n)) for n in range(51)]
    assert not refusal(client, tar(*files[:50]))
    assert "images.entries" in refusal(client, tar(*files))


def test_depth_of_an_image(client, limit):
    assert not refusal(client, tar(entry("d/" * (limit - 1) + "f")))
    assert "deep" in refusal(client, tar(entry("d/" * limit + "f")))


def test_layers(client, limit):
    assert not refusal(client, layout_of(*[SMALL] * limit).tar())
    assert "layers" in refusal(client, layout_of(*[SMALL] * (limit + 1)).tar())


def test_documents(client, limit):
    def with_index_of(size):
        files = layout_of(SMALL).files()
        files["index.json"] = files["index.json"].ljust(size)
        return tar(*(entry(*item) for item in files.items()))

    assert not refusal(client, with_index_of(limit))
    assert "index.json" in refusal(client, with_index_of(limit + 1))


def test_compression_window(client, tmp_path, limit):
    plain = Archive.tiny().plain(Key(tmp_path / "key.pem"))

    def offer(bits):
        request = client.send("snapshot.import", stream=bits)
        client.upload(bits, compress(plain, f"--long={bits}"), request)
        return request

    assert client.wait_error(offer(limit.bit_length())).code == "corrupt"
    client.wait(offer(limit.bit_length() - 1))
