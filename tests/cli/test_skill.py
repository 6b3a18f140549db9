"""`coevo rules --skill`."""

import pytest
import yaml

from support import Clerk, teach

RULE = "Keep order_id as it is.\n```\n---\n<b>Never</b> guess."


@pytest.fixture
async def evo(evolve, tmp_path):
    evo = evolve({"clerk": Clerk()}, store=tmp_path / "s.db")
    evo.add_insight(RULE)
    await teach(evo, "Mail ann@example.com a refund", expected="refund", comment="Say sorry.", by="staff")
    return evo


async def test_a_skill_has_the_rules_word_for_word_with_comments_and_masked_examples(evo, coevo, tmp_path):
    assert coevo("rules", "--store", evo.store, "--skill", tmp_path / "skills" / "front-desk")[0] == 0
    _, head, body = (tmp_path / "skills/front-desk/SKILL.md").read_text().split("---\n", 2)
    assert (yaml.safe_load(head)["name"], "clerk" in yaml.safe_load(head)["description"]) == ("front-desk", True)
    assert f"````text\n1. {RULE}\n````" in body
    assert ("Say sorry." in body, "Answer: refund" in body, "ann@" in body) == (True, True, False)


async def test_it_holds_a_scopes_text_only_if_that_is_named(evo, coevo, tmp_path):
    for scope in ("acme", "bolt"):
        await teach(evo, f"An order of {scope}", scope=scope, expected=f"{scope} depot", rule=f"Thank {scope}.")

    def written(*flags):
        coevo("rules", "--store", evo.store, "--skill", tmp_path / "desk", *flags)
        text = (tmp_path / "desk/SKILL.md").read_text()
        return [one for one in ("order_id", "a refund", "Thank acme", "acme depot", "bolt") if one in text]

    assert written() == ["order_id"]  # with scopes in use, a task that had none may be anyone's
    assert written("--scope", "acme") == ["order_id", "Thank acme", "acme depot"]


async def test_several_agents_get_a_folder_each(evo, coevo, tmp_path):
    evo.bind({"Night Desk": Clerk()}).profiles()
    coevo("rules", "--store", evo.store, "--skill", tmp_path / "My Skills")
    assert sorted(one.parent.name for one in tmp_path.glob("My Skills/*/SKILL.md")) == ["clerk", "night-desk"]


@pytest.mark.parametrize(("folder", "error"), [("Front_Desk", "such as front-desk"), ("own", "someone's own skill")])
async def test_a_bad_folder_changes_nothing(evo, coevo, tmp_path, folder, error):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/SKILL.md").write_text("mine")
    status, _, err = coevo("rules", "--store", evo.store, "--skill", tmp_path / folder)
    assert (status, error in err, [one.read_text() for one in tmp_path.rglob("SKILL.md")]) == (1, True, ["mine"])


async def test_only_the_same_agents_unedited_skill_is_overwritten(evo, coevo, tmp_path):
    def status(*more):
        return coevo("rules", *more, "--store", evo.store, "--skill", tmp_path / "desk")[0]

    evo.bind({"other": Clerk()}).profiles()
    assert [status("clerk"), status("clerk"), status("other"), status("clerk", "--scope", "typo")] == [0, 0, 1, 1]
    with (tmp_path / "desk/SKILL.md").open("a") as file:
        file.write("My own line.")
    assert (status("clerk"), (tmp_path / "desk/SKILL.md").read_text().endswith("My own line.")) == (1, True)
