"""The prompts that the library sends, as Jinja templates in `templates/`.

A built-in template is a one-line comment that describes it, and then text with `{{ name }}` placeholders and no other
Jinja syntax. So it is filled in without Jinja, which is imported only for a user's override.
"""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import jinja2

LESSONS_HEADING = "lessons_heading"
_PLACEHOLDER = re.compile(r"\{\{ (\w+) \}\}")


class Template(NamedTuple):
    description: str
    text: str
    variables: tuple[str, ...]


@cache
def built_in() -> dict[str, Template]:
    """The built-in templates, by name."""
    found = {}
    for path in sorted(Path(__file__).with_name("templates").glob("*.jinja")):
        comment, _, text = path.read_text(encoding="utf-8").removesuffix("\n").partition(" -#}\n")
        found[path.stem] = Template(comment.removeprefix("{# "), text, tuple(dict.fromkeys(_PLACEHOLDER.findall(text))))
    return found


def render(name: str, values: Mapping[str, object], override: str | None = None) -> str:
    """Fill in a prompt. Each value is inserted as text, and is never evaluated as a template."""
    if (template := built_in().get(name)) is None:
        raise ValueError(f"There is no prompt {name!r}. Run `coevo prompts` to list them.")
    if missing := [variable for variable in template.variables if variable not in values]:
        raise ValueError(f"The prompt {name!r} needs a value for: {', '.join(missing)}.")
    if override is None:
        return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), template.text)
    return _compiled(override).render({variable: str(value) for variable, value in values.items()})


def problem_with(name: str, override: str) -> str | None:
    """Why this override of a built-in prompt can't be used, or None if it can."""
    from jinja2 import TemplateSyntaxError, meta

    given = built_in()[name].variables
    try:
        tree = _compiled(override).environment.parse(override)
        if unknown := sorted(meta.find_undeclared_variables(tree) - set(given)):
            return f"uses the variable {unknown[0]!r}, which it isn't given. It is given: {', '.join(given) or 'none'}."
        if list(meta.find_referenced_templates(tree)):
            return "refers to another template, which is not supported. Write the text in place."
        render(name, dict.fromkeys(given, "1"), override)
    except TemplateSyntaxError as error:
        return f"has a Jinja syntax error on line {error.lineno}: {error.message}"
    except Exception as error:
        return f"failed on sample values ({error}). Every variable is a string."
    return None


@lru_cache(maxsize=256)
def _compiled(source: str) -> "jinja2.Template":
    from jinja2 import StrictUndefined, sandbox

    return sandbox.SandboxedEnvironment(undefined=StrictUndefined).from_string(source)
