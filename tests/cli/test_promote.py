"""`coevo promote`, and `Evolution.promote`."""

import pytest

from coevo_plugins import AddProfile, SetupError
from support import Changes, Clerk, lesson, teach


@pytest.fixture
def stores(evolve, tmp_path):
    return [evolve({"clerk": Clerk()}, store=tmp_path / name) for name in ("staging.db", "live.db")]


def rules(evo):
    return [one.text for book in evo.rulebooks() if book.scope is None for one in book.rules]


async def test_a_preview_then_a_promotion_then_one_rollback(stores, coevo):
    staging, live = stores
    await teach(staging, "Where is my refund?", expected="refund", rule="Look it up.")
    await teach(live, "Reset my password", expected="login", rule="Be brief.")
    before, theirs = (live.insights(), live.events()), staging.events()

    status, out, _ = coevo("promote", staging.store, live.store)
    assert (status, "+ rule: Look it up." in out, "nothing was changed" in out) == (0, True, True)
    assert (live.insights(), live.events()) == before

    out = coevo("promote", staging.store, live.store, "--yes")[1]
    assert [(await live.solve(text, type="t")).answer for text in ("my refund?", "a password")] == ["refund", "login"]
    assert (sorted(rules(live)), len(live.episodes()), staging.events()) == (["Be brief.", "Look it up."], 3, theirs)
    assert "nothing to promote" in coevo("promote", staging.store, live.store, "--yes")[1]

    assert coevo(*out.partition("just before it: coevo ")[2].split())[0] == 0
    assert [one.id for one in live.insights()] == [one.id for one in before[0]]
    assert len(live.promote(staging).added) == 2


@pytest.mark.usefixtures("both_databases")
async def test_scoped_text_stays_in_its_scope_and_can_be_forgotten(evolve):
    staging, live = evolve({"clerk": Clerk()}), evolve({"clerk": (clerk := Clerk())})
    await teach(staging, "Acme's secret order", scope="acme", expected="42", rule="Call them Acme.")
    await teach(staging, "A secret order whose scope was lost", expected="43")
    live.promote(staging)

    async def shown(scope):
        await live.solve("A secret order", type="t", scope=scope)
        return [one.answer or one.text for one in clerk.briefing.insights]

    assert (await shown("acme"), await shown("bolt")) == (["Call them Acme.", "42"], [])
    live.forget(scope="acme")
    assert (live.promote(staging).added, await shown("acme")) == ([], [])


async def test_the_target_keeps_its_own_answers_and_what_it_has_turned_down(stores):
    staging, live = stores
    for evo, right in ((staging, "old"), (live, "new")):
        await teach(evo, "Which depot?", expected=right, rule="Be brief.")
        evo.add_insight("Offer a voucher.")
    live.retire_insight(live.insights("lesson")[-1].id)
    found = live.promote(staging)
    assert (found.added, [one.answer for one in found.kept], rules(live)) == ([], ["new"], ["Be brief."])


async def test_what_staging_changes_later_follows_unless_the_target_has_edited_it(stores):
    staging, live = stores
    first, second = (staging.add_insight(text) for text in ("Limit 200.", "Be brief."))
    episode = await teach(staging, "Ann's address", expected="Leeds")
    live.promote(staging)
    staging.edit_insight(first.id, "Limit 500.")
    staging.forget(episode)
    live.edit_insight(second.id, "Be very brief.")
    live.promote(staging)
    assert sorted(one.text for one in live.insights()) == ["Be very brief.", "Limit 500."]


async def test_a_copy_of_the_live_store_cannot_retire_the_live_stores_rules(stores, evolve, tmp_path):
    live, staging = stores[1], evolve()
    rule = live.add_insight("Limit 200.")
    live.export_store(tmp_path / "live.json")
    staging.import_store(tmp_path / "live.json")
    staging.retire_insight(rule.id)
    assert ([one.text for one in live.promote(staging).kept], rules(live)) == (["Limit 200."], ["Limit 200."])


async def test_only_what_is_settled_moves_and_forks_are_matched_by_persona(evolve):
    forks = [AddProfile(agent="clerk", persona=persona, reason="a fork") for persona in ("Terse.", "Chatty.")]
    staging = evolve({"clerk": Clerk()}, plugins=[own := Changes(forks[0])], policy="none")
    live = evolve({"clerk": Clerk(), "other": Clerk()}, plugins=[Changes(forks[1])], policy="none")
    for evo in (staging, live):
        await teach(evo, "Hello", score=1)
    own.pending = [lesson("For the fork.", "clerk#2"), lesson("Untested.", "clerk", status="trial")]
    await teach(staging, "Hello", score=1)
    staging.add_insight("For all.")
    staging.review()
    await teach(staging, "Hello", rule="Unapproved.")

    live.promote(staging)
    assert [one.persona for one in live.profiles() if one.persona] == ["Chatty.", "Terse."]
    assert [(one.text, one.holders) for one in live.insights()] == [
        ("For the fork.", ("clerk#3",)),
        ("For all.", ("clerk",)),
    ]
    assert live.insights(holder="other") == []


async def test_discovered_types_stay_behind_and_named_ones_start_from_stagings_scores(stores):
    staging, live = stores
    await teach(staging, "Where is my refund?", type=None, expected="refund")
    await teach(staging, "Hello", type="greeting", score=1)
    live.promote(staging)
    assert [one.type for one in live.insights("example")] == [None, "greeting"]
    assert [(one.type, one.prior, one.count) for one in live.skills()] == [("greeting", 1, 0)]


def test_too_many_rules_change_nothing(stores):
    for evo, letter in zip(stores, "ab", strict=True):
        evo.add_insight(letter * 20_000)
    with pytest.raises(SetupError, match="the limit is 32,000"):
        stores[1].promote(stores[0])
    assert (len(stores[1].insights()), stores[1].checkpoints()) == (1, {})


@pytest.mark.parametrize(("target", "error"), [("staging.db", "same store"), ("typo.db", "There is no store")])
def test_a_wrong_target_is_refused(stores, coevo, tmp_path, target, error):
    status, _, err = coevo("promote", stores[0].store, tmp_path / target, "--yes")
    assert (status, error in err, (tmp_path / "typo.db").exists()) == (1, True, False)


def test_a_new_order_is_promoted_and_the_targets_own_order_stays_until_then(stores):
    staging, live = stores
    old, new = staging.add_insight("Refund up to 100."), staging.add_insight("Never refund.")
    live.promote(staging)
    staging.move_rule(old.id, above=new.id)
    assert [one.text for one in live.promote(staging).moved] == rules(live) == rules(staging) == [old.text, new.text]
    live.move_rule(new.id, above=old.id)
    assert (live.promote(staging).changes, rules(live)) == (0, [new.text, old.text])


def test_it_can_be_undone_alone_and_a_rollback_names_the_rules_that_it_takes(stores, coevo):
    staging, live = stores
    staging.add_insight("From staging.")
    done, _ = live.promote(staging), live.add_insight("Urgent.")
    live.undo(done.event)
    assert rules(live) == ["Urgent."]
    with pytest.raises(SetupError, match="already been undone"):
        live.undo(done.event)
    assert "- rule: Urgent." in coevo("rollback", done.undo, "--store", live.store)[1]
