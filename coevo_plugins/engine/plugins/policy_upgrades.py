"""Plugins, settings and prompts that an earlier release had. A saved policy is migrated, and code gets an error."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

from coevo_plugins.prompts import built_in, problem_with
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.policy import Policy

_RENAMED = {
    "trials.proof": "gate.proof",
    "trials.harm": "gate.harm",
    "trials.limit": "gate.limit",
    "replay.world_model": "world_model",
}
_NOW_THE_GATE = ("replay", "trials")
_NOW_FIXED = {
    "blame": ("threshold",),
    "cascade": ("explore",),
    "codream": ("at_once", "batch", "max_insights", "reserve", "similarity", "threshold"),
    "conflicts": ("fall", "misleading"),
    "escalation": ("after", "margin", "reserve"),
    "examples": ("success",),
    "focus": ("gap", "holdout", "lead"),
    "fork": ("ceiling", "window"),
    "genesis": ("ceiling", "recurring"),
    "growth": ("below", "lead", "probation", "tasks"),
    "leadlearn": ("entries", "fallback"),
    "merge": ("skill_gap",),
    "meta": ("harm", "holdout", "proof", "rise"),
    "proof": ("enough", "reserve"),
    "retrieval": ("across_types", "candidates", "real_first"),
    "rivals": ("similarity", "staff_similarity"),
    "routing": ("margin", "threshold"),
    "rqgm": ("least", "studied"),
    "selector": ("thrift",),
    "sharing": ("similarity", "tasks", "threshold"),
    "solvita": ("alike", "max_nodes", "solved", "trust"),
    "specialists": ("risk",),
    "specialize": ("min_tasks", "strong"),
    "tacomas": ("blind_rounds", "worked"),
    "tuning": ("failures", "good_enough"),
    "twins": ("min_tasks", "skill_gap"),
    "types": ("settle_after",),
    "withholding": ("after", "presumed_gain", "sharpness"),
    "wording": ("max_chars",),
}
_PROMPTS_CHANGED = (
    "rivals",
    "rivals_pair",
    "rule_order",
    "rule_order_clash",
    "worked_questions",
    "worked_questions_plain",
)
_ONE_LESSON = re.compile(r'\{\s*"lesson"\s*:\s*("[^"]*")\s*\}')
_MOST_TASKS = 600  # that a trial keeps


class SavedPolicy(Policy):
    """A policy that was read from a file, which its owner may have written for an earlier release."""


def upgraded(policy: Policy, known: Mapping[str, Mapping[str, Any]]) -> Policy:
    """The policy in today's names. `known` has the settings of each plugin that it may name."""
    steps: list[str] = []

    def is_gone(plugin: str, setting: str = "") -> bool:
        name = f"{plugin}.{setting}".rstrip(".")
        if plugin in known and (not setting or setting in known[plugin]):
            return False
        if name in _RENAMED:
            steps.append(f"{name} is now {_RENAMED[name]}")
        elif name == "tacomas.checker":
            steps.append("tacomas.checker is now the option verifier=, beside policy=")
        elif plugin in _NOW_THE_GATE:
            steps.append(f"{name} is gone, since one gate now tests every change: see gate.proof, .harm and .limit")
        elif setting in _NOW_FIXED.get(plugin, ()):
            steps.append(f"{name} is no longer a setting")
        else:
            return False
        return True

    settings: dict[str, dict[str, Any]] = {}
    options: dict[str, Any] = {}
    for plugin, own in policy.settings.items():
        if plugin in known or not (own or is_gone(plugin)):
            settings.setdefault(plugin, {})
        for setting, value in own.items():
            if not is_gone(plugin, setting):
                settings.setdefault(plugin, {})[setting] = value
            elif new := _RENAMED.get(f"{plugin}.{setting}"):
                owner, _, name = new.rpartition(".")
                (settings.setdefault(owner, {}) if owner else options)[name] = value
    whole_rulebook = "rulebook" in known.keys() - policy.without and "experience" not in known
    if whole_rulebook and settings.get("retrieval", {}).get("lessons"):
        steps.append("retrieval.lessons has no effect beside the plugin rulebook: see rulebook.max_chars")
        del settings["retrieval"]["lessons"]
    if choices := settings.get("meta", {}).get("choices"):
        settings["meta"]["choices"] = {name: one for name, one in choices.items() if not is_gone(*name.split(".", 1))}
    for own in (settings.get(plugin, {}) for plugin in ("gate", "meta")):
        if isinstance(policy, SavedPolicy) and isinstance(own.get("limit"), int) and own["limit"] > _MOST_TASKS:
            steps.append(f"a trial's limit is now at most {_MOST_TASKS} tasks")
            own["limit"] = _MOST_TASKS
    options |= {"settings": settings, "without": tuple(one for one in policy.without if not is_gone(one))}
    options["prompts"] = _prompts(policy.prompts, steps)
    if steps and not isinstance(policy, SavedPolicy):
        raise SetupError(f"The policy is for an earlier release: {'; '.join(steps)}.")
    if steps:
        message = f"The policy {policy.name!r} was read in today's terms. Update its file: {'; '.join(steps)}."
        warnings.warn(message, FutureWarning, stacklevel=2)
    return policy.model_copy(update=options) if steps else policy


def _prompts(prompts: Mapping[str, str], steps: list[str]) -> dict[str, str]:
    kept = {}
    for name, text in prompts.items():
        if name in _PROMPTS_CHANGED and (name not in built_in() or problem_with(name, text)):
            steps.append(f"the prompt {name} is gone or has other variables (see `coevo prompts`)")
        elif name == "critic_review" and '"right"' not in text:
            steps.append('the prompt critic_review must ask for {"right": false, "objection": "..."}')
            kept[name] = f"{text}\n{built_in()[name].text.splitlines()[-1]}"
        elif name == "codream" and _ONE_LESSON.search(text):
            steps.append('the prompt codream must ask for {"add": ["..."]} in place of {"lesson": "..."}')
            kept[name] = _ONE_LESSON.sub(r'{"add": [\1]}', text)
        else:
            kept[name] = text
    return kept
