import ast
import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from autogen_support import Client, agent
from coevo_plugins import Policy, Repair, ToolCall
from coevo_plugins.engine.plugins.hooks import Hooks
from coevo_plugins.engine.plugins.policy_loading import resolve_policy
from coevo_plugins.engine.plugins.specs import SPECS
from support import Clerk, teach

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


async def run(page, **names):
    for code in snippets(page):
        result = eval(compile(code, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(result):
            await result
    return names


@pytest.mark.slow
async def test_the_readme(tmp_path, monkeypatch):
    from autogen_agentchat.teams import SelectorGroupChat

    monkeypatch.chdir(tmp_path)
    desks = {name: agent(name) for name in ("billing", "returns", "loyalty")}
    names = await run("README.md", SelectorGroupChat=SelectorGroupChat, model_client=Client("billing"), **desks)
    async with names["team"].evolution as evolution:
        await evolution.settle()
        assert [example.answer for example in evolution.insights("example")] == ["loyalty"]
        assert [rule.author for rule in evolution.insights("lesson")] == ["staff"]


async def test_who_may_teach(coevo_engine):
    evo = coevo_engine({"clerk": Clerk()})
    names = await run("docs/trust.md", evo=evo, Policy=Policy)
    await evo.settle()
    assert [(one.text, one.scope) for one in evo.insights()] == [("Replace an item that arrived broken.", None)]
    assert any(getattr(one, "automatic", False) for one in resolve_policy(names["policy"], []).plugins)


@pytest.mark.slow
async def test_the_tutorial(coevo_engine, capsys):
    names = await run("docs/plugins.md", __name__="tutorial")
    names["test_a_lone_agent_is_left_alone"](coevo_engine)
    verdict, comparison = capsys.readouterr().out.split("\n", 1)
    assert re.fullmatch(r"it helps .*: replays of 6 past tasks scored 0 without it and 6 with it", verdict)
    assert comparison.startswith("Simulated: ")
    names["evaluate"] = lambda insights: 0.2 if insights else 0.6
    evo = coevo_engine(names["clerk"], plugins=[names["coevo_propose_insights"], names["Golden"]()])
    for number in range(40):
        await teach(evo, f"task {number}", expected="OK!")
    assert [(one.data["outcome"], one.reason) for one in evo.events("verdict")] == [
        ("reject", "our evaluation: evaluations of 1 past task scored 0.6 without it and 0.2 with it")
    ]
    entry_point, policy = map(tomllib.loads, snippets("docs/plugins.md", "toml"))
    package = tomllib.loads((ROOT / "examples/second_opinion/pyproject.toml").read_text())
    assert entry_point["project"]["entry-points"] == package["project"]["entry-points"]
    assert resolve_policy(Policy(**policy), []).plugins[0].below == 0.7


@pytest.mark.parametrize("code", snippets("docs/beyond-feedback.md"), ids=len)
def test_the_policies_that_the_manual_shows_resolve(code):
    exec(code, names := {"Policy": Policy})
    assert resolve_policy(names["policy"], []).plugins[0].name == names["policy"].extends


def test_spending_less():
    exec(snippets("docs/frugal.md")[0], names := {})
    assert resolve_policy(names["policy"], []).plugins[0].name == "recall"


def test_the_page_on_hooks_lists_each_one():
    table = (ROOT / "docs/hooks.md").read_text().partition("\n## ")[0]
    assert sorted(re.findall(r"`(coevo_\w+)`", table)) == sorted(SPECS)


@pytest.mark.slow
async def test_the_example_of_every_hook_is_called_and_works(coevo_engine, capsys):
    exec((ROOT / "examples/every_hook.py").read_text(), names := {})
    plugins, app = [names[hook] for hook in SPECS], typer.Typer()
    Hooks(plugins).gather("coevo_register_policies")
    list(Hooks(plugins).ask("coevo_register_commands", app=app))
    evo = coevo_engine({"clerk": Clerk(), "table": {}}, plugins=plugins, policy="examples-only", repeatable=True)
    said = {"comment": "Look up the order before replying.", "by": "staff"}
    episodes = [await teach(evo, f"urgent refund {n} a@b.c", type=None, expected="ok", **said) for n in range(10)]
    await teach(evo, "costs $5", expected="no")
    assert {(e.task.type, e.structure, e.task.text[-7:]) for e in episodes} == {("refunds", "twice", "[email]")}
    assert {e.variant for e in episodes} == {"terse", "chatty"}
    own = [one for one in evo.insights("lesson") if one.origin.plugin == "coevo_propose_insights"]
    assert ([one.holders for one in own], len(evo.profiles())) == ([("clerk", "table")], 3)
    assert "insight_rejected it mentions a price" in capsys.readouterr().out
    assert {e.plan.amendment is None for e in episodes} == {True, False}
    await evo.practice(["hi", "hello"], rounds=1, calls=1)
    assert evo.insights("example")[-1].text == "Repeat this: hello"
    assert names["coevo_judge"](episodes[0].model_copy(update={"answer": ""})) == 0
    for scope in ("ann", "bob"):
        await teach(evo, "task", scope=scope, score=0)
    assert [one.text for one in evo.status().pending] == ["Offer a human colleague when unsure."]
    assert (await evo.solve("Good morning")).recalled
    notes, made = [], ToolCall(name="book")
    names["coevo_learn_from_errors"](SimpleNamespace(note=notes.append), [Repair(seat="a", failed=made, worked=made)])
    assert notes == ["a had to call book again"]
    assert [command.name for command in app.registered_commands] == ["hello"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(((?!http)[^)\s]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", folder], cwd=ROOT, check=True)
    return folder


@pytest.mark.slow
def test_the_api_reference_has_every_public_name(site):
    anchors = re.findall(r'<h\d id="(coevo_[\w.]+)"', (site / "api.html").read_text())
    documented = {".".join(anchor.split(".")[start:]) for anchor in anchors for start in range(anchor.count(".") + 1)}
    public = re.findall(r"^(?:returned |hook |(?=coevo_))([\w.]+)", (ROOT / "tests/surface.txt").read_text(), re.M)
    assert "coevo_plugins.Evolution.rollback" in public
    assert sorted(set(public) - documented) == []


@pytest.mark.slow
def test_the_site_has_the_readme_and_the_files_that_pages_link_to(site):
    assert 'src="ui.png"' in (site / "index.html").read_text()
    assert 'href="source/examples/autogen_team.py.html"' in (site / "autogen.html").read_text()
    assert "from coevo_autogen import" in (site / "source/examples/autogen_team.py.html").read_text()


def test_the_architecture_page_names_real_files_and_the_layers_that_are_enforced():
    page = (ROOT / "docs/architecture.md").read_text()
    folders = [ROOT, ROOT / "integrations", ROOT / "coevo_plugins/engine"]
    paths = re.findall(r"`([\w/]+\.py)`", page)
    assert paths
    assert [path for path in paths if not any((folder / path).exists() for folder in folders)] == []
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    for contract in (one for one in contracts if one["type"] == "layers"):
        table = page.split(f"| in `{contract['containers'][0].replace('.', '/')}/` |")[1].split("\n\n")[0]
        rows = [re.findall(r"\w+", row) for row in re.findall(r"^\| (`.*?) \|", table, re.M)]
        assert rows == [re.findall(r"\w+", layer) for layer in contract["layers"]]


@pytest.mark.parametrize(
    ("answer", "expected", "score"),
    re.findall(r"^\| `(.*?)` \| `(.*?)` \| ([01]) \|", (ROOT / "docs/engine.md").read_text(), re.M),
)
async def test_the_default_scorer_scores_as_the_manual_shows(coevo_engine, answer, expected, score):
    evo = coevo_engine({"clerk": lambda task, briefing: answer})
    await evo.feedback(episode := await evo.solve("Where is my refund?"), expected=expected)
    await evo.settle()
    assert evo.episode(episode.id).score == int(score)


@pytest.mark.slow
async def test_the_langchain_page(tmp_path, monkeypatch, server):
    from langchain.agents import create_agent

    from chat_support import chat_openai

    monkeypatch.chdir(tmp_path)
    model = chat_openai(server.url)
    names = await run("docs/langchain.md", model=model, tools=[], my_agent=create_agent(model))
    async with names["learning"].evolution as support, names["graph"].evolution as replies:
        await replies.settle()
        assert [(one.text, one.holders) for one in replies.insights("lesson")] == [("Keep the greeting.", ("editor",))]
        assert len(support.episodes()) == 2


@pytest.mark.slow
async def test_the_agent_framework_page(tmp_path, monkeypatch, server):
    from chat_support import AgentFramework

    monkeypatch.chdir(tmp_path)
    agents = {name: AgentFramework(server.url).build(name=name) for name in ("my_agent", "writer", "editor")}
    names = await run("docs/agent-framework.md", **agents)
    async with names["agent"].evolution as support, names["workflow"].evolution as replies:
        await replies.settle()
        assert [(one.text, one.holders) for one in replies.insights("lesson")] == [("Keep the greeting.", ("editor",))]
        assert [one.feedback.rules for one in support.episodes()] == [("Look up a refund before making one.",)]
