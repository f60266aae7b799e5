"""Programs that know nothing of hutch use a token, and afterwards it is nowhere."""

import base64
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

from harness import site
from harness.env import BUILD, PATIENCE, SOURCE
from harness.gate import gate_pid
from harness.keeper import BEARER, HOST, basic, new_value, reply
from harness.rpc import Sandbox
from harness.search import files_with, process_holds

ALLOWED = "allowed.example.com"

STREAMING_CLIENT = f"""
import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
for line in urllib.request.urlopen("https://{HOST}/v1/stream", b"prompt", context=context):
    print(line.decode(), end="", flush=True)
"""


def follow_recipe(daemon, folder):
    """Runs the manual's first example, aimed at the test host."""
    text = (SOURCE / "docs/secrets.md").read_text().split("```sh\n")[1].split("```")[0]
    text = text.replace("git.example.com", ALLOWED).replace("/org/", "/private/")
    text = text.replace("--name work", "--name work --image debian")
    env = {"PATH": f"{BUILD}:{os.defpath}", "HUTCH_SOCKET": daemon.socket}
    subprocess.run(["sh", "-ec", text], cwd=folder, env=env, check=True, timeout=PATIENCE)


def make_private_repository(internet, folder, token):
    repository = internet.folder / "git/repo.git"
    shutil.rmtree(repository, ignore_errors=True)
    site.run(folder, "git", "clone", "--bare", internet.folder / "git/project", repository)
    site.run(repository, "git", "config", "http.receivepack", "true")
    (internet.folder / "passwords").write_bytes(b"agent:{PLAIN}%s\n" % token)
    (folder / "token.txt").write_bytes(token + b"\n")
    return repository


def stream_from_python(box, origin, value):
    call = box.send("process.run", argv=["python3", "-c", STREAMING_CLIENT], stdout_stream=1)
    source, seen = origin.receive(body=b"prompt")
    assert b"Authorization: Bearer " + value in seen
    source.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
    for event in (b"data: one\n\n", b"data: your key is %s\n\n" % value):
        shown = event.replace(value, b"*" * len(value))
        source.sendall(event)
        box.client.pump_until(
            lambda shown=shown: box.client.received[1].endswith(shown) or call in box.client.replies
        )
        assert box.client.received[1].endswith(shown)
    source.close()
    box.client.wait(call)


def test_git_and_python_use_tokens_that_are_then_nowhere_to_be_found(
    online_daemon, internet, neighbour, keeper, origin, tmp_path
):
    daemon, token = online_daemon, new_value()
    repository = make_private_repository(internet, tmp_path, token)
    client = daemon.connect()
    try:
        follow_recipe(daemon, tmp_path)
        box = Sandbox(client, client.call("sandbox.get", sandbox="work"))
        statuses = [entry["status"] for entry in internet.requests()]
        assert set(statuses) == {401, 200}
        assert site.run(repository, "git", "log", "--format=%s") == b"Hello\nBegin\n"
        box.run("sync")

        key = keeper.set("API_KEY", HOST, header=BEARER)
        box.call("policy.set", allow=[ALLOWED, HOST])
        stand_in = box.call("grant.set", secrets=["GIT_TOKEN", "API_KEY"])["grants"][0]
        stream_from_python(box, origin, key)
        neighbour.allow(ALLOWED, HOST)
        assert neighbour.https(ALLOWED).get(ALLOWED, "/private/repo.git/HEAD").status == 401

        gate, vmm, machine = gate_pid(daemon, box), daemon.vmm_pid(box), daemon.machine_of(box)
        others = [daemon.process.pid, *daemon.helpers().values(), gate_pid(daemon, neighbour)]
        files = [path for path in daemon.state.iterdir() if path.name not in ("images", "kernel")]
        events = json.dumps(client.call("event.read", sandbox=box.id, limit=1000)).encode()

        # The search finds what is there.
        placeholder = stand_in["placeholder"].encode()
        assert process_holds(gate, token) and process_holds(gate, key)
        assert process_holds(vmm, placeholder) and files_with([machine], placeholder)
        assert files_with(daemon.state.glob("hutch.db*"), placeholder)
        assert b"GIT_TOKEN" in events and files_with([daemon.state / "audit.jsonl"], b"GIT_TOKEN")

        needles = [token, key, base64.b64encode(b"agent:" + token)]
        assert [pid for pid in (vmm, *others) if process_holds(pid, *needles)] == []
        assert files_with([*files, daemon.log_path], *needles) == []
        assert not any(needle in events for needle in needles)
    finally:
        daemon.cli("rm", "work", check=False)


def compiled_pip(folder):
    """Debian's wheel, with byte code: an emulated guest would take a minute to make that."""
    (wheel,) = Path("/usr/share/python-wheels").glob("pip-*.whl")
    with zipfile.PyZipFile(folder / "pip.zip", "w") as compiled, zipfile.ZipFile(wheel) as source:
        source.extractall(folder)
        compiled.writepy(folder / "pip")
        compiled.write(folder / "pip/_vendor/certifi/cacert.pem", "pip/_vendor/certifi/cacert.pem")
    return (folder / "pip.zip").read_bytes()


def test_pip_and_requests_trust_the_gate_and_send_a_password(guest, keeper, origin, tmp_path):
    guest.allow(HOST)
    value = keeper.set("K", HOST)
    keeper.grant("K")
    call = guest.send("file.write", path="/tmp/pip.zip", stream=3)
    guest.client.upload(3, compiled_pip(tmp_path), call)
    guest.client.wait(call)

    script = f"""if True:
        import os, sys
        sys.path.insert(0, "/tmp/pip.zip")
        from pip._internal.cli.main import main
        from pip._vendor import requests
        requests.get("https://{HOST}/", auth=("me", os.environ["K"])).raise_for_status()
        os.environ["PIP_INDEX_URL"] = f"https://me:{{os.environ['K']}}@{HOST}/"
        sys.exit(main(["index", "versions", "--disable-pip-version-check", "greeting"]))
    """
    call = guest.send("process.run", argv=["python3", "-c", script])
    page = reply(b'<a href="greeting-1.2.tar.gz"></a>', headers=[b"Content-Type: text/html"])
    for program in (b"python-requests/", b"pip/"):
        source, seen = origin.receive()
        assert b"User-Agent: " + program in seen and basic(b"me:" + value) in seen
        source.sendall(page)
    assert b"greeting (1.2)" in guest.client.wait(call)["stdout"]
