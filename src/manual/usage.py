"""Learns a program's commands, operands and flags by asking it for its help."""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

FLAG = re.compile(r" +(?P<names>-[\w-]+(?:, --[\w-]+)*)(?: (?P<value>\S+))? *(?P<help>.*)")
LISTED = re.compile(r"^  ([a-z][\w-]*) +(.+)\n", re.MULTILINE)


@dataclass
class Flag:
    names: list[str]
    value: str
    help: str


@dataclass
class Usage:
    name: str  # such as "hutch image ls"
    synopsis: str
    summary: str = ""
    text: list[str] = field(default_factory=list)  # lines
    flags: list[Flag] = field(default_factory=list)
    commands: list["Usage"] = field(default_factory=list)

    def walk(self) -> Iterator["Usage"]:
        yield self
        for command in self.commands:
            yield from command.walk()

    def forms(self) -> list[list[str]]:
        """Every sequence of operands that the synopsis allows. `X...` stands for one or more."""
        return expand(re.sub(r"\[(FLAGS|OPTION|--)\](\.\.\.)?|(?<!\S)-\S+ \S+", "", self.synopsis))


def split(text: str, separator: str) -> list[str]:
    """At each separator that is outside brackets."""
    parts: list[str] = []
    for part in text.split(separator):
        if parts and parts[-1].count("[") > parts[-1].count("]"):
            parts[-1] += separator + part
        else:
            parts.append(part)
    return [part for part in parts if part]


def expand(text: str) -> list[list[str]]:
    for separator in (" | ", " ", "|"):
        parts = split(text, separator)
        if parts == [text]:
            continue
        if separator == " ":
            return [[s for form in forms for s in form] for forms in product(*map(expand, parts))]
        return [form for part in parts for form in expand(part)] or [[]]
    if text.endswith("..."):
        return [form and [*form[:-1], f"{form[-1]}..."] for form in expand(text[:-3])]
    if text.startswith("[") and text.endswith("]"):
        return [[], *expand(text[1:-1])]
    return [[re.sub(r"\[.*?\]", "", text)]]


def parse(name: str, text: str) -> Usage | None:
    """None if this is the help of another command."""
    first, *lines = text.splitlines()
    if not f"{first} ".startswith(f"Usage: {name} "):
        return None
    usage = Usage(name, first.removeprefix(f"Usage: {name}").strip())
    for line in lines:
        if flag := FLAG.fullmatch(line):
            usage.flags.append(Flag(flag["names"].split(", "), flag["value"] or "", flag["help"]))
        elif usage.flags and line.startswith(" "):
            usage.flags[-1].help += " " + line.strip()
        elif line != "Flags:":
            usage.text.append(line)
    usage.summary = re.split(r"\.(?: |$)", " ".join(usage.text).strip())[0]
    return usage


def ask(folder: str, name: str) -> str:
    program, *words = name.split()
    # No daemon is at this path, and LeakSanitizer cannot work in every place where one builds.
    env = os.environ | {"HUTCH_SOCKET": os.devnull, "ASAN_OPTIONS": "detect_leaks=0"}
    command = [os.path.join(folder, program), *words, "--help"]
    return subprocess.check_output(command, env=env, stdin=subprocess.DEVNULL, text=True)


def read(folder: str, name: str) -> Usage | None:
    """A command's own commands are those words of its help that have a help of their own."""
    text = ask(folder, name)
    summaries: dict[str, str] = {}
    if listing := re.search(r"^Commands\b.*:\n((?:  .*\n)+)", text, re.MULTILINE):
        summaries = dict(LISTED.findall(listing[1]))
        text = text.replace(listing[0], "")
    usage = parse(name, text)
    if not usage:
        return None

    words = [*summaries, *(form[0] for form in usage.forms() if form and form[0].isalpha())]
    for choice in re.findall(rf"^{name} (\w+(?: \| \w+)+)", text, re.MULTILINE):
        words += choice.split(" | ")
    for word in dict.fromkeys(filter(str.islower, words)):
        if command := read(folder, f"{name} {word}"):
            command.summary = summaries.get(word, command.summary)
            usage.commands.append(command)
        elif word in summaries:
            raise SystemExit(f"`{name} {word} --help` must start with 'Usage: {name} {word}'")
    return usage
