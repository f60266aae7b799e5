"""The manual pages, and completion: at the completer, and by typing in real shells."""

import os
import re
import select
import subprocess
import termios
from pathlib import Path

import pytest

from harness.env import BUILD, PATIENCE, SOURCE

MANUAL = BUILD / "manual"
SHELLS = {
    "bash": (["bash", "--norc", "-i"], f"source {MANUAL}/hutch"),
    "zsh": (["zsh", "-fi"], f"bindkey -e; fpath+={MANUAL}; autoload compinit; compinit -Du"),
    "fish": (["fish", "--no-config", "-i"], f"set fish_complete_path {MANUAL}"),
}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert (result.returncode, result.stderr) == (0, ""), result
    return result.stdout


def squeeze(text):
    return " ".join(text.split())


def render(page):
    return squeeze(run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=2000n", MANUAL / page))


def commands():
    listed = re.findall(r"^  ([a-z]+)  ", run(BUILD / "hutch", "--help"), re.MULTILINE)
    assert {"setup", "run", "prune"} < set(listed)
    return [*listed, "image build", "snapshot export"]


def test_the_pages_say_all_that_the_help_does():
    page = render("hutch.1")
    for command in commands():
        usage, *lines = run(BUILD / "hutch", *command.split(), "--help").splitlines()
        assert usage.removeprefix("Usage: ") in page
        for line in set(lines) - {"Flags:"}:
            assert squeeze(line) in page, command
    assert "124 --timeout ran out" in page

    page = render("hutchd.8")
    for line in run(BUILD / "hutchd", "--help").splitlines():
        assert squeeze(line.removeprefix("Usage:").removesuffix("Flags:")) in page


def test_the_page_of_settings_has_them_all():
    page, source = render("hutchd.conf.5"), (SOURCE / "docs/configuration.md").read_text()
    assert "[pool] size (default: 2) The pool for" in page
    assert not re.search(r"`|<!--|\]\(|\|-", page)
    for code in re.findall(r"`([^`|\n]+)`", re.sub(r"<!--.*?-->", "", source, flags=re.DOTALL)):
        assert squeeze(code) in page


@pytest.fixture
def env(daemon, tmp_path):
    """No wait is too long for a test, so `timeout` is one that does not count."""
    tools = tmp_path / ".tools"
    tools.mkdir()
    (tools / "timeout").write_text('#!/bin/sh\nshift\nexec "$@"\n')
    (tools / "timeout").chmod(0o755)
    path = f"{tools}:{BUILD}:{os.environ['PATH']}"
    return {"PATH": path, "HOME": tmp_path, "TERM": "vt100", "HUTCH_SOCKET": daemon.socket}


def complete(env, line, **more):
    answers = run("hutch", "--complete", *line.split(" "), env=env | more, cwd=env["HOME"])
    return {answer.split("\t")[0] for answer in answers.splitlines()}


def test_commands_and_flags_are_completed(env):
    assert complete(env, "hutch ") == {command.split()[0] for command in commands()}
    for line, expected in {
        "hutch snaps": {"snapshot", "snapshots"},
        "hutch --socket x image i": {"import", "inspect"},
        "hutch snapshot ex": {"export"},
        "hutch secret ": {"set", "ls", "rm"},
        "hutch run -it --allow": {"--allow", "--allow-file"},
        "hutch run --allow-file ": {":files"},
        "hutch run --cpus ": set(),
        "hutch run ls --": set(),
        "hutch exec work -- --": set(),
        "hutch setup --bu": {"--bundle"},
        "hutch setup --state-dir=": {":folders"},
        "hutchd --pro": {"--probe"},
        "hutchd --set pool.s": {"pool.size="},
        "hutchd --set=sandbox.cp": {"--set=sandbox.cpus="},
        "hutch nonesuch ": set(),
    }.items():
        assert complete(env, line) == expected, line


def test_names_are_completed(daemon, client, env):
    work = client.create(name="work", labels={"name": "label"})
    other = client.create()
    process = daemon.cli("exec", "-d", "work", "sleep", "1000").stdout.decode().strip()
    daemon.cli("snapshot", "work", "--name=base", "--disk-only")
    daemon.cli("secret", "set", "KEY", "--host=example.com", input=b"0123456789abcdef")
    for line, expected in {
        "hutch exec -it -u root ": {"work", other.id},
        f"hutch rm work {work.id[:12]}": {work.id},
        "hutch inspect work ": set(),
        "hutch policy get w": {"work"},
        "hutch rollback work ": {"base"},
        "hutch create --from=bas": {"--from=base"},
        "hutch create --image bus": {"busybox"},
        "hutch create --secret ": {"KEY"},
        "hutch kill work ": {process},
        "hutch cp w": {"work:", ":files"},
    }.items():
        assert complete(env, line) == expected, line

    nowhere = {"HUTCH_SOCKET": daemon.folder / "absent"}
    assert complete(env, "hutch rm ", **nowhere) == set()
    assert complete(env, f"hutch --socket={daemon.socket} rm w", **nowhere) == {"work"}
    daemon.cli("secret", "rm", "KEY")
    daemon.cli("snapshot", "rm", "base")
    work.destroy()
    other.destroy()


def test_words_are_never_expanded(env, tmp_path):
    word = "$(>expanded)`>expanded`]"
    for line in ("hutch {0} {0}", "hutch kill {0} ", "hutch run --{0} --{0}={0}", "{0} *"):
        assert complete(env, line.format(word)) == set()
    assert not (tmp_path / "expanded").exists()


@pytest.mark.parametrize("shell", SHELLS)
def test_typing_in_a_shell(client, env, tmp_path, shell):
    """Each line is completed, and then given to `echo`."""
    work = client.create(name="work")
    (tmp_path / "rules.txt").touch()
    command, load = SHELLS[shell]
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 200))

    def enter(keys):
        os.write(ours, keys.encode() + b"\r")
        shown = b""
        while not (line := re.search(rb"GOT (.*) END\r\n", shown)):
            assert select.select([ours], [], [], PATIENCE)[0], shown
            shown += os.read(ours, 4096)
        return line[1].decode()

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(["setsid", "-c", *command], env=env, cwd=tmp_path, **streams) as process:
        try:
            assert enter(f"{load}; echo G'OT' ready END") == "ready"
            for typed, completed in {
                "hutch susp\two\t": "hutch suspend work",
                "hutch create --image=busy\t--allow-f\tru\t": (
                    "hutch create --image=busybox --allow-file rules.txt"
                ),
                "hutch cp rul\two\t/srv": "hutch cp rules.txt work:/srv",
                "hutchd --set pool.si\t3": "hutchd --set pool.size=3",
            }.items():
                assert enter(f"{typed} END\x01echo G'OT' ") == completed
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    work.destroy()


def test_make_install_puts_them_where_they_are_looked_for(tmp_path):
    targets = ["install-man", "install-bashDATA", "install-zshDATA", "install-fishDATA"]
    targets += ["install-binPROGRAMS", "install-pkglibexecSCRIPTS"]
    clean = {"PATH": os.environ["PATH"]}
    run(
        "make",
        "-sC",
        BUILD,
        "-o",
        "Makefile",
        *targets,
        f"DESTDIR={tmp_path}",
        "prefix=/usr",
        env=clean,
    )
    share = tmp_path / "usr/share"
    assert {path.relative_to(share) for path in share.rglob("*") if path.is_file()} == {
        *map(Path, ["man/man1/hutch.1", "man/man5/hutchd.conf.5", "man/man8/hutchd.8"]),
        Path("man/man8/hutch-gateway.8"),
        *(Path("bash-completion/completions", name) for name in ("hutch", "hutchd")),
        *(Path("fish/vendor_completions.d", name) for name in ("hutch.fish", "hutchd.fish")),
        Path("zsh/site-functions/_hutch"),
    }
    assert run(tmp_path / "usr/bin/hutch", "--complete", "hutch", "susp").startswith("suspend\t")
