"""One verdict explains a change, wherever a person looks."""

import html
import json

import pytest

from coevo_plugins import Budget, Candidate, Insight, Policy, SetPersona, SetState, UpdateInsight, hookimpl
from coevo_plugins.report import names
from support import teach

POLICY = Policy(extends="adaptive", without=("examples", "proof", "codream", "tuning"), budget=Budget(extra_calls=None))
GOOD, IDLE = "Count in euros.", "Wear a <b>green</b> hat."


def agent(task, briefing):
    return "right" if "easy" in task.text or "euros" in briefing.system() else "wrong"


class Proposes:
    name, next = "ideas", ()

    @hookimpl
    def coevo_propose_insights(self):
        changes, self.next = self.next, ()
        return [Candidate(changes=changes, reason="an idea")] if changes else []


async def work(evo, count):
    return [await teach(evo, f"{'easy' if n % 2 else 'hard'} {n}", expected="right") for n in range(count)]


@pytest.fixture
def proposing(coevo_engine, tmp_path, monkeypatch):
    monkeypatch.setenv("COEVO_STORE", str(tmp_path / "s.db"))
    monkeypatch.setenv("COLUMNS", "400")

    async def make(changes, past=0):
        options = {"store": tmp_path / "s.db", "repeatable": bool(past), "seed": 0}
        evo = coevo_engine({"a": agent}, policy=POLICY, plugins=[plugin := Proposes()], **options)
        await work(evo, past)
        plugin.next = changes(evo) if callable(changes) else changes
        await work(evo, 1)
        return evo, *evo.trials()

    return make


@pytest.fixture
def report(coevo, tmp_path):
    def read():
        assert coevo("report", "-o", tmp_path / "r.html")[0] == 0
        return (tmp_path / "r.html").read_text()

    return read


@pytest.mark.parametrize(("text", "outcome"), [(GOOD, "accepted"), (IDLE, "rejected")])
@pytest.mark.slow
async def test_every_view_gives_the_same_verdict(proposing, coevo, report, text, outcome):
    evo, trial = await proposing([Insight(text=text)], past=12)
    screened = trial.pairs[0]
    commands = [("explain", one) for one in (trial.id, trial.number, screened.episode, *trial.insights)]
    views = [coevo(*one)[1] for one in (*commands, ("log", "--kind", "verdict"), ("rules",), ("insights",))]
    for view in (*views, html.unescape(report())):
        assert [part for part in (trial.id, outcome, text, trial.verdict.reason) if part not in view] == []
    assert f"scored {screened.before:g} without it and {screened.after:g} with it." in views[2]
    assert json.loads(coevo("explain", trial.id, "--json")[1])["verdict"]["reason"] == evo.events("verdict")[0].reason
    assert ("replays of" in trial.verdict.reason, "<b>green" in report()) == (True, False)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ([SetPersona(profile="a#1", persona=GOOD, reason="x")], f'give a#1 the persona "{GOOD}"'),
        ([SetState(key="size", value=3, reason="x")], "set size to 3"),
    ],
)
@pytest.mark.slow
async def test_a_change_with_no_insight_is_shown_with_its_live_scores(proposing, coevo, report, changes, said):
    evo, trial = await proposing(changes)
    episodes = await work(evo, 6)
    for view in (coevo("explain", trial.id)[1], coevo("insights")[1], html.unescape(report())):
        assert [part for part in (said, "undecided", "live tasks scored") if part not in view] == []
    told = ["was shown at random" in coevo("explain", one.id)[1] for one in episodes]
    assert (told, set(told)) == ([trial.id in one.attempts[0].insights for one in episodes], {True, False})
    assert [prompt.withheld for one in episodes for prompt in evo.explain(one).prompts] == [[]] * 6


@pytest.mark.slow
async def test_a_worked_example_and_a_moved_rule_are_explained_by_their_candidate(proposing, coevo):
    def changes(evo):
        evo.feedback_sync(evo.solve_sync("hard", type="t"), rule="Be brief.")
        worked = Insight(kind="example", text="hard", output="right", check="Brief? Yes.", holders=("a",))
        return [worked, UpdateInsight(insight=evo.insights("lesson")[0].id, position=2, reason="x")]

    _, trial = await proposing(changes)
    example, rule = (coevo("explain", id)[1] for id in trial.insights)
    assert (example.startswith("Example "), "Brief? Yes." in example, rule.startswith("Lesson ")) == (True,) * 3
    for view in (example, rule):
        assert all(part in view for part in (f"Candidate {trial.id}", "add the worked example", "to position 2"))


@pytest.mark.slow
async def test_a_candidates_record_is_no_insight(proposing, coevo):
    evo, trial = await proposing([Insight(text=GOOD)])
    assert (json.loads(coevo("insights", "--kind", "note", "--json")[1]), evo.insights("note")) == ([], [])
    assert "There is no insight" in coevo("insights", "pin", trial.id)[2]
    coevo("insights", "retire", *trial.insights)
    assert f"Candidate {trial.id}, rejected" in coevo("explain", trial.id)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "unrated", "headline"), [(0, 0, "Not measured"), (4, 0, "Too early"), (12, 30, "Unclear")]
)
async def test_the_reports_headline_says_why_it_has_no_gain(coevo_engine, coevo, tmp_path, tasks, unrated, headline):
    policy = POLICY.model_copy(update={"without": ("codream",), "settings": {"proof": {"share": 1}}})
    learner = {"a": lambda task, briefing: "right" if briefing.examples else "wrong"}
    evo = coevo_engine(learner, policy=policy, store=tmp_path / "g.db", repeatable=True)
    await work(evo, tasks)
    for _ in range(unrated):
        await evo.solve("hard", type="t")
    coevo("report", "-o", tmp_path / "r.html", "--store", evo.store)
    assert f'<div id="gain"><b>{headline}</b>' in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("frame", "topics"),
    [
        ("Hello, could you please help with the {}? Thanks, {}", ["invoice", "parcel", "password"]),
        ("Guten Tag, bitte helfen Sie mir mit: {}. Danke, {}", ["rechnung", "paket", "passwort"]),
        ("你好 请帮我看看 {} 谢谢 {}", ["发票", "包裹", "密码"]),
        ("नमस्ते, कृपया {} देखिए। {}", ["बिल", "पार्सल", "पासवर्ड"]),
    ],
)
def test_a_type_is_named_by_what_sets_it_apart_in_any_language(frame, topics):
    samples = {f"type-{at}": [frame.format(one, n) for n in range(5)] for at, one in enumerate(topics)}
    assert list(names.readable(samples).values()) == [f"{one} (type-{at})" for at, one in enumerate(topics)]
    assert names.readable({"type-0": samples["type-0"]}) == {"type-0": "type-0"}
