"""The configuration file as people save it, and `hutchd --check`."""

import re
import subprocess

import pytest

from harness.env import BUILD, PATIENCE, SOURCE, wait_until
from harness.operations import ConfigFile
from harness.tenants import act_for

TIDY = """\
[capacity]
memory = 3072M
memory_overcommit = 1.5
[sandbox]
heartbeat = 30s
[tenant acme]
egress = a.example.com, b.example.com
"""
UNTIDY = {
    "Windows": "\ufeff" + TIDY.replace("\n", "\r\n"),
    "old Macintosh": TIDY.replace("\n", "\r"),
    "no last line end": TIDY.strip(),
    "indented": TIDY.replace("\n", " \t\n\n    "),
    "two files joined": TIDY.replace("[sandbox]", "\ufeff[sandbox]"),
    "from a web page": TIDY.replace(" = ", "\u00a0=\u00a0").replace("30s", "“30s”"),
    "double quotes": re.sub(r"= (.*)", r'= "\1"', TIDY),
    "single quotes, and comments": re.sub(r"= (.*)", r"= '\1' # it's so ; really", TIDY),
    "comments": f"; {'long ' * 100}\n" + TIDY.replace("\n", " ; why\n# a = b\n"),
    "Latin-1 in a comment": b"# caf\xe9\n" + TIDY.encode(),
    "colons": TIDY.replace(" = ", ": "),
    "tight": TIDY.replace(" = ", "=").replace(", ", ","),
    "capitals": TIDY.replace("[capacity]", "[ Capacity ]").replace("memory", "MEMORY"),
    "as in git": TIDY.replace("acme", '"acme"'),
    "the last one wins": "[capacity]\nmemory = 1G\n" + TIDY,
} | {size: TIDY.replace("3072M", size) for size in ("3072MiB", "3072 MB", "3072", "3g", "3Gi")}


def check(tmp_path, text, *flags, **options):
    (tmp_path / "c").write_bytes(text if isinstance(text, bytes) else text.encode())
    command = [BUILD / "hutchd", "--check", "--config=c", f"--state-dir={tmp_path}", *flags]
    return subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE, **options
    )


def test_however_it_is_saved_it_means_the_same(new_daemon):
    file = ConfigFile(new_daemon(), TIDY)
    client = file.daemon.start(flags=file.flags).connect()
    assert client.call("capacity")["memory_mib"]["limit"] == 4608
    for how, text in UNTIDY.items():
        assert file.reload(text) == {"changed": [], "restart_needed": []}, how
    assert file.reload(TIDY.replace("3072M", "3073M"))["changed"] == ["capacity.memory"]


def test_the_file_overrides_a_default_flag(new_daemon):
    file = ConfigFile(new_daemon(), "[capacity]\nmemory = 1G\n")
    client = file.daemon.start(flags=[*file.flags, "--default=capacity.memory=3G"]).connect()
    assert client.call("capacity")["memory_mib"]["host"] == 1024
    file.reload("")
    wait_until(lambda: client.call("capacity")["memory_mib"]["host"] == 3072, "the default")


def test_a_long_name_or_value_is_not_cut(new_daemon):
    name, rules = "t" * 64, [f"host{n}.example.com" for n in range(100)]
    file = ConfigFile(new_daemon(), f"[tenant {name}]\negress = {', '.join(rules)}\n")
    file.daemon.start(flags=file.flags)
    assert act_for(file.daemon, name).call("tenant.get")["egress"]["allow"] == rules


