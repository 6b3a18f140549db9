import asyncio
import json

import dspy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autogen_support import agent, client
from coevo_autogen import coevolve as wrap_autogen
from coevo_dspy import coevolve as wrap_dspy
from coevo_plugins import Budget, Policy, Profile, Reply, SetupError, Usage
from coevo_plugins.policies.papers.tacomas import edits
from coevo_plugins.policies.papers.tacomas.graph import ROLES, Graph
from coevo_plugins.policies.papers.tacomas.settings import Settings
from coevo_plugins.policies.papers.tacomas.structure import TacoMAS
from coevo_plugins.testing import ScriptedModel, bag_of_words
from dspy_support import TwoStep, parrot, scripted
from support import Changes, lesson, teach

START = Graph.of_roles([Profile(id="a#1", agent="a")])
BOUNDS = Settings(max_nodes=7)
POOR = {"score": 0.2, "memory": "a note", "instructions": "Try harder."}
AUDITOR = {"add": [{"name": "auditor", "role": "Audit it."}], "connect": [["auditor", "verifier"]]}


def tacomas(**settings):
    return Policy(extends="tacomas-paper", settings={"tacomas": {"max_calls": 60, **settings}})


class Nodes:
    """Says its node's name and how often it has spoken, and keeps each briefing."""

    def __init__(self):
        self.seen = {}

    async def __call__(self, task, briefing):
        name = next((name for name, role in ROLES.items() if role in briefing.system()), "other")
        self.seen.setdefault(name, []).append(briefing.system())
        return f"<{name} {len(self.seen[name])}>"


@pytest.fixture
def engine(coevo_engine):
    def make(agents, judge=POOR, meta="", policy=None, may_fail=False, **settings):
        models = {"judge": ScriptedModel(default=judge), "meta": ScriptedModel(default=meta)}
        evo = coevo_engine(
            agents, policy=policy or tacomas(**settings), model=models, repeatable=True, may_fail=may_fail
        )
        evo.models = models
        return evo

    return make


names = st.sampled_from([*ROLES, "x", "y", "z", "", "n" * 50])
pairs = st.lists(st.tuples(names, names), max_size=12)
births = st.builds(
    edits.Birth,
    name=names,
    role=st.sampled_from(["", "r"]),
    parents=st.lists(names, max_size=3),
    replaces=st.none() | names,
)
any_edit = st.builds(
    edits.Edit, add=st.lists(births, max_size=4), remove=st.lists(names, max_size=4), connect=pairs, disconnect=pairs
)


@pytest.mark.slow
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(any_edit, max_size=5))
def test_any_edit_leaves_a_valid_graph_within_the_bounds(proposed):
    graph = START
    for edit in proposed:
        graph, done, dropped = edits.apply(graph, edit, BOUNDS)
        verbs = [change.split()[0] for change in done]
        assert sorted(graph.order()) == sorted(graph.nodes)
        assert graph.order()[-1] == "reflector"
        assert 2 <= len(graph.nodes) <= 7
        assert len(set(graph.edges)) == len(graph.edges)
        assert all(a != b and {a, b} <= graph.nodes.keys() for a, b in graph.edges)
        assert verbs.count("add") + verbs.count("remove") <= 2
        assert verbs.count("connect") + verbs.count("disconnect") <= 8
        asked = sum(map(len, (edit.add, edit.remove, edit.connect, edit.disconnect)))
        assert len(done) - verbs.count("reconnect") + len(dropped) == asked


def test_children_and_replacements():
    add = [
        {"name": "both", "parents": ["planner", "searcher"]},
        {"name": "new", "role": "Recount.", "replaces": "calculator"},
    ]
    graph, done, dropped = edits.apply(START, edits.Edit(add=add, remove=["planner"]), BOUNDS)
    assert graph.nodes["both"].role == f"{ROLES['planner']} {ROLES['searcher']}"
    assert (graph.sources("new"), graph.sources("verifier")) == (["planner"], ["searcher", "new"])
    assert (done[-1], dropped) == ("reconnect both -> reflector", ["remove planner: too many node changes"])


async def test_a_node_sees_only_what_its_edges_allow_and_a_cycle_reads_the_last_round(engine):
    def judge(messages):
        return {"score": 0.1, "memory": messages[-1]["content"].partition("It was told")[2][:150]}  # repeats all it saw

    nodes = Nodes()
    await engine({"a": nodes}, judge, {"connect": [["calculator", "planner"]]}, rounds=3).solve("sum", type="t")
    assert [name for name in ROLES if f"<{name}" in " ".join(nodes.seen["searcher"])] == ["planner", "searcher"]
    assert [name for name in ROLES if f"<{name}" in " ".join(nodes.seen["reflector"])] == ["verifier", "reflector"]
    assert "<calculator" not in " ".join(nodes.seen["planner"][:2])
    third = nodes.seen["planner"][2] + nodes.seen["calculator"][2]
    assert ('calculator: "<calculator 2>"' in third) != ('planner: "<planner 2>"' in third)


