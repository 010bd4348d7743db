"""The commands and their options, as the tool's own --help gives them."""

import re
import subprocess
from dataclasses import dataclass

# An entry's description starts in this column, or on the next line if the entry reaches it.
_COLUMN = 40
_WORD = r"[a-z][a-z_-]*"


@dataclass(frozen=True)
class Option:
    names: list[str]
    value: str  # empty for a flag
    repeats: bool
    description: str

    @property
    def is_list(self) -> bool:
        return self.value.endswith(",...")

    @property
    def choices(self) -> list[str]:
        if re.fullmatch(rf"{_WORD}(\|{_WORD})+", self.value):
            return self.value.split("|")
        listed = re.search(rf" by ({_WORD}(?:, {_WORD})+)", self.description)
        return listed[1].split(", ") if listed and self.is_list else []

    @property
    def kind(self) -> str:
        """What a shell can offer as the value: choice, file, device, pid, user, or nothing (text)."""
        if self.choices:
            return "choice"
        if self.names[-1] == "--user":
            return "user"
        kinds = {"FILE": "file", "PATH": "file", "DEV": "device", "PID": "pid"}
        return kinds.get(re.split(r"\W", self.value)[0], "text")


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    options: list[Option]
    footer: str

    @property
    def keywords(self) -> list[str]:
        """The literal first operands in the footer's usage lines, such as `enable | disable`."""
        usages = re.findall(rf"^verbstat {self.name} \[?({_WORD}(?: ?\| ?{_WORD})*)", self.footer, re.M)
        return list(dict.fromkeys(word for usage in usages for word in re.findall(_WORD, usage)))


@dataclass(frozen=True)
class Tool:
    version: str
    top: Command
    commands: list[Command]


def read(program: str) -> Tool:
    def ask(*words: str) -> str:
        return subprocess.check_output([program, *words], text=True)

    overview = ask("--help")
    listed = _entries(overview.partition("\nSubcommands:\n")[2])
    if not listed:
        raise ValueError("`verbstat --help` lists no commands; adapt help_text.py to its format")
    return Tool(ask("--version").split()[-1], _command("", overview.partition("\n")[0], overview),
                [_command(name, summary, ask(name, "--help")) for name, summary in listed])


def _command(name: str, summary: str, text: str) -> Command:
    options: list[Option] = []
    footer = []
    for paragraph in re.split(r"\n\n+", text.strip())[1:]:
        heading, _, body = paragraph.partition("\n")
        if heading.endswith(":") and body.startswith("  -"):
            options += [_option(*entry) for entry in _entries(body)]
        elif heading != "Subcommands:":
            footer.append(paragraph)
    if not options:
        raise ValueError(f"`verbstat {name} --help` lists no options; adapt help_text.py to its format")
    return Command(name, summary, options, "\n\n".join(footer))


def _entries(text: str) -> list[tuple[str, str]]:
    entries = []
    for entry in re.findall(r"^  \S.*(?:\n   .*)*", text, re.M):
        first, *more = entry.split("\n")
        end = _COLUMN if first[_COLUMN - 1:_COLUMN] == " " and not _fills_line(first, more) else len(first)
        entries.append((first[:end].strip(), " ".join(" ".join([first[end:], *more]).split())))
    return entries


def _fills_line(first: str, more: list[str]) -> bool:
    """A long entry may happen to have a space just before the description's column."""
    return bool(more) and "  " not in first.strip()


def _option(entry: str, description: str) -> Option:
    names, *rest = re.sub(r" (Excludes|Needs):.*", "", entry).split()
    value = rest[0] if rest else ""
    return Option(names.split(","), value, "..." in rest, description)
