from coevo_plugins import Candidate, Insight, Policy, Verdict, hookimpl
from support import Changes, Clerk, lesson, teach


class ByName:
    """Accepts the candidate "good" at once, and rejects any other at its first live task."""

    @hookimpl
    def coevo_choose_gate(self):
        return self

    def decide(self, candidate, seen):
        outcome = "accept" if candidate.reason == "good" else "reject" if seen else "continue"
        return Verdict(outcome=outcome, reason="for a test")


async def test_a_rejected_rule_brings_back_nothing_that_another_has_replaced_meanwhile(coevo_engine):
    changes = Changes(lesson("Send it by post.", "a"))
    evo = coevo_engine({"a": Clerk()}, policy=Policy(extends="adaptive"), plugins=[changes, ByName()])
    await teach(evo, "task", score=1)
    (old,) = evo.insights("lesson")
    changes.pending = [
        Candidate(changes=[Insight(text=text, replaces=(old.id,))], reason=name)
        for name, text in (("bad", "Use a barge."), ("good", "Take the van."))
    ]
    for _ in range(2):
        await teach(evo, "task", score=1)
    assert [one.text for one in evo.insights("lesson")] == ["Take the van."]
