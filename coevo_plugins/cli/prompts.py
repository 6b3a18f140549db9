"""`coevo prompts`."""

from typing import Annotated

from typer import Argument

from coevo_plugins.engine.plugins.policy_loading import prompt_named
from coevo_plugins.prompts import built_in


def prompts(name: Annotated[str | None, Argument(help="The prompt to print.")] = None) -> None:
    """List the built-in prompt templates with their variables, or print one."""
    if name is not None:
        print(prompt_named(name).text)
        return
    for known, template in built_in().items():
        print(f"{known}({', '.join(template.variables)})\n    {template.description}")