async def test_independent_nodes_run_at_the_same_time(engine):
    meeting = asyncio.Barrier(2)

    async def node(task, briefing):
        if any(ROLES[name] in briefing.system() for name in ("searcher", "calculator")):
            await asyncio.wait_for(meeting.wait(), 20)
        return "ok"

    assert len((await engine({"a": node}, rounds=1).solve("sum")).runs) == 5


async def test_rounds_are_on_record_and_memory_ends_with_the_task(engine):
    nodes = Nodes()
    evo = engine({"a": nodes}, meta=AUDITOR | {"remove": ["reflector"]}, rounds=3)
    rounds = evo.episode((await evo.solve("sum", type="t")).id).data["tacomas"]
    assert [len(one["graph"]["nodes"]) for one in rounds] == [5, 5, 6]
    assert rounds[0]["scores"] == dict.fromkeys(ROLES, 0.2)
    assert rounds[1]["edit"] == {
        "done": ["add auditor", "connect auditor -> verifier"],
        "dropped": ["remove reflector: the sink can't be removed"],
    }
    await evo.solve("sum", type="t")
    assert ["a note" in seen and "Try harder" in seen for seen in nodes.seen["planner"][:4]] == [
        False,
        True,
        True,
        False,
    ]
    assert all("organised" in call[-1]["content"] for call in evo.models["meta"].calls)
    assert not any("organised" in call[-1]["content"] for call in evo.models["judge"].calls)


@pytest.mark.parametrize(
    "reply", ["Try harder.", '{"add": [{"name": "x", "ro', '{"connect": 3}', "", ConnectionError("down")]
)
async def test_an_unreadable_edit_is_recorded_and_changes_nothing(engine, reply):
    _, second, third = (await engine({"a": Nodes()}, meta=reply, rounds=3).solve("sum")).data["tacomas"]
    assert second["edit"]["dropped"] == ["the controller gave no edit that could be read"]
    assert third["graph"]["edges"] == second["graph"]["edges"]


@pytest.mark.parametrize(
    ("qualities", "meta", "stop", "answer"),
    [
        ([0.2, 0.95], "", "the answer is good enough", 2),
        ([0.7, 0.3], {"stop": True}, "the controller chose to stop", 1),
        ([0.2, 0.6, 0.1, 0.3], "", "the last round", 2),
        ([0.2, None], "", "the judge gave no score that could be read, so nothing speaks against the best answer", 1),
    ],
)
async def test_the_stopping_rules_return_the_best_round(engine, qualities, meta, stop, answer):
    left = iter(qualities)

    def judge(messages):
        return {"score": next(left)} if "complete answer" in messages[-1]["content"] else POOR

    episode = await engine({"a": Nodes()}, judge, meta, rounds=4).solve("sum")
    assert [one["quality"] for one in episode.data["tacomas"]] == qualities
    assert (episode.data["tacomas"][-1]["stop"], episode.answer) == (stop, f"<reflector {answer}>")


@pytest.mark.slow
async def test_the_cap_on_calls_always_holds(engine):
    count = iter(range(10_000))
    for cap in range(1, 45):
        evo = engine(
            {"a": Nodes()},
            meta=lambda _: {"add": [{"name": f"n{next(count)}", "role": "r"} for _ in "12"]},
            max_calls=cap,
        )
        episode = await evo.solve("sum", type="t")
        assert max(1, cap - 9) <= episode.usage.calls <= cap
        assert episode.runs[episode.chosen].step == "reflector"


@pytest.mark.parametrize("cap", [3, 8, 14, 16, 30, 40])
async def test_an_agent_that_makes_several_calls_is_charged_for_each(engine, cap):
    evo = engine({"a": lambda task, briefing: Reply(text="ok", usage=Usage(calls=3))}, max_calls=cap)
    assert (await evo.solve("sum", type="t")).usage.calls <= cap


async def test_no_judge_sees_the_right_answer(engine):
    evo = engine({"a": Nodes()}, rounds=2, remember=True)
    for _ in range(2):
        await teach(evo, "sum", expected="SECRET")
    assert evo.models["judge"].calls
    assert "SECRET" not in json.dumps([model.calls for model in evo.models.values()])


