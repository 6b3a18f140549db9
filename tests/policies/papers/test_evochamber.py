"""The mechanisms at work together as the paper has them, on simulated agents and a scripted model."""

import asyncio
from itertools import count
from statistics import fmean

import pytest

from coevo_plugins import Policy, Reply
from coevo_plugins.policies.papers import evochamber
from coevo_plugins.testing import ScriptedModel, SimulatedAgent
from support import Clerk, reasons, teach

RULE = "Convert every amount to euros before adding."
LIFECYCLE = ("fork", "merge", "prune", "genesis", "specialize")


def dreamer(**overrides):
    """It can put the rule into words only after a member that got the task right has reflected."""

    def passing_on(messages):
        return RULE if "euros" in messages[-1]["content"] else "Perhaps glance sideways twice."

    rules = {
        "That answer was yours": lambda m: RULE if 'Answer given: "right"' in m[-1]["content"] else "I guessed.",
        "what separates": passing_on,
        "Propose one concrete strategy": passing_on,
        "Criticise them": {"critique": "Fine.", "keep": [1]},
        "survived a debate": lambda m: {"insights": [{"text": passing_on(m), "level": "subdomain"}]},
        "Choose how the team": {"structure": "voting"},
        "tell the next leader": "Voting suited this short sum.",
        "Write two lessons": {"type_lesson": "List the invoice lines first.", "general_lesson": "Keep units visible."},
        "Write a persona": {"persona": "You are a patient specialist in invoices and ledgers."},
    }
    return ScriptedModel(rules | overrides)


def chamber(evolve, agents, model, *without, **fields):
    fields = {"settings": {"verification": {"retries": 3}}, **fields}
    settings = {name: own for name, own in fields.pop("settings").items() if name not in without}
    policy = Policy(extends="evochamber-paper", without=without, settings=settings, **fields)
    return evolve(agents, policy=policy, model=model, repeatable=True)


@pytest.mark.slow
async def test_an_insight_travels_from_a_strong_profile_and_lifts_a_weak_one(evolve):
    async def run(*without):
        agents = {
            "strong": SimulatedAgent(0.95, seed=1),
            "weak": SimulatedAgent(0.1, lessons={"euros": 0.9}, seed=2),
        }
        evo = chamber(evolve, agents, dreamer(), *LIFECYCLE, *without, profiles=2)
        episodes = [await teach(evo, f"Add up invoice {n}", expected="right") for n in range(16)]
        late = [a.answer == "right" for e in episodes[8:] for a in e.attempts if a.agent == "weak"]
        return evo, fmean(late)

    evo, lifted = await run()
    (insight,) = [one for one in evo.insights() if one.origin.plugin == "codream"]
    assert (insight.text, insight.origin.profile, insight.holders) == (RULE, "strong#1", ("weak#1",))
    assert insight.evidence.vetting == "4 retries of 1 past task scored 1 without it and 4 with it"
    assert lifted == 1
    assert (await run("codream"))[1] <= 0.25


async def test_codream_has_five_phases_and_drops_what_a_retry_does_not_confirm(evolve):
    model = dreamer()
    evo = chamber(evolve, {"a": SimulatedAgent(0.0)}, model, "experience", "leadlearn")
    await teach(evo, "Add it up", expected="right")
    phases = [next(at for at, cue in enumerate(model.rules) if cue in call[-1]["content"]) for call in model.calls]
    assert phases == [0, 1, 2, 3, 4]  # members that are alike speak once
    assert evo.insights() == []
    assert [(one.data["outcome"], one.data["tasks"]) for one in evo.events("verdict")] == [("reject", 1)]


async def test_a_useless_lesson_isnt_kept_for_a_lucky_retry(evolve):
    def lucky(task, briefing):
        """It fails the task as it is served, and would get any second try right."""
        return "right" if next(calls) >= 3 else "wrong"

    calls, model = count(), dreamer(**{"survived a debate": {"insights": [{"text": "Wear a green hat."}]}})
    evo = chamber(evolve, {"a": lucky}, model, "experience", "leadlearn")
    await teach(evo, "Add it up", expected="right")
    (verdict,) = evo.events("verdict")
    assert (verdict.data["rules"], verdict.data["outcome"], evo.insights()) == (["Wear a green hat."], "reject", [])


