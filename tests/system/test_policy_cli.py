"""Egress rules on the command line. No guest here sends a packet."""

import json
import ssl

import pytest

DENIED = 1
FAILED = 125
READ_ONLY = "GET,HEAD https://api.example.com/v1/"


def refusal(daemon, *args):
    result = daemon.cli(*args, check=False)
    assert (result.returncode, result.stdout) == (FAILED, b""), result
    (line,) = result.stderr.decode().splitlines()
    return line


def document(daemon, *args):
    return json.loads(daemon.cli(*args, "--json", check=False).stdout)


def rows(result, heading):
    lines = (line.split(None, 1) for line in result.stdout.decode().splitlines())
    return [value for name, value in lines if name == f"{heading}:"]


def test_rules_are_given_shown_and_replaced(daemon, tmp_path):
    rules = tmp_path / "rules"
    rules.write_bytes(
        b"\xef\xbb\xbf# caf\xe9\r\n\r\nget, head HTTPS://api.example.com/v1/\t# read only\r\n"
        + "\u00a0B\u00fccher.example# shop\rexample.com".encode()
    )
    flags = ["--allow", "Example.COM", "--allow-file", rules, "--deny", "bad.example.com"]
    allowed = ["example.com", READ_ONLY, "xn--bcher-kva.example"]
    assert daemon.cli("create", "--name=work", *flags).stderr == b""

    for command in (["policy", "get"], ["policy"], ["inspect"]):
        shown = daemon.cli(*command, "work")
        assert (rows(shown, "allow"), rows(shown, "deny")) == (allowed, ["bad.example.com"])
    for sandbox in (["work"], ["--sandbox", "work"]):
        assert document(daemon, "policy", "check", *sandbox, "example.com")["rule"] == "example.com"

    assert "'a..b'" in refusal(daemon, "policy", "set", "work", "--allow=public", "--deny=a..b")
    assert document(daemon, "policy", "get", "work")["allow"] == allowed

    rules.write_text("bad.example.com\n")
    replaced = daemon.cli("policy", "set", "work", "--allow=public", "--deny-file", rules)
    assert (rows(replaced, "allow"), rows(replaced, "deny")) == (["public"], ["bad.example.com"])
    assert replaced.stderr.startswith(b"hutch: warning: a guest can dial around")

    assert document(daemon, "policy", "set", "work")["allow"] == []
    assert daemon.cli("policy", "check", "work", "example.com", check=False).returncode == DENIED


def test_run_warns_of_rules_that_can_never_match(daemon):
    flags = ["--allow=example.com", "--allow=10.0.0.0/8", "--deny=*"]
    result = daemon.cli("run", *flags, "echo", "ran")
    assert result.stdout == b"ran\n"
    assert b"hutch: warning: allow rule 'example.com' can never match" in result.stderr
    assert b"hutch: warning: allow rule '10.0.0.0/8' can never match" in result.stderr


def test_check_answers_in_words_and_by_its_status(daemon):
    flags = ["--allow", READ_ONLY, "--allow=public", "--deny=198.51.100.0/24"]
    for target, status, said in [
        (["https://api.example.com/v1/x"], 0, f"is allowed by '{READ_ONLY}'"),
        (["--method=POST", "https://api.example.com/v1/x"], DENIED, "no rule allows"),
        (["198.51.100.7:22"], DENIED, "is denied by '198.51.100.0/24'"),
        (["10.0.0.1"], DENIED, "a private address"),
    ]:
        result = daemon.cli("policy", "check", *flags, *target, check=False)
        assert (result.returncode, result.stderr) == (status, b"")
        assert said in result.stdout.decode()
    assert document(daemon, "policy", "check", *flags, "example.com:22")["access"] == "opaque"


def test_mistakes_are_named(daemon):
    for args, said in [
        (["run", "--allow", "example.com/v1", "true"], "write https://example.com/"),
        (["create", "--deny", "a\x1b[2J"], r"deny rule 'a\x1b[2J'"),
        (["create", "--deny-file", "/absent"], "cannot open /absent"),
        (["policy", "set"], "expected SANDBOX"),
        (["policy", "check"], "expected a URL"),
        (["policy", "check", "ftp://example.com"], "the schemes are"),
        (["policy", "check", "--allow=public", "box", "example.com"], "not both"),
        (["policy", "box", "--allow=public"], "rules are for 'set'"),
        (["policy", "set", "box", "example.com"], "unexpected argument 'example.com'"),
        (["policy", "get", "absent"], "absent"),
        (["ca", "remove"], "expected rotate"),
    ]:
        assert said in refusal(daemon, *args)


@pytest.mark.parametrize(
    ("contents", "said"),
    [
        (b"# one\r\n\r\na.example\r\nb.example:0\r\n", ":4: deny rule 'b.example:0'"),
        (b"https://a.example/#/admin\n", ":1: deny rule 'https://a.example/#/admin': a fragment"),
        (b"a.example\nb\xfccher.example\n", ":2: it is not UTF-8"),
        ("a.example\n".encode("utf-16"), " has NUL bytes"),
        (b"".join(b"%d.example\n" % n for n in range(513)), ":513: a sandbox can have 512"),
    ],
    ids=["rule", "fragment", "latin-1", "utf-16", "too-many"],
)
def test_a_bad_file_is_refused_with_its_line(daemon, tmp_path, contents, said):
    rules = tmp_path / "rules"
    rules.write_bytes(contents)
    assert f"{rules}{said}" in refusal(daemon, "create", "--deny-file", rules)


def test_a_file_without_rules_gets_a_warning(daemon):
    flags = ["--allow=public", "--deny-file=/dev/null"]
    result = daemon.cli("policy", "check", *flags, "example.com")
    assert result.stderr == b"hutch: warning: /dev/null has no rules\n"


def test_ca_rotate_makes_a_new_authority_each_time(new_daemon):
    daemon = new_daemon().start()
    (first,) = daemon.cli("ca", "rotate").stdout.decode().split()
    second = document(daemon, "ca", "rotate")
    assert second["id"] != first
    trust = ssl.create_default_context(cadata=second["certificate"])
    assert trust.cert_store_stats()["x509_ca"] == 1
