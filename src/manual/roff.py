"""Manual pages, from a program's help and from the Markdown that docs/ uses."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby

from usage import Flag, Usage

BLOCK = re.compile(r"```.*?\n(.*?)\n```|(?:.+?)(?=\n\n|\n```|\Z)", re.DOTALL)


def escape(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-")
    for plain, name in {"'": "aq", "`": "ga", '"': "dq", "~": "ti", "^": "ha"}.items():
        text = text.replace(plain, rf"\({name}")
    text = re.sub(r"[^\0-\x7f]", lambda match: rf"\[u{ord(match[0]):04X}]", text)
    return re.sub(r"^\.", r"\\&.", text, flags=re.MULTILINE)


def verbatim(text: str) -> str:
    return f".IP\n.EX\n{escape(textwrap.dedent(text))}\n.EE"


def prose(markdown: str) -> str:
    text = re.sub(r"\[((?:`[^`]*`|[^][])+)\]\([^)]*\)", r"\1", " ".join(markdown.split()))
    parts = map(escape, re.split(r"`|\*\*(?![^`]*`(?:[^`]*`[^`]*`)*[^`]*$)", text))
    return "".join(rf"\fB{part}\fR" if i % 2 else part for i, part in enumerate(parts))


def rows_of(table: str) -> list[list[str]]:
    """With the head, but not the rule below it."""
    lines = [line for line in table.splitlines() if not line.startswith("|-")]
    cells = (re.split(r"(?<!\\)\|", line)[1:-1] for line in lines)
    return [[cell.strip().replace("\\|", "|") for cell in row] for row in cells]


def table(block: str) -> Iterator[str]:
    """As a list, since a terminal is narrow. A cell in the middle goes under its column's name."""
    head, *rows = rows_of(block)
    if head[0].startswith("`["):
        yield f".SS {escape(head[0].replace('`', ''))}"
    for first, *middle, last in rows:
        notes = (f" ({title}: {cell})" for title, cell in zip(head[1:], middle, strict=False))
        yield f".TP\n{prose(first + ''.join(notes))}"
        if last:
            yield prose(last)


def from_markdown(markdown: str) -> Iterator[str]:
    rest = re.sub(r"<!--.*?-->\n?", "", markdown, flags=re.DOTALL)
    while rest := rest.strip("\n"):
        match = BLOCK.match(rest)
        assert match
        block, rest = match[0], rest[match.end() :]
        if match[1] or block.startswith("    "):
            yield verbatim(match[1] or block)
        elif block.startswith("## "):
            yield f".SH {escape(block[3:].replace('`', '').upper())}"
        elif block.startswith("#"):
            yield f".SS {prose(block.lstrip('#'))}"
        elif block.startswith("|"):
            yield from table(block)
        elif block.startswith("- "):
            yield from (f".IP \\(bu 2\n{prose(item)}" for item in block[2:].split("\n- "))
        else:
            yield f".PP\n{prose(block)}"


def describe(usage: Usage) -> Iterator[str]:
    """In a help text, a line that is indented is laid out already."""
    for kind, lines in groupby(usage.text, lambda line: line and line.startswith(" ")):
        if kind != "":
            text = "\n".join(lines)
            yield verbatim(text) if kind else f".PP\n{escape(text)}"


def list_flags(flags: Iterable[Flag]) -> Iterator[str]:
    for flag in flags:
        names = ", ".join(rf"\fB{escape(name)}\fR" for name in flag.names)
        yield f".TP\n{names}" + (rf" \fI{escape(flag.value)}\fR" if flag.value else "")
        if flag.help:
            yield escape(flag.help)


def from_usage(program: Usage) -> Iterator[str]:
    yield f".SH SYNOPSIS\n.B {program.name}\n{escape(program.synopsis)}\n.SH DESCRIPTION"
    yield from describe(program)
    yield ".SH FLAGS"
    yield from list_flags(program.flags)
    if program.commands:
        yield ".SH COMMANDS"
    for command in list(program.walk())[1:]:
        yield f'.SS "{escape(f"{command.name} {command.synopsis}")}"'
        yield from describe(command)
        yield from list_flags(flag for flag in command.flags if flag not in program.flags)


def page(name: str, section: str, summary: str, version: str, body: Iterable[str]) -> str:
    """It has no date, so that a build can be repeated to the byte."""
    head = f'.TH {name.upper()} {section} "" "hutch {version}"\n.nh\n.ad l\n.SH NAME'
    return "\n".join([head, rf"{name} \- {escape(summary[0].lower() + summary[1:])}", *body, ""])
