"""The programs of tests/system/programs, and putting them in a guest."""

from .env import BUILD, PATIENCE, PREPARED


def built(name):
    path = BUILD / f"test-{name}"
    assert path.exists(), f"{path} is missing: run `make {path.name}`"
    return path


def install(box, name):
    """Returns a function that runs the program as root, and gives the lines that it printed."""
    path = f"/tmp/{name}"
    box.call("file.write", path=path, mode=0o755, data=built(name).read_bytes())

    def run(*args):
        outcome = box.run(path, *map(str, args), user="0", timeout_ms=int(PATIENCE * 900))
        assert outcome["exit_code"] == 0, outcome
        return outcome["stdout"].decode().splitlines()

    return run


def load_vsock_loopback(box):
    """Lets the guest's processes reach one another, and the agent's port, over AF_VSOCK."""
    module = (PREPARED / "kernel/vsock_loopback.ko").read_bytes()
    box.call("file.write", path="/tmp/loopback.ko", data=module)
    box.sh("insmod /tmp/loopback.ko")
