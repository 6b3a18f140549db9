import csv
import logging
import os
import re
import shutil
import subprocess

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from coevo_plugins import AddProfile, MergeProfiles, OpenAIModel, Policy, hookimpl, write_insights, write_report
from coevo_plugins.testing import ScriptedModel, SimulatedAgent
from support import Advice, Asker, Changes, Clerk, teach

HOSTILE = "=1+1 </td><script>document.title='owned'</script><img src=x onerror=alert(1)> {{7*7}} | [b]\x1b[2J"


async def test_status_says_why_nothing_was_learned(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    assert evo.status().idle == ["No task has been served."]
    await evo.solve("first", type="t", conversation="c")
    assert "No task has had feedback" in evo.status().idle[0]
    await evo.feedback(await evo.solve("second " * 500, type="t", conversation="c"), expected="x")
    assert "1 jobs wait" in evo.status().idle[0]
    await evo.settle()
    assert "characters was skipped" in evo.status().idle[0]
    await teach(evo, "third", expected="x")
    health = evo.status()
    assert (health.tasks, health.rated, health.idle, health.insights) == (3, 2, [], {"example active": 1})


@pytest.mark.slow
async def test_status_warns_of_a_fall_and_of_a_collapse_and_counts_the_ratings_needed(coevo_engine):
    @hookimpl
    def coevo_select_team(candidates):
        return candidates[:1]

    evo = coevo_engine({name: Clerk() for name in "abc"}, policy="none", plugins=[coevo_select_team])
    for number in range(100):
        await teach(evo, "task", score=number < 75)
        if number == 74:
            assert evo.status().warnings == []
    assert [warning.split()[:4] for warning in evo.status().warnings] == [
        ["The", "score", "has", "fallen"],
        ["Diversity", "has", "collapsed:", "a#1"],
    ]
    early = coevo_engine({"a": Clerk()}, repeatable=True)
    for _ in range(10):
        await teach(early, "task", expected="x")
    gain = early.gain()
    assert (gain.controls, gain.needs, "about 40 more ratings" in str(gain)) == (2, 40, True)


async def test_explain_gives_exactly_the_briefing_that_was_given_even_after_it_changes(coevo_engine):
    clerks = {"a": Clerk(), "b": Clerk()}
    evo = coevo_engine(clerks, plugins=[Advice("Made up on the spot.")])
    await teach(evo, "badge", expected="personnel")
    episode = await evo.solve("my badge", type="t")
    evo.edit_insight(evo.insights()[0].id, answer="facilities")
    found = evo.explain(episode.id)
    assert found.prompts[0].briefing.messages(episode.task) == clerks[episode.team[0].agent].briefing.messages(
        episode.task
    )
    assert f"{episode.team[0].profile}: chosen by the plugin 'selector'." in found.why
    assert sum("then had 0 of 1 right" in reason for reason in found.why) == 1


@pytest.mark.slow
async def test_spans_and_logs_carry_no_text_and_no_key(coevo_engine, server, tmp_path, monkeypatch, caplog, capsys):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    monkeypatch.setattr("coevo_plugins.engine.learning.running.BACK_OFF", ())
    server.reply = lambda messages: 401  # which echoes the key
    model = OpenAIModel("m", base_url=server.url, api_key="sk-hush-hush")
    evo = coevo_engine({"a": Clerk()}, store=tmp_path / "s.db", model=model, may_fail=True, plugins=[Asker()])
    with caplog.at_level(logging.DEBUG, "coevo_plugins"):
        episode = await teach(evo, "private words", comment="Wrong.")
    write_report(evo, tmp_path / "report.html")
    serve, *learn = spans.get_finished_spans()
    assert (serve.name, serve.attributes["coevo.episode"], {span.name for span in learn}) == (
        "coevo.serve",
        episode.id,
        {"coevo.learn"},
    )
    assert "private words" not in "".join(span.to_json() for span in (serve, *learn))
    assert ("401" in caplog.text, "sk-hush" in caplog.text, capsys.readouterr()) == (True, False, ("", ""))
    assert not any(b"sk-hush" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.fixture
async def busy(coevo_engine, tmp_path):
    """A store with something for every part of the report, and hostile text wherever text can go."""
    changes = Changes(
        AddProfile(agent="a", parent="a#1", persona=HOSTILE, reason="r"),
        AddProfile(agent="a", reason="r"),
        MergeProfiles(keep="a#1", drop="a#3", reason="r"),
    )
    agents = {"a": SimulatedAgent(0.2, examples=0.6), "b": SimulatedAgent(0.5)}
    evo = coevo_engine(agents, store=tmp_path / "s.db", plugins=[changes], repeatable=True)
    for number in range(24):
        await teach(evo, f"{('refund my kettle', 'reset the login')[number % 2]} {number}", type=None, expected="right")
    await teach(evo, HOSTILE, type=HOSTILE, expected=HOSTILE)
    evo.add_insight(HOSTILE)
    models = {
        "judge": ScriptedModel(default={"score": 0.3}),
        "meta": ScriptedModel(default={"add": [{"name": "<script>", "role": HOSTILE}]}),
    }
    policy = Policy(extends="tacomas", settings={"tacomas": {"rounds": 3}})
    await coevo_engine(agents, store=tmp_path / "s.db", policy=policy, model=models, repeatable=True).solve(
        HOSTILE, type="t"
    )
    return evo


@pytest.mark.slow
async def test_the_report_in_a_browser(busy, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("No Chromium on the PATH.")
    write_report(busy, page := tmp_path / "report.html")
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    quiet += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    quiet += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run(
        [browser, "--headless", *quiet, "--dump-dom", page.as_uri()], capture_output=True, text=True, check=True
    ).stdout
    tags = re.findall(r"<(\w+)([^>]*)>", dom)
    assert not {name for name, _ in tags} & {"script", "img", "link", "iframe", "a"}
    assert "<title>What s.db has learned</title>" in dom
    assert all(
        f'id="{part}"' in dom for part in ("curve", "skills", "teaching", "lineage", "lessons", "examples", "cost")
    )
    assert all(text in dom for text in ("{{7*7}}", "merged into a#1", "Round 3", "add &lt;script&gt;"))
    assert re.search(r"<th>(refund, kettle|reset, login)[^<]*\(type-\d\)</th>", dom)


def test_an_empty_store_has_a_report(coevo_engine, tmp_path):
    write_report(coevo_engine(), tmp_path / "report.html")
    assert "No task has been served." in (tmp_path / "report.html").read_text()


@pytest.mark.slow
async def test_insights_as_csv_and_markdown_stay_text(busy, tmp_path):
    for name in ("i.csv", "i.md"):
        write_insights(busy, tmp_path / name)
    with (tmp_path / "i.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["text"], len(rows)) == (f"'{HOSTILE}", len(busy.insights()))
    lines = (tmp_path / "i.md").read_text().splitlines()
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {11}
    assert not re.search(r"(?<!\\)[<\[]|\x1b", "".join(lines))
