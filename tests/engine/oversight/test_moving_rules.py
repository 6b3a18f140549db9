"""A file of rules moves between stores, and is never half read after a Windows tool has had it."""

import random

import pytest

from coevo_plugins import SetupError
from support import Clerk, teach

RULES = ["Heating goes to facilities.", "Badges go to security."]


@pytest.fixture
async def saved(evolve, tmp_path):
    staging = evolve({"a": Clerk(), "b": Clerk()})
    for rule in RULES:
        staging.add_insight(rule)
    await teach(staging, "Acme's order", scope="acme", rule="Acme pays monthly.")
    staging.save_rules(path := tmp_path / "rules.md")
    return path, books(staging)


def books(evolution):
    return {(one.agent, one.scope): [rule.text for rule in one.rules] for one in evolution.rulebooks()}


async def live(evolve):
    await (evolution := evolve({"a": Clerk(), "b": Clerk()})).solve("Hello")
    return evolution


async def test_each_rule_arrives_once_in_its_order_and_scope(evolve, saved):
    (path, before), production = saved, await live(evolve)
    assert [production.load_rules(path).data["added"] for _ in range(2)] == [3, 0]
    assert (books(production), len(production.insights("lesson"))) == (before, 3)


async def test_the_target_keeps_its_own_rules(evolve, saved):
    (production := await live(evolve)).add_insight("Be brief.")
    production.load_rules(saved[0])
    assert sorted(books(production)["a", None]) == sorted([*RULES, "Be brief."])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_that_notepad_saved_reads_the_same(evolve, saved, encoding):
    (path, before), production = saved, await live(evolve)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    production.load_rules(path)
    assert books(production) == before


@pytest.mark.parametrize("line", ["9. Post goes to the mail room.", "9. 郵便は総務へ。"])
async def test_a_line_that_was_appended_in_another_encoding_is_named(evolve, saved, line):
    (path, _), production = saved, await live(evolve)
    path.write_bytes(path.read_bytes() + f"{line}\r\n".encode("utf-16-le"))
    with pytest.raises(SetupError, match=r"line \d+: .*(another encoding|not utf-8)"):
        production.load_rules(path)
    assert books(production) == {}


async def test_an_old_file_doesnt_bring_back_a_rule_that_was_forgotten(evolve, tmp_path):
    await teach(evolution := evolve({"a": Clerk()}), "Acme's order", scope="acme", rule="Acme pays monthly.")
    evolution.save_rules(path := tmp_path / "rules.md")
    evolution.forget(scope="acme")
    with pytest.raises(SetupError, match="no longer in use"):
        evolution.load_rules(path)
    assert evolution.insights(retired=True) == []


@pytest.mark.parametrize("seed", range(6))
async def test_any_mix_of_ranks_scopes_and_agents_keeps_its_order(evolve, tmp_path, seed):
    staging, draw = evolve({"a": Clerk(), "b": Clerk()}), random.Random(seed)
    for word in ["Heating", "Badges", "Post", "Lifts", "Chairs", "Parking"]:
        scope, rule = draw.choice([None, "acme", "beta"]), f"{word} {word.lower()}-desk."
        if draw.random() < 0.5:
            staging.add_insight(rule, scope=scope, agents=draw.choice([["a"], ["b"], ["a", "b"]]))
        else:
            await teach(staging, word, scope=scope, rule=rule)
    staging.save_rules(path := tmp_path / "rules.md")
    (production := await live(evolve)).load_rules(path)
    assert books(production) == books(staging)