async def test_a_failing_node_is_passed_over_and_a_failing_sink_raises(engine):
    def failing(role):
        def node(task, briefing):
            if ROLES[role] in briefing.system():
                raise ConnectionError(role)
            return "ok"

        return engine({"a": node}, rounds=1)

    assert (await failing("searcher").solve("sum")).answer == "ok"
    with pytest.raises(ConnectionError, match="reflector"):
        await failing("reflector").solve("sum")


@pytest.mark.slow
@pytest.mark.parametrize(("remember", "score", "nodes"), [(True, 1, 6), (True, 0, 5), (False, 1, 5)])
async def test_it_can_start_from_the_graph_that_last_worked_for_the_type(engine, remember, score, nodes):
    def judge(messages):
        return POOR | {"score": 0.5} if "<reflector 3>" in messages[-1]["content"] else POOR

    evo = engine({"a": Nodes()}, judge, AUDITOR, rounds=3, remember=remember)
    await teach(evo, "sum", score=score)
    same, other = [(await evo.solve("sum", type=type)).data["tacomas"][0]["graph"]["nodes"] for type in "tu"]
    assert (len(same), len(other)) == (nodes, 5)
    assert not any(node["memory"] or node["instructions"] for node in same.values())


@pytest.mark.slow
async def test_another_policy_calls_it_for_a_hard_type_and_staffs_it_from_the_pool(engine):
    nodes, rule = Nodes(), "Carry the one."
    plugins = (TacoMAS(rounds=1, after=4, as_published=True), Changes(lesson(rule, "a")))
    evo = engine({"a": nodes}, policy=Policy(extends="adaptive", plugins=plugins, budget=Budget(extra_calls=None)))
    episodes = [
        await teach(evo, f"sum {n}", type=type, score=type == "easy") for n in range(6) for type in ("easy", "hard")
    ]
    assert [e.number for e in episodes if e.structure == "tacomas"] == [10, 12]
    assert rule in nodes.seen["planner"][0]
    await teach(evo, "sum", type="hard", score=1)
    assert evo.insights("example")[-1].answer == "<reflector 3>"


async def test_the_users_own_agents_are_the_nodes_with_their_descriptions(engine):
    def sums(task, briefing):
        """Adds things up."""
        return "7"

    program = dspy.Predict(dspy.Signature("question -> answer", "Looks things up."))
    program.set_lm(scripted({"answer": "a fact"}))
    writer = agent("writer", "done", description="Writes the reply.")
    episode = await engine({"sums": sums, "finder": program, "writer": writer}, rounds=1).solve("sum")
    roles = {name: node["role"] for name, node in episode.data["tacomas"][0]["graph"]["nodes"].items()}
    assert (roles["sums"], roles["finder"], roles["writer"][:17]) == (
        "Adds things up.",
        "Looks things up.",
        "Writes the reply.",
    )
    assert (episode.answer, "a fact" in client(writer).last[0], '"7"' in client(writer).last[0]) == ("done", True, True)


@pytest.mark.slow
async def test_wrappers_give_the_sinks_answer():
    options = {"store": ":memory:", "policy": tacomas(rounds=1), "model": ScriptedModel(), "embedder": bag_of_words}
    lone = wrap_autogen(
        agent("a", lambda messages: "final" if "team's answer" in messages[0].content else "part"), **options
    )
    assert [message.content for message in (await lone.run(task="sum")).messages] == ["sum", "final"]
    program = wrap_dspy(TwoStep(), repeatable=True, **options)
    with dspy.context(lm=scripted(parrot)):
        assert program(question="sum").answer == "no idea"
    for wrapper in (lone, program):
        assert (len(wrapper.evolution.episodes()[0].runs), wrapper.evolution.events("failure")) == (5, [])
        await wrapper.evolution.aclose()


@pytest.mark.slow
async def test_a_wide_graph_of_dear_agents_keeps_to_the_cap_once_their_price_is_known(engine):
    def dear(number):
        def node(task, briefing):
            return Reply(text="ok", usage=Usage(calls=6))

        node.__doc__ = f"Role {number}."
        return node

    evo = engine({f"a{number}": dear(number) for number in range(12)})
    await evo.solve("sum", type="t")
    assert (await evo.solve("sum", type="t")).usage.calls <= 60


def test_the_checker_setting_names_its_replacement(engine):
    with pytest.raises(SetupError, match="now the option verifier="):
        engine({"a": Nodes()}, checker=lambda task, answer: True)


@pytest.mark.slow
async def test_it_says_once_when_the_budget_keeps_it_from_a_hard_type(coevo_engine):
    evo = coevo_engine({"a": Nodes()}, plugins=["tacomas"], repeatable=True)
    for number in range(14):
        await teach(evo, f"sum {number}", score=0)
    assert sum("TacoMAS skipped a hard task" in event.reason for event in evo.events("note")) == 1
