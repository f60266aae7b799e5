"""The manual's examples work. docs/development.md says how they are written."""

import re

import pytest

from harness.env import SOURCE
from harness.gateway import ROLES
from harness.pages import LANGUAGES, PAGES, examples_in, examples_of, is_shown
from harness.reader import Reader, is_run


def name_of(page):
    return str(page.relative_to(SOURCE))


def runs():
    """Each page that has something to run, and once more if `thorough` adds to that."""
    for page in PAGES:
        examples = examples_of(page)
        quick = [example for example in examples if "thorough" not in example.marks]
        if any(map(is_run, quick)):
            yield pytest.param(quick, id=name_of(page))
        if quick != examples:
            yield pytest.param(examples, id=f"all-{name_of(page)}", marks=pytest.mark.thorough)


@pytest.fixture
def follow(new_online_daemon, internet):
    daemon = internet.start_daemon(new_online_daemon(), ROLES | {"sandbox.image": "debian"})

    def follow(examples):
        with Reader(daemon, internet, examples) as reader:
            for example in examples:
                reader.follow(example)

    return follow


@pytest.mark.parametrize("examples", runs())
def test_examples(follow, examples):
    follow(examples)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_what_is_not_run_is_accounted_for(page):
    for example in examples_of(page):
        assert example.language in LANGUAGES or not is_run(example), (
            f"{example}: name the block's language (`text` for what is no code), or mark it"
        )
        for path in re.findall(r"(?:tests|\.ci)/[\w/.]*\w", example.marks.get("not run", "")):
            assert (SOURCE / path).exists(), f"{example} is not covered by {path}"
        if source := example.marks.get("from"):
            whole = " ".join((SOURCE / source).read_text().split())
            assert " ".join(example.code.split()) in whole, f"{example} is not in {source}"


def test_a_wrong_example_fails(follow):
    for page in [
        "```sh\nhutch ls --no-such-flag\ntrue\n```",
        "```sh\nfalse | cat\n```",
        "```sh\nfalse && true\n```",
        "Text.\n\n    hutch no-such-command\n",
        "```console\n$ echo one\ntwo\n```",
        "```python\nprint(1)\n```\n```output\n2\n```",
        "```python\nx = 1\n```\n<!-- after: assert x == 1 -->\n```python\nx += 1\n```",
        "```c\nhutch_no_such_call(hutch);\n```",
        "```ini\n[pool]\nsise = 1\n```",
        "```\nno language\n```",
        "Text.\n\n    make it so\n",
        "```cobol\nSTOP RUN.\n```",
    ]:
        with pytest.raises(AssertionError, match=r"^page:\d"):
            follow(examples_in(page, "page"))


def test_examples_leave_the_host_alone(follow, tmp_path):
    script = f"test ! -w /usr; touch {tmp_path}/written || true"
    follow(examples_in(f"```sh\n{script}\n```", "page"))
    assert not (tmp_path / "written").exists()


def test_only_ids_times_and_gaps_may_differ_from_what_is_shown():
    shown = "5c1f0b6e2d9a4c37  2026-01-01T12:00:00.000Z ... ok"
    assert is_shown(shown, "0123456789abcdef 2030-02-03T04:05:06.789Z a\nb ok\n")
    assert not is_shown(shown, "work 2030-02-03T04:05:06.789Z a ok\n")
    assert not is_shown(shown, "0123456789abcdef 2030-02-03T04:05:06.789Z a ok\nmore")
