"""Filling in the HTML templates."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coevo_plugins.records.answers import as_text
from coevo_plugins.records.describing import OUTCOMES, calls_text, evidence_of, outcome_of, reason_of, source_of
from coevo_plugins.records.savings import shortcuts_taken

if TYPE_CHECKING:
    import jinja2

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")  # HTML allows none, and a terminal obeys some


def render(name: str, facts: dict[str, Any], folder: Path | None = None) -> str:
    """The templates in `folder` may use the report's."""
    return _CONTROL.sub(" ", _templates(folder).get_template(f"{name}.html.jinja").render(facts))


@cache
def _templates(folder: Path | None) -> "jinja2.Environment":
    import jinja2

    loader = jinja2.FileSystemLoader([*filter(None, [folder]), Path(__file__).with_name("templates")])
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    helpers = (as_text, calls_text, evidence_of, outcome_of, reason_of, shortcuts_taken, source_of)
    pages.globals |= {one.__name__: one for one in helpers} | {"outcomes": OUTCOMES}
    return pages
