"""Writes the manual pages and the completer, from the help of the programs that were built."""

import argparse
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import roff
import usage
from usage import Usage

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
PAGES = {"hutch": "1", "hutchd": "8", "hutch-gateway": "8", "hutchd.conf": "5"}


def section(markdown: str, title: str) -> str:
    found = re.search(rf"^## {title}\n.*?(?=^## |\Z)", markdown, re.MULTILINE | re.DOTALL)
    if not found:
        raise SystemExit(f"a manual page needs the section '{title}'")
    return found[0]


def settings_in(markdown: str) -> Iterator[str]:
    for name, table in re.findall(r"^(?=\| `\[(\w+)\]`)((?:\|.*\n)+)", markdown, re.MULTILINE):
        for keys, *_ in roff.rows_of(table)[1:]:
            yield from (f"{name}.{key}=" for key in re.findall(r"`(\w+)`", keys))


def tables_of(command: Usage) -> Iterator[tuple[str, str, str]]:
    """Entries for the arrays that complete.sh describes."""
    own = [(each.name.split()[-1], each.summary) for each in command.commands]
    flags = [(name, flag) for flag in command.flags for name in flag.names]
    forms = [form for form in command.forms() if form and form[0] not in dict(own)]
    if own:
        yield "commands", command.name, "\n".join(map("\t".join, own))
    yield "forms", command.name, "\n".join(map(" ".join, forms))
    yield "flags", command.name, "\n".join(f"{name}\t{flag.help}" for name, flag in flags)
    for name, flag in flags:
        if flag.value:
            yield "values", f"{command.name} {name}", f"{flag.names[-1]} {flag.value}"


def completer(programs: list[Usage], configuration: str) -> str:
    entries = [entry for p in programs for command in p.walk() for entry in tables_of(command)]
    lines = [f"{array}[{shlex.quote(key)}]={shlex.quote(value)}" for array, key, value in entries]
    lines.append(f"settings=({' '.join(settings_in(configuration))})")
    return (HERE / "complete.sh").read_text().replace("# TABLES", "\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("programs", "output", "version", "docdir"):
        parser.add_argument(argument)
    args = parser.parse_args()
    output = Path(args.output)

    def write_page(name: str, summary: str, *body: str) -> None:
        others = ", ".join(f"`{other}`({PAGES[other]})" for other in PAGES if other != name)
        end = roff.from_markdown(f"## See also\n\n{others}, and the manual in `{args.docdir}`.")
        text = roff.page(name, PAGES[name], summary, args.version, [*body, *end])
        (output / f"{name}.{PAGES[name]}").write_text(text)

    hutch, hutchd, gateway = (usage.read(args.programs, name) for name in [*PAGES][:3])
    if not hutch or not hutchd or not gateway:
        raise SystemExit("a program's help must start with 'Usage:' and its name")
    configuration = (DOCS / "configuration.md").read_text("utf-8")
    statuses = section((DOCS / "cli.md").read_text("utf-8"), "Exit status")
    description = "## Description\n" + configuration.partition("\n")[2]

    output.mkdir(parents=True, exist_ok=True)
    write_page("hutch", hutch.summary, *roff.from_usage(hutch), *roff.from_markdown(statuses))
    write_page("hutchd", hutchd.summary, *roff.from_usage(hutchd))
    write_page("hutch-gateway", gateway.summary, *roff.from_usage(gateway))
    write_page("hutchd.conf", "The settings of hutchd", *roff.from_markdown(description))
    (output / "complete").write_text(completer([hutch, hutchd], configuration))


if __name__ == "__main__":
    main()
