"""Multi-Agent Evolve's loop: the model in training plays every role of practice, and learns from their rewards."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from coevo_plugins.engine.oversight import training_export
from coevo_plugins.engine.plugins.hooks import Hooks
from coevo_plugins.engine.plugins.policy_loading import resolve_policy
from coevo_plugins.engine.services.core import Core
from coevo_plugins.records.adapter import Reply
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.errors import ModelError, SetupError
from coevo_plugins.records.policy import Policy
from coevo_plugins.records.task import Task

if TYPE_CHECKING:
    from coevo_plugins.models.lora import Lora, Sample

_ROUNDS = 4  # a role's advantages compare its replies within one step
_TOKENS = 128
_UNLIMITED = 10**6  # calls


class SelfPlay:
    """Practice runs in a store of its own, in memory, with none of the policy's plugins that learn in the prompt."""

    def __init__(self, core: Core, policy: Any, make_engine: Callable[..., Any]) -> None:
        self.policy = given = resolve_policy(policy, [])
        if not Hooks(given.plugins).impls("coevo_practice"):
            raise SetupError(f'The policy {given.name!r} sets no practice tasks. Train with "mae", or with no policy.')
        own = [one for one in given.plugins if hasattr(one, "coevo_practice") or hasattr(one, "coevo_choose_seed")]
        self._chat: Callable[[list[dict[str, str]]], Reply]
        self._seen = 0

        def solver(task: Task, briefing: Briefing) -> Reply:
            return self._chat(briefing.messages(task))

        def embedder(texts: list[str]) -> Any:
            return core.knowledge.embedder.embed(texts)

        self.engine = make_engine(
            solver,
            store=":memory:",
            policy=Policy(extends="none", plugins=own, prompts=given.prompts),
            model=lambda messages: self._chat(messages),
            embedder=embedder,
            verifier=core.verifier,
            seed=core.seed,
            repeatable=True,
            learning="manual",
        )

    def step(self, lora: "Lora", seeds: Sequence[Task]) -> tuple[list["Sample"], dict[str, float]]:
        from coevo_plugins.models.lora import Sample

        self._chat = lora.chat(_TOKENS, temperature=1)
        done = self.engine.practice_sync(seeds, rounds=_ROUNDS, calls=_UNLIMITED)
        if not done.rounds:
            raise ModelError(f"Practice stopped: {done.stopped}.")
        events = [one for one in self.engine.events("rewarded", limit=done.usage.calls) if one.number > self._seen]
        self._seen = max((one.number for one in events), default=self._seen)
        rows = training_export.rows(events)
        rewards = {
            f"reward {role}": fmean(row["reward"] for row in rows if row["role"] == role)
            for role in {row["role"] for row in rows}
        }
        return [Sample(row["prompt"], row["completion"][-1]["content"], row["advantage"]) for row in rows], rewards
