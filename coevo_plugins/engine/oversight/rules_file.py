"""Rulebooks as a Markdown file that a person can edit.

Ids and evidence are in HTML comments, so a preview shows only the rules.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from coevo_plugins.engine.oversight.rulebooks import Line, Section
from coevo_plugins.records.decoding import decode
from coevo_plugins.records.describing import evidence_of, source_of
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.rulebook import Rulebook

_LIMIT = 5_000_000  # bytes
_HELP = """# Rules

<!-- Reword, reorder, add or delete the list items, and load the file with `coevo rules --load`.
Keep each comment with its rule. A new rule needs none, and the numbers don't matter. -->
"""
_NAME = r'("(?:[^"\\]|\\.)*"|[^,"]+?)'
_HEADING = re.compile(rf"##\s+{_NAME}(?:\s*,\s*type\s+{_NAME})?(?:\s*,\s*scope\s+{_NAME})?\s*")
_ITEM = re.compile(r"(\s*)(?:\d+[.)](?!\d)|\u2022|[-*+](?=\s|$))(.*)")
_SAVED = re.compile(r"\s*<!--\s*saved:([^>]*)-->\s*")
_ID = re.compile(r"(?<!\\)<!--\s*id:\s*(\S+?)(?:;[^>]*|\s*)-->")
_PLAIN = r"(?:\\.|(?!<!--|-->).)*+"
# One that takes a rule out has that rule's own comment inside it, and may or may not be closed twice.
_COMMENT = re.compile(rf"(?<!\\)<!--(?!\s*(?:id|saved):)(?:{_PLAIN}(?:<!--{_PLAIN}-->{_PLAIN})*+-->|.*?-->)", re.S)
_NESTED = 2  # spaces more than the item above
_MARKUP = re.compile(r"([\\`*_\[\]<>|&~])")


def render(books: Sequence[Rulebook]) -> str:
    lines = [_HELP]
    for book in books:
        names = (("", book.agent), (", type ", book.type), (", scope ", book.scope))
        lines += ["## " + "".join(label + _name(name) for label, name in names if name), ""]
        lines += [f"<!-- saved: {' '.join(rule.id for rule in book.rules)} -->", ""]
        for at, rule in enumerate(book.rules, 1):
            about = "; ".join(filter(None, (source_of(rule), evidence_of(rule, book.repeats.get(rule.id, 0)))))
            lines.append(
                f"{at}. {_escaped(rule.task)} <!-- id: {rule.id}; {re.sub(r'[<>]|--', ' ', _one_line(about))} -->"
            )
        lines.append("")
    return "\n".join(lines)


def read(path: Path) -> list[Section]:
    try:
        with path.open("rb") as file:
            raw = file.read(_LIMIT + 1)
    except OSError as error:
        raise SetupError(f"Can't read the rules {path}: {error.strerror}.") from None
    if len(raw) > _LIMIT:
        raise SetupError(f"{path} is over {_LIMIT:,} bytes, which is too large for a file of rules.")
    text = _COMMENT.sub(
        lambda comment: "\n" * comment[0].count("\n"), re.sub(r"\r\n?", "\n", decode(path, raw, SetupError))
    )
    # Each heading, its items with their line numbers, and the ids that were saved.
    parts: list[tuple[re.Match[str], list[tuple[int, str]], list[str]]] = []
    continues, indent = False, 0
    for number, line in enumerate(text.expandtabs(4).split("\n"), 1):
        item = _ITEM.fullmatch(line)
        nested = item and parts and parts[-1][1] and len(item[1]) >= indent + _NESTED
        if heading := _HEADING.fullmatch(line.strip()):
            parts.append((heading, [], []))
        elif parts and (saved := _SAVED.fullmatch(line)):
            parts[-1][2].extend(saved[1].split())
        elif parts and item and not nested:
            parts[-1][1].append((number, item[2]))
            indent = len(item[1])
        elif nested or (continues and line.strip() and not line.startswith("#")):  # a wrapped line, or a sub-item
            first, so_far = parts[-1][1].pop()
            parts[-1][1].append((first, f"{so_far} {line}"))
            continues = True
            continue
        elif line.strip() and (parts or item):
            raise SetupError(
                f"{path}, line {number}: expected a heading such as '## AGENT', or a list item under one, "
                f"and found {line.strip()[:60]!r}. Nothing was loaded."
            )
        continues = bool(item)
    if not parts:
        raise SetupError(
            f"{path} has no heading such as '## AGENT'. Start from a file that `coevo rules --save` wrote."
        )
    return [_section(path, *part) for part in parts]


def _section(path: Path, heading: re.Match[str], items: list[tuple[int, str]], saved: list[str]) -> Section:
    try:
        agent, type, scope = (name and (json.loads(name) if name[0] == '"' else name) for name in heading.groups())
    except ValueError:
        raise SetupError(f"{path}: a quoted name in the heading {heading[0]!r} isn't valid JSON.") from None
    lines: list[Line] = []
    for number, item in items:
        id = found[1] if (found := _ID.search(item)) else None
        # A line that was copied to start a new rule still has the old one's id.
        own = None if any(line.id == id for line in lines) else id
        if text := " ".join(re.sub(r"\\([!-/:-@\[-`{-~])", r"\1", _ID.sub("", item)).split()):
            lines.append(Line(text, own, number))
    return Section(agent, type, scope, lines, tuple(saved))


def _name(name: str) -> str:
    return name if re.fullmatch(r"\w[\w./-]*", name) else json.dumps(name, ensure_ascii=False).replace("<", "\\u003c")


def _escaped(text: str) -> str:
    """So that a preview shows a rule's text as it is, and nothing in it is read as a comment, a link or a heading."""
    return re.sub(r"^(\d*)([#+.)-])", r"\1\\\2", _MARKUP.sub(r"\\\1", _one_line(text)))


def _one_line(text: str) -> str:
    return " ".join(text.split())
