import pytest

from coevo_plugins import AddProfile, Budget, Policy
from support import Changes, reasons, teach

PROMPT = "You sort support tickets into queues, and reply with the name of the queue."


def agent(prompt, answer="right"):
    def answering(task, briefing):
        return answer

    answering.__doc__ = prompt
    return answering


async def run(coevo_engine, agents, **options):
    policy = Policy(
        extends="adaptive",
        without=("proof", "codream"),
        budget=Budget(extra_calls=None),
        settings={"selector": {"team_size": 2}},
    )
    evo = coevo_engine(agents, policy=policy, repeatable=True, model=None, **options)
    for number in range(20):
        await teach(evo, f"ticket {number}", expected="right")
    return evo


@pytest.mark.slow
@pytest.mark.parametrize(
    ("second", "named"),
    [(agent(PROMPT), True), (agent(PROMPT, "wrong"), False), (agent("You translate poems from Greek."), False)],
)
async def test_two_of_the_users_agents_are_named_if_alike_in_instructions_and_skills(coevo_engine, second, named):
    evo = await run(coevo_engine, {"a": agent(PROMPT), "b": second})
    warnings = [one for one in evo.status().warnings if "near-duplicates" in one]
    assert [("a and b" in one, "would have saved 20 model calls (50%)" in one) for one in warnings] == [
        (True, True)
    ] * named
    assert len(evo.profiles()) == 2


@pytest.mark.slow
async def test_an_evolved_twin_is_merged_into_its_elder(coevo_engine):
    fork = Changes(AddProfile(agent="a", parent="a#1", reason="for a test"))
    evo = await run(coevo_engine, {"a": agent(PROMPT)}, plugins=[fork])
    assert ([one.id for one in evo.profiles()], "twins" in reasons(evo, "profiles_merged")[0]) == (["a#1"], True)