@pytest.mark.parametrize(
    ("retries", "pairs", "kept"),
    [(1, "+", True), (3, "+===", False), (3, "+=+=+", True), (3, "=+++", False), (3, "++-++", False)],
)
async def test_a_lesson_must_win_the_first_retry_and_enough_others_and_lose_none(evolve, retries, pairs, kept):
    def agent(task, briefing):
        if not model.calls:
            return "wrong"
        return "right" if pairs[next(calls) // 2] == "-+"[bool(briefing.lessons)] else "wrong"

    calls, model, settings = count(), dreamer(), {"verification": {"retries": retries}}
    evo = chamber(evolve, {"a": agent}, model, "experience", "leadlearn", settings=settings)
    await teach(evo, "Add it up", expected="right")
    assert bool(evo.insights()) == kept


async def test_a_lesson_whose_retry_cant_be_scored_is_dropped(evolve):
    def agent(task, briefing):
        return "another" if briefing.lessons else "one"

    await teach(evo := chamber(evolve, {"a": agent}, dreamer(), "experience", "leadlearn"), "Add it up", score=0)
    assert (evo.insights(), reasons(evo, "verdict")) == ([], ["its test was cut short: no retry could be scored"])


async def test_a_strategy_that_the_debate_drops_is_never_crystallized(evolve):
    evo = chamber(evolve, {"a": SimulatedAgent(0.0)}, dreamer(**{"Criticise them": {"keep": []}}), "experience")
    await teach(evo, "Add it up", expected="right")
    assert reasons(evo, "note") == ["no strategy survived the debate"]


@pytest.mark.parametrize(
    ("answers", "dreams"),
    [(("yes", "yes", "no"), True), (("Yes.", "yes", "YES"), False), ([f"{w} " * 12 for w in "xyz"], False)],
)
async def test_disagreement_starts_codream_but_wording_does_not(evolve, answers, dreams):
    model = dreamer()
    agents = {f"a{at}": Clerk(answer) for at, answer in enumerate(answers)}
    await teach(chamber(evolve, agents, model, "experience", "leadlearn", profiles=3), "Well?", score=1)
    assert bool(model.calls) == dreams


async def test_experience_stays_private(evolve):
    evo = chamber(evolve, {"a": SimulatedAgent(1.0)}, dreamer())
    episode = await teach(evo, "Add it up", expected="right")
    team = tuple(member.profile for member in episode.team)
    assert [(one.holders, one.type) for one in evo.insights("lesson")] == [(team, "t"), (team, None)]
    veterans = {member.profile for member in episode.team}
    later = await evo.solve("Add that up", type="t")
    assert [len(a.insights) for a in later.attempts] == [2 * (a.profile in veterans) for a in later.attempts] != [2] * 3


async def test_the_leader_reads_the_bank_and_adds_to_it(evolve):
    model = dreamer(
        **{"Choose how the team": lambda m: {"structure": "Debate" if "suited" in m[-1]["content"] else "voting"}}
    )
    evo = chamber(evolve, {"a": SimulatedAgent(1.0)}, model, "experience")
    first = await teach(evo, "Add it up", expected="right")
    team = [member.profile for member in first.team]
    entry = {"team": team, "structure": "voting", "outcome": 1, "note": "Voting suited this short sum."}
    assert evo.insights("note")[0].data == entry
    assert (await evo.solve("Add that up", type="t")).structure == "debate"


def listener(first):
    def agent(task, briefing):
        return f"heard {len(briefing.notes[0].splitlines()) - 2}" if briefing.notes else first

    return agent


@pytest.mark.parametrize(
    ("structure", "answer", "calls"),
    [("voting", "b", 3), ("debate", "heard 2", 6), ("generator-critic", "heard 4", 4), ("decompose", "heard 2", 6)],
)
async def test_the_four_structures(evolve, structure, answer, calls):
    rules = {"Choose how": {"structure": structure}, "Split it": {"questions": ["One?", "Two?", "Three?"]}}
    rules["Is the draft right"] = {"right": False, "objection": "It is off by one."}
    agents = {"x": listener("a"), "y": listener("b"), "z": listener("b")}
    evo = chamber(evolve, agents, ScriptedModel(rules, default="A remark."), profiles=3)
    episode = await evo.solve("Well?", type="t")
    assert (episode.structure, episode.answer, episode.usage.calls) == (structure, answer, 1 + calls)


async def test_a_member_that_is_down_is_left_out_and_not_blamed(evolve):
    async def down(task, briefing):
        await asyncio.sleep(0)
        raise ConnectionError

    evo = chamber(evolve, {"x": down, "y": Clerk("b"), "z": Clerk("b")}, dreamer(), profiles=3)
    episode = await teach(evo, "Well?", score=0)
    assert (episode.answer, set(episode.credits)) == ("b", {"y#1", "z#1"})


@pytest.mark.parametrize(
    "junk",
    [
        "",
        "Sure! The lesson here is that we should all try harder.",
        '```json\n{"advice": 3}\n```',
        '{"type_lesson": "Never refund an order unless',
        Reply(text='{"type_lesson": "Never refund", "general_lesson": "Use {x}', truncated=True),
        {"type_lesson": "...", "general_lesson": " ", "persona": "", "keep": [1]},
        {"keep": [1], "insights": [{"text": "word " * 200}, {"text": "I'm sorry, I cannot help with sums."}]},
    ],
    ids=range(7),
)
@pytest.mark.slow
async def test_a_model_that_talks_junk_leaves_reasons_and_no_insight(evolve, junk):
    evo = chamber(evolve, {"a": SimulatedAgent(0.5)}, ScriptedModel(default=junk), evolve_every=3)
    for n in range(6):
        await teach(evo, f"Add up invoice {n}", expected="right")
    assert evo.insights("lesson") == []
    assert {profile.persona for profile in evo.profiles()} == {""}
    assert reasons(evo, "failure") == []
    assert len(reasons(evo, "bad_reply")) >= 6


@pytest.mark.parametrize(
    "mechanism", [plugin.name for plugin in evochamber.POLICY.plugins if "evochamber" in plugin.__module__]
)
@pytest.mark.slow
async def test_each_mechanism_can_be_switched_off_alone(evolve, mechanism):
    evo = chamber(evolve, {"a": SimulatedAgent(0.5, lessons={"euros": 0.5})}, dreamer(), mechanism, evolve_every=3)
    for n in range(3):
        await teach(evo, f"Add up invoice {n}", type=None, expected="right")
    assert reasons(evo, "failure") == []
    assert mechanism not in {event.plugin for event in evo.events()}
    assert evo.usage()["learning"].calls > 0


async def test_personas_come_only_from_unscoped_tasks(evolve):
    model = dreamer()
    evo = chamber(evolve, {"a": SimulatedAgent(1.0)}, model, evolve_every=1)
    await teach(evo, "Acme's secret invoice", scope="acme", score=1)
    assert len(evo.profiles()) == 20
    await teach(evo, "A public invoice", score=1)
    asked = [call[-1]["content"] for call in model.calls if "Write a persona" in call[-1]["content"]]
    assert len(evo.profiles()) == 22
    assert ["Acme" in prompt for prompt in asked] == [False, False]


async def test_a_lesson_that_its_holder_goes_on_to_ignore_gets_a_worked_example(evolve):
    def agent(task, briefing):
        heeded = any(one.check for one in briefing.examples) or (briefing.lessons and task.text.endswith(" 0"))
        return "right" if heeded else "wrong"

    agent.hides_checks = True
    model = dreamer(**{"That answer was yours": "It needed euros.", "yes-or-no": {"question": "Is it an invoice?"}})
    evo = chamber(evolve, {"a": agent}, model, *LIFECYCLE, "experience", "leadlearn", profiles=3)
    for number in range(16):
        await teach(evo, f"Add up invoice {number}", expected="right")
    example = next(one for one in evo.insights() if one.check)
    assert (example.task, RULE in example.check, example.status) == ("Add up invoice 0", True, "proven")
