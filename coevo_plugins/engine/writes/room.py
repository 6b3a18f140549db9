"""The limit on the rules that people give for one task."""

from collections import Counter
from collections.abc import Sequence

from coevo_plugins.records.insight import Insight
from coevo_plugins.records.limits import RULE_CHARS
from coevo_plugins.records.profile import agent_of


def check_room(rule: Insight, known: Sequence[Insight], error: type[Exception]) -> None:
    """Refuse a rule that would take any one task's rules past the limit."""
    sizes = Counter[tuple[str | None, str | None]]()
    for one in (one for one in known if one.is_order and one.in_use and one.id not in rule.replaces):
        sizes[one.scope, one.named_type] += len(one.task) * _overlap(one, rule)
    places = {(rule.scope or scope, rule.type or type) for scope, type in (*sizes, (None, None))}
    most = max(sum(sizes[a, b] for a in {None, scope} for b in {None, type}) for scope, type in places)
    if most + len(rule.text) > RULE_CHARS:
        raise error(
            f"This rule would bring one task's rules to {most + len(rule.text):,} characters, and the limit is "
            f"{RULE_CHARS:,}, so nothing was recorded. Retire or shorten some with `coevo rules`. Knowledge that only "
            'some tasks need belongs in comment= with by="staff", which has no such limit.'
        )


def _overlap(one: Insight, other: Insight) -> bool:
    """Whether some agent may be shown both."""
    first, second = ({agent_of(name) or name for name in rule.holders} for rule in (one, other))
    return bool(first & second) or any(
        rule.except_for is not None and (not agents or agents - {*rule.except_for})
        for rule, agents in ((one, second), (other, first))
    )
