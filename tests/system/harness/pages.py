"""Finds the examples in a page of the manual. docs/development.md has the convention."""

import re
import textwrap
from dataclasses import dataclass, field

from .env import SOURCE

PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md"))]
PAGES += sorted(SOURCE.glob("proto-spec/*.md"))

MARKS = ("given", "before", "after", "file", "from", "thorough", "not run")
LANGUAGES = ("sh", "python", "ts", "c", "go", "ini", "json", "toml")
ALIASES = {"bash": "sh", "shell": "sh", "py": "python", "typescript": "ts"}

PIECE = re.compile(
    r"^(?P<margin> *)(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n"
    r"(?P<code>.*?)^(?P=margin)(?P=fence)$"
    r"|^ *<!--\s*(?P<mark>[a-z ]+?)(?::(?P<value>.*?))?\s*-->"
    r"|(?<=\n\n)(?P<indented>(?: {4}[^\n]*\n)+)",
    re.MULTILINE | re.DOTALL,
)
COMMAND = re.compile(r"(sudo|hutchd?) ")
SYNOPSIS = re.compile(r"\[(--)?[\w-]+[]\[ ]")

# What differs from run to run: anything, an id, a time.
VARYING = (r"\.\.\.", r"\b[0-9a-f]{16}\b", r"\d{4}-\d\d-\d\dT[\d:.]+Z")


@dataclass
class Example:
    page: str
    line: int
    language: str
    code: str
    marks: dict = field(default_factory=dict)
    output: str | None = None

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def program(self):
        return "\n".join([self.marks.get("before", ""), self.code, self.marks.get("after", ""), ""])


def language_of_indented(code):
    if code.startswith("$ "):
        return "console"
    if not COMMAND.match(code):
        return ""
    return "text" if SYNOPSIS.search(code) else "sh"


def split_transcript(text):
    """The commands of a `console` block, and what they print."""
    command = re.compile(r"^\$ ((?:.*\\\n)*.*\n)", re.MULTILINE)
    return "".join(command.findall(text)), command.sub("", text)


def examples_in(text, page):
    examples, marks = [], {}
    for piece in PIECE.finditer(text):
        line = text.count("\n", 0, piece.start()) + 1
        if mark := piece["mark"]:
            assert mark in MARKS, f"{page}:{line}: '{mark}' is none of {MARKS}"
            assert mark not in marks, f"{page}:{line}: a second '{mark}' for one block"
            marks[mark] = textwrap.dedent(piece["value"] or "").strip()
            assert marks[mark] or mark == "thorough", f"{page}:{line}: '{mark}' needs a text"
            continue
        code = textwrap.dedent(piece["indented"] or piece["code"])
        language = language_of_indented(code) if piece["indented"] else piece["language"]
        example = Example(page, line, ALIASES.get(language, language), code, marks)
        if language == "output":
            assert examples, f"{example}: this is the output of nothing"
            examples[-1].output = code
            continue
        if language == "console":
            example.language = "sh"
            example.code, example.output = split_transcript(code)
        if language != "text" or marks:
            examples.append(example)
        marks = {}
    assert not marks, f"{page}: no block follows {marks}"
    return examples


def examples_of(path):
    return examples_in(path.read_text(), str(path.relative_to(SOURCE)))


def is_shown(shown, printed):
    """Whether a page's output stands for what was printed. The width of a gap does not count."""

    def squeeze(text):
        return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())

    def pattern_of(part):
        if part == "...":
            return ".*"
        return next((kind for kind in VARYING if re.fullmatch(kind, part)), re.escape(part))

    parts = re.split(f"({'|'.join(VARYING)})", squeeze(shown))
    return bool(re.fullmatch("".join(map(pattern_of, parts)), squeeze(printed), re.DOTALL))