def test_the_manual_has_the_defaults(new_daemon):
    text, manual = "", (SOURCE / "docs/configuration.md").read_text()
    manual = manual[manual.index("## Settings") : manual.index("## Behind")]
    for keys, values in re.findall(r"^\| (`[^|]+`) \| ([^|]+) \|", manual, re.MULTILINE):
        keys, values = (cell.replace("`", "").split(", ") for cell in (keys, values))
        if keys[0].startswith("["):
            text += f"{keys[0]}\n" if values == ["default"] else ""
        else:
            text += "".join(f"{key} = {value}\n" for key, value in zip(keys, values, strict=True))
    assert text.count("=") == len(
        re.findall(r", +AS\(", (SOURCE / "src/daemon/config.c").read_text())
    )
    file = ConfigFile(new_daemon())
    file.daemon.start(flags=file.flags)
    assert file.reload(text) == {"changed": [], "restart_needed": []}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[pool]\nsize = 1\nsise = 2\n", ":3: [pool] has no key 'sise'; did you mean 'size'?"),
        ("[daemon]\r\n\r\nlog-level = warn", ":3: [daemon] has no key 'log-level'; did you mean"),
        ("[pool]\ncpus = 1", ":2: [pool] has no key 'cpus'; did you mean 'cpus' under [sandbox]?"),
        ("[pool]\nxyzzy = 1", ":2: [pool] has no key 'xyzzy'; it has size, memory, templates"),
        (
            "[tenant a]\nruning = 1",
            ":2: tenant a.runing: there is no such key; did you mean 'running'",
        ),
        (
            "[roles]\noperators = 0",
            ":2: roles.operators: there is no such key; did you mean 'operator'",
        ),
        ("\n[pools]\nsize = 1\n", ":2: there is no section [pools]; did you mean [pool]?"),
        ("[tennant a]\n", ":1: there is no section [tennant a]; did you mean [tenant a]?"),
        ("[xyzzy]\n", ":1: there is no section [xyzzy]; there are [daemon], "),
        ("size = 1\n", ":1: 'size' needs a [section] above it"),
        ("[sandbox]\r\rmemory = lots\r", ":3: sandbox.memory: 'lots' is not a size"),
        ("[sandbox]\nmemory = 1M\n", ":2: sandbox.memory: '1M' is not from 128"),
        ("[capacity]\ncpu_overcommit = 1,5", ":2: capacity.cpu_overcommit: '1,5' is not a ratio"),
        ("[pool]\nsize\nsise = 1\n", ":2: expected '[section]' or 'key = value'"),
        ("[pool] size = 1\n", ":1: expected '[section]' or 'key = value'"),
        ("[metrics]\nlisten = 9464", ":2: metrics.listen: '9464' is not an address and a port"),
        ("[pool]\n".encode("utf-16"), " is not text; save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, complaint):
    done = check(tmp_path, text)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"c{complaint}" in done.stderr


@pytest.mark.parametrize(
    "setting",
    [
        "vmm.backend=xen",
        "daemon.socket=c",
        "daemon.socket_group=no-such-group",
        "daemon.state_dir=missing",
        "network.upstream_ca=c",
        "network.upstream_proxy=socks5://example.com",
        "secrets.key_file=missing",
    ],
)
def test_check_finds_what_would_stop_the_daemon(tmp_path, setting):
    done = check(tmp_path, "", f"--set={setting}")
    assert done.returncode == 1
    assert setting.split("=")[0] in done.stderr


def test_check_changes_nothing_and_goes_beside_a_running_daemon(daemon, tmp_path):
    assert check(tmp_path, TIDY).stdout == "c: ok\n"
    assert [path.name for path in tmp_path.iterdir()] == ["c"]
    subprocess.run(daemon.command(flags=["--check"]), check=True, timeout=PATIENCE)
    assert daemon.connect().call("ping") == {}


def test_check_needs_no_root(daemon):
    """It warns of what it may not look at."""
    flags = ["--check", f"--set=secrets.key_file={daemon.state}/secrets.key"]
    program, *flags = daemon.command(flags=flags)
    command = ["setpriv", "--reuid=65534", f"./{program.name}", *flags]
    done = subprocess.run(command, cwd=program.parent, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 0, done
    assert b"not checked" in done.stderr
