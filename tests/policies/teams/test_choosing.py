"""Choosing in a pool: by the task, with answers that can be compared."""

import pytest

from coevo_plugins import Policy, answer_key, hookimpl
from support import counts, reasons, teach

PROSE = "I have weighed all of the options with some care, and on balance it must be"


@pytest.mark.parametrize(
    ("reply", "key"),
    [
        ('```json\n{"reasoning": "Two and two, which is \\(2+2\\), make four.", "answer": "4"}\n```', "4"),
        (
            f'{PROSE}\n{{"reasoning": "first the one,\nand then the other", "answer": 4}}\nThat is all.',
            "4",
        ),
        ('{"why": "It is half of the whole, as was shown.", "answer": "\\frac{1}{2}"}', "\\frac{1}{2}"),
        ('{"why": "It is half of the whole, as was shown.", "answer": "\\\\frac{1}{2}"}', "\\frac{1}{2}"),
        ('{"why": "Each of them is listed here.", "answer": "[1, 2, 3, 4, 5, 6, 7, 8, 9]"}', "[1,2,3,4,5,6,7,8,9]"),
        (f'{{"answer": "{PROSE} the second."}}', None),
        (f'{PROSE} that the word "answer": "4" means nothing here.', None),
    ],
)
def test_a_json_field_named_answer_is_the_answer(reply, key):
    assert answer_key(reply) == key


@pytest.mark.parametrize(
    "reply",
    [
        '[{"q": 1, "answer": "%s"}, {"q": 2, "answer": "9"}]',
        '{"answer": "yes", "refund": %s}',
        '{"a": [%s], "answer": 1}',
    ],
)
def test_replies_that_differ_beside_that_field_do_not_agree(reply):
    first, second = answer_key(reply % 5), answer_key(reply % 500)
    assert first is None or first != second


class Together:
    def __init__(self, structure):
        self.structure = structure

    @hookimpl
    def coevo_select_team(self, candidates):
        return candidates

    @hookimpl
    def coevo_choose_structure(self):
        return self.structure


def voters(*letters):
    return {f"v{at}": lambda task, briefing, said=f"{PROSE} ({one})": said for at, one in enumerate(letters)}


async def test_extract_lets_prose_be_voted_on_and_scored(evolve):
    evolution = evolve(
        voters("A", "B", "B"), extract=lambda reply: reply[-2], plugins=[Together("voting")], repeatable=True
    )
    episode = await teach(evolution, "Which?", expected="B")

    assert (episode.answer, episode.score) == (f"{PROSE} (B)", 1)
    assert counts(evolution) == {("v0#1", "t"): (0, 1), ("v1#1", "t"): (1, 1), ("v2#1", "t"): (1, 1)}


@pytest.mark.parametrize(("expected", "score"), [(f"{PROSE} (A)", 1), ("So it is (A)", 1), ("So it is (B)", 0)])
async def test_the_right_answer_may_be_a_whole_reply(evolve, expected, score):
    evolution = evolve(voters("A"), extract=lambda reply: reply[-2])

    assert (await teach(evolution, "Which?", expected=expected)).score == score


async def test_a_scorer_gets_the_whole_reply(evolve):
    seen = []
    evolution = evolve(voters("A"), extract=lambda reply: reply[-2], scorer=lambda *given: seen.append(given[1]) or 1)
    await teach(evolution, "Which?", expected="A")

    assert seen == [f"{PROSE} (A)"]


async def test_a_failing_extract_costs_no_answer(evolve):
    evolution = evolve(voters("A"), extract=lambda reply: reply[999])

    assert (await evolution.solve("Which?")).answer == f"{PROSE} (A)"
    assert "extract= failed" in reasons(evolution, "failure")[0]


@pytest.mark.parametrize(("letters", "runs", "winner"), [("AAB", 2, "A"), ("ABB", 3, "B"), ("ABC", 3, "A")])
async def test_a_tiebreak_asks_the_third_only_if_two_differ(evolve, letters, runs, winner):
    options = {"extract": lambda reply: reply[-2], "plugins": [Together("tiebreak")], "repeatable": True}
    episode = await evolve(voters(*letters), **options).solve("Which?")

    assert (len(episode.runs), episode.answer[-2]) == (runs, winner)


@pytest.mark.slow
async def test_each_task_of_one_type_goes_to_the_agent_that_knows_it(evolve):
    def knows(topic):
        return lambda task, briefing: "right" if topic in task.text else "wrong"

    topics = ("refund my kettle order", "reset the account password")
    evolution = evolve({"shop": knows("refund"), "desk": knows("password")})
    episodes = []
    for at in range(60):
        episode = await evolution.solve(f"{topics[at * at // 3 % 2]} {at}", type="t")
        await evolution.feedback(episode, score=episode.answer == "right")
        await evolution.settle()
        episodes.append(episode)

    assert sum(one.answer == "right" for one in episodes[30:]) >= 27


async def test_speaker_steers_a_pool_and_marks_no_member_down(evolve):
    evolution = evolve({name: lambda task, briefing, name=name: name for name in ("shop", "desk")})
    for at in range(8):
        await teach(evolution, f"reset the account password {at}", speaker="desk")

    assert [(await evolution.solve(f"reset the password {at}", type="t")).answer for at in range(5)] == ["desk"] * 5
    assert counts(evolution) == {}


@pytest.mark.slow
async def test_a_member_that_is_no_longer_chosen_is_still_taught(evolve):
    class Once:
        """Gives the weak agent the first task, and the strong one the next dozens."""

        @hookimpl
        def coevo_select_team(self, task, candidates):
            name = "weak" if task.text == "word 0" else "strong"
            return None if int(task.text.split()[1]) > 30 else [one for one in candidates if one.agent == name]

    def weak(task, briefing):
        return task.text.upper() if "capitals" in briefing.system() else task.text

    evolution = evolve(
        {"weak": weak, "strong": lambda task, briefing: "ok " + task.text},
        plugins=[Once()],
        repeatable=True,
        model=lambda messages: '{"add": [{"rule": "Write in capitals."}]}',
        scorer=lambda task, answer, expected: answer is not None and answer != task.text,
        policy=Policy(extends="adaptive", without=["proof"]),
    )
    for at in range(90):
        await teach(evolution, f"word {at}", expected=f"WORD {at}")

    (rule,) = evolution.insights("lesson")
    assert (rule.holders, rule.origin.profile) == (("weak#1",), "strong#1")
    assert rule.origin.number < 30
    assert counts(evolution)["weak#1", "t"][0] >= 2  # it was given another chance, and took it
