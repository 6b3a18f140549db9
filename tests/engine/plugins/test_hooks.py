import pytest

from coevo_plugins import Insight, Policy, Reply, SetupError, Task, ToolCall, hookimpl
from coevo_plugins.engine.plugins.policy_loading import resolve_policy
from coevo_plugins.engine.plugins.specs import SPECS
from support import Clerk, reasons, teach


def plugin(**hooks):
    return type("Mine", (), {name: hookimpl(function) for name, function in hooks.items()})()


def names(policy, plugins=()):
    return [one.name for one in resolve_policy(policy, plugins).plugins]


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_every_hook_is_called_whether_sync_or_async(evolve, asynchronous):
    called = set()

    def recorder(name):
        async def later(self):
            called.add(name)

        return later if asynchronous else lambda self: called.add(name)

    policy = Policy(extends="adaptive", evolve_every=1, settings={"selector": {"team_size": 2}})
    everything = plugin(**{name: recorder(name) for name in SPECS})
    proposer = plugin(coevo_propose_insights=lambda self: [Insight(text="Greet the customer by name.")])
    proposer.name = "proposer"
    evo = evolve({"a": Clerk(), "b": Clerk()}, policy=policy, plugins=[everything, proposer], repeatable=True)
    calls = [ToolCall(name="book", arguments={"day": "?"}, error="refused"), ToolCall(name="book", result="ok")]
    mends = {"mends": lambda task, briefing: Reply(text="booked", tool_calls=calls)}
    await (await evo.bind(mends).begin(Task(text="book it"))).solve()
    await teach(evo, "hello", type=None, expected="hi")
    await teach(evo, "scoped", scope="ann", score=1)
    await evo.solve("unrated")
    await evo.settle()
    await evo.practice(["a seed"], rounds=1)
    assert called == SPECS.keys() - {"coevo_register_commands"}
    # Returning None fell through to the built-in plugins.
    assert (await evo.solve("hello")).answer == "hi"
    assert reasons(evo, "failure") == []


async def test_a_users_plugin_outranks_the_built_in_ones(evolve):
    async def coevo_select_team(self, candidates):
        return [profile for profile in candidates if profile.agent == "b"]

    evo = evolve({name: Clerk(name) for name in "abc"}, plugins=[plugin(coevo_select_team=coevo_select_team)])
    assert {(await evo.solve("hello", type="t")).answer for _ in range(8)} == {"b"}


async def test_a_veto_is_logged_and_an_amendment_kept(evolve):
    def vet(self, insight):
        return "too rude" if "rude" in insight.text else insight.model_copy(update={"text": insight.text.upper()})

    texts = ["Tell rude callers goodbye.", "Greet each caller warmly."]
    mine = plugin(coevo_propose_insights=lambda self: [Insight(text=text) for text in texts], coevo_vet_insight=vet)
    evo = evolve({"a": Clerk()}, plugins=[mine])
    episode = await teach(evo, "hello", score=0)
    (kept,) = evo.insights()
    assert (kept.text, kept.origin.plugin, kept.origin.episodes) == (texts[1].upper(), "Mine", (episode.id,))
    assert reasons(evo, "insight_rejected") == ["too rude"]


async def test_private_state_is_kept_by_scope_and_only_numbers_are_shared(evolve):
    seen = []

    def periodic(self, ctx, episode):
        seen.append((ctx.state.get("last"), ctx.state.get("count", 0)))
        ctx.state.set("last", episode.task.text, shared=episode.task.text == "leak")
        ctx.state.set("count", seen[-1][1] + 1, shared=True)

    evo = evolve({"a": Clerk()}, plugins=[plugin(coevo_periodic=periodic)])
    for text, scope in [("one", "x"), ("two", "y"), ("leak", "x")]:
        await teach(evo, text, scope=scope, score=1)
    assert seen == [(None, 0), (None, 1), ("one", 2)]
    assert "Scopes can share only numbers" in reasons(evo, "failure")[0]


@pytest.mark.slow
async def test_a_structure_that_fails_still_gives_an_answer(evolve):
    async def shaky(ctx, task, team):
        await ctx.run(team[0], task)
        raise RuntimeError("oops")

    mine = plugin(
        coevo_register_structures=lambda self: {"shaky": shaky},
        coevo_select_team=lambda self, candidates: candidates,
        coevo_choose_structure=lambda self, ctx: ctx.variant,
        coevo_choose_variant=lambda self: "shaky",
    )
    evo = evolve({name: Clerk(name) for name in "ab"}, plugins=[mine], repeatable=True)
    episode = await evo.solve("hello", type="t")
    assert (episode.answer, episode.usage.calls, episode.variant) == ("a", 1, "shaky")
    assert "oops" in reasons(evo, "failure")[0]


async def test_a_replay_does_not_see_what_its_own_episode_taught(evolve):
    answers = []

    async def periodic(self, ctx, episode):
        answers.append((await ctx.replay(episode, ctx.profiles[0])).answer)

    evo = evolve({"a": Clerk()}, plugins=[plugin(coevo_periodic=periodic)], repeatable=True)
    await teach(evo, "one", expected="first")
    await teach(evo, "two", expected="second")
    assert answers == ["no idea", "first"]


class Unmarked:
    def coevo_brief(self):
        pass


class Wrapping:
    @hookimpl(wrapper=True)
    def coevo_brief(self):
        return (yield)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (plugin(coevo_select_taem=lambda self: None), "'Mine'.*Did you mean coevo_select_team"),
        (plugin(coevo_brief=lambda self, context: None), "'Mine' takes 'context'.*offers: ctx"),
        (Unmarked(), "without the @hookimpl"),
        (Wrapping(), "Wrappers can't await"),
        (object(), "implements no hook"),
        ("missing", "No installed plugin is called 'missing'"),
    ],
)
def test_a_bad_plugin_is_refused_with_the_mend(evolve, bad, message):
    with pytest.raises(SetupError, match=message):
        evolve(plugins=[bad])


def test_a_policy_is_configured_in_toml(tmp_path):
    path = tmp_path / "lean.toml"
    path.write_text('extends = "evochamber"\nwithout = ["fork"]\nprofiles = 4\n[settings.selector]\nteam_size = 2\n')
    policy = resolve_policy(path, [])
    assert (policy.name, policy.profiles, policy.requires_model) == ("lean", 4, True)
    assert names(path) == [name for name in names("evochamber") if name != "fork"]
    assert next(one for one in policy.plugins if one.name == "selector").team_size == 2


@pytest.mark.parametrize(
    ("line", "message"), [('extend = "adaptive"', "Did you mean 'extends'"), ("extra_calls = 1", r"under \[budget\]")]
)
def test_a_policy_file_with_an_unknown_option_gets_the_mend(tmp_path, line, message):
    (path := tmp_path / "mine.toml").write_text(line)
    with pytest.raises(SetupError, match=message):
        resolve_policy(path, [])


def test_a_plugin_replaces_its_namesake():
    mine = plugin(coevo_select_team=lambda self: None)
    mine.name = "selector"
    assert [one for one in resolve_policy("adaptive", [mine]).plugins if one.name == "selector"] == [mine]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"without": ["codrem"]}, "Did you mean 'codream'"),
        ({"settings": {"selector": {"size": 2}}}, "no setting 'size'"),
        ({"settings": {"selector": {"team_size": 0}}}, "'selector' .team_size: Input should be greater"),
    ],
)
def test_a_bad_setting_is_named(fields, message):
    with pytest.raises(SetupError, match=message):
        resolve_policy(Policy(extends="adaptive", **fields), [])
