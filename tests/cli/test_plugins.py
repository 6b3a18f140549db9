import json

import pytest


@pytest.fixture
def broken_package(tmp_path, monkeypatch):
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info" / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (tmp_path / "broken-1.dist-info" / "entry_points.txt").write_text("[coevo_plugins]\nbroken = no_such_module\n")
    monkeypatch.syspath_prepend(tmp_path)


def test_it_lists_policies_hooks_in_call_order_and_settings(coevo, tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "adaptive"\nwithout = ["focus"]\n[settings.retrieval]\nexamples = 7')
    facts = json.loads(coevo("plugins", "--policy", tmp_path / "mine.toml", "--plugin", "tacomas", "--json")[1])
    assert facts["policies"][:4] == ["adaptive", "evochamber", "tacomas", "none"]
    assert facts["hooks"]["coevo_rank_insights"][0] == "retrieval"
    assert facts["hooks"]["coevo_choose_structure"] == ["tacomas", "retry", "escalation"]
    assert facts["settings"]["retrieval"]["examples"] == 7
    assert ("Thompson" in facts["about"]["selector"], all(facts["about"].values())) == (True, True)


@pytest.mark.slow
def test_the_example_package_is_used_by_name_beside_a_broken_one(coevo, broken_package, stream, server):
    status, out, err = coevo("plugins", "--policy", "second-opinion")
    assert (status, "below=0.8, patience=10" in out, "'broken' can't be imported" in err) == (0, True, True)
    options = ["--store", ":memory:", "--model", "m", "--model", "n", "--base-url", server.url, "--json"]
    assert json.loads(coevo("run", stream, "--policy", "second-opinion", *options)[1])["policy"] == "second-opinion"
