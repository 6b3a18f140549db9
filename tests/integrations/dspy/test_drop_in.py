"""A wrapped program loses nothing that DSPy gave it."""

import copy
import subprocess
import sys
import threading

import dspy
import pytest
from dspy.utils.callback import BaseCallback
from dspy.utils.exceptions import AdapterParseError, LMError

from coevo_dspy import CoEvolve, coevolve, episode_id
from coevo_plugins import FeedbackError, Policy, SetupError
from dspy_support import TwoStep, parrot, rate, scripted, turns, wanted
from support import Advice

TRIO = Policy(extends="adaptive", profiles=3, settings={"selector": {"team_size": 3}})
PROGRAMS = {
    "predict": lambda: dspy.Predict("question -> answer"),
    "chain of thought": lambda: dspy.ChainOfThought("question -> answer"),
    "two steps": TwoStep,
}
each_program = pytest.mark.parametrize("make", PROGRAMS.values(), ids=PROGRAMS)


def example(question, answer):
    return dspy.Example(question=question, answer=answer).with_inputs("question")


def matches(gold, prediction, trace=None):
    return gold.answer == prediction.answer


@each_program
@pytest.mark.parametrize("adapter", [dspy.XMLAdapter, dspy.ChatAdapter, dspy.JSONAdapter])
def test_with_nothing_learned_the_request_and_the_prediction_are_the_unwrapped_ones(wrap, make, adapter):
    def run(program):
        lm = dspy.utils.DummyLM(
            [{"topic": "t"}, {"plan": "p", "answer": "a"}][not isinstance(program, TwoStep) :], adapter=adapter()
        )
        if type(program).__name__ == "Predict":
            lm = dspy.utils.DummyLM([{"answer": "a"}], adapter=adapter())
        with dspy.context(lm=lm, adapter=adapter()):
            return program(question="q"), [(entry["request"], entry["kwargs"]) for entry in lm.history]

    original = make()
    wrapped = wrap(original)
    assert isinstance(wrapped, type(original))
    (prediction, requests), (plain, plain_requests) = run(wrapped), run(make())
    assert (requests, prediction.toDict(), prediction.keys()) == (plain_requests, plain.toDict(), plain.keys())
    assert wrapped.evolution.episode(episode_id(prediction)).usage.calls == len(requests)


@each_program
def test_the_original_is_untouched(wrap, make):
    original = make()
    wrapped = wrap(original, plugins=[Advice("Mind the gap.")])
    rate(wrapped, "q", expected={"answer": "learned"})
    assert (wrapped(question="q").answer, original(question="q").answer) == ("learned", "no idea")
    assert original.dump_state() == wrapped.dump_state() == make().dump_state()
    assert {type(one) for one in original.predictors()} == {dspy.Predict}


def test_the_cache_does_not_make_a_team_one_agent(wrap):
    lm = scripted({"answer": "a"}, cache=True)
    with dspy.context(lm=lm):
        dspy.Predict("question -> answer")(question="q")
        wrap(dspy.Predict("question -> answer"), policy=TRIO)(question="q")
        assert len(lm.engine.requests) == 3  # the first profile's attempt is the plain, cached one
        wrap(dspy.Predict("question -> answer", rollout_id=7), policy=TRIO)(question="q")
        assert len(lm.engine.requests) == 6


def test_only_the_winners_trace_reaches_the_parent_and_all_tokens_do(wrap, engine):
    members = [dspy.Predict("question -> answer") for _ in range(3)]
    for member, answer in zip(members, "abb", strict=True):
        member.set_lm(scripted({"answer": answer}, name=answer))
    pool = wrap(members, policy="evochamber", model=dspy.settings.lm)
    engine.reply = '{"structure": "voting"}'
    with dspy.context(trace=[], track_usage=True):
        prediction = pool(question="q")
        pool.feedback(prediction, score=0)
        pool.evolution.settle_sync()
        ((predictor, inputs, traced),) = dspy.settings.trace
    assert (inputs, traced.answer, predictor.lm.model) == ({"question": "q"}, prediction.answer, prediction.answer)
    assert sum(usage["prompt_tokens"] for usage in prediction.get_lm_usage().values()) == 20  # and the leader chose
    assert pool.evolution.usage()["learning"].calls == len(engine.requests) - 1 > 0


def test_a_parse_failure_can_be_learned_from_and_an_outage_cannot(wrap, engine):
    original = dspy.Predict("question -> answer")
    program = wrap(original, plugins=[Advice("Mind the gap.")])
    engine.reply = "just chat"
    with pytest.raises(AdapterParseError) as caught:
        program(question="q")
    assert caught.value.signature is original.signature
    program.feedback(caught.value, expected="learned")
    program.evolution.settle_sync()

    def down(request):
        raise LMError("down")

    engine.reply = down
    with pytest.raises(LMError):
        program(question="q")
    engine.reply = parrot
    assert [episode.score for episode in program.evolution.episodes()] == [0]
    assert program(question="q").answer == "learned"


def test_each_member_gets_its_own_history(wrap):
    class Chat(dspy.Module):
        def __init__(self):
            self.reply = dspy.Predict("question, history: dspy.History -> answer")

        def forward(self, question, history):
            prediction = self.reply(question=question, history=history)
            history.messages.append({"question": question, **prediction})
            return prediction

    history = dspy.History(messages=[{"question": "before", "answer": "yes"}])
    program = wrap(Chat(), policy=TRIO, repeatable=True)
    program("now", history)
    (episode,) = program.evolution.episodes()
    assert [turn["question"] for turn in history.messages] == ["before", "now"]
    assert (len(episode.runs), episode.task.text, episode.task.earlier) == (3, "now", ("before",))


@each_program
def test_saving_and_loading_work_across_wrapping_and_nesting(wrap, make, tmp_path):
    class Outer(dspy.Module):
        def __init__(self, inner):
            self.inner = inner

    def demos(program):
        return [len(one.demos) for one in program.predictors()]

    compiled = dspy.LabeledFewShot(k=1).compile(make(), trainset=[example("own", "demo")])
    expected, path = demos(compiled), tmp_path / "p.json"
    for source, target in [(wrap(compiled), make()), (compiled, wrap(make()))]:
        source.save(path)
        target.load(path)
        assert demos(target) == expected != demos(make())
    compiled._compiled = False
    for source, target in [(Outer(wrap(compiled)), Outer(make())), (Outer(compiled), Outer(wrap(make())))]:
        source.save(path)
        target.load(path)
        assert demos(target) == expected


async def test_state_callbacks_positional_arguments_and_acall_on_a_sync_program(wrap):
    class Counting(BaseCallback):
        started = 0

        def on_module_start(self, call_id, instance, inputs):
            self.started += 1

    class Mine(TwoStep):
        def forward(self, question):
            self.log.append(threading.current_thread().name)
            return super().forward(question)

    original = Mine()
    original.log, original.callbacks, original.lock = [], [Counting()], threading.Lock()
    program = wrap(original)
    program.feedback(program("q"), expected={"answer": "learned"})
    await program.evolution.settle()
    assert (await program.acall("q")).answer == "learned"
    assert (original.log[0], len(original.log), original.callbacks[0].started) == ("MainThread", 2, 2)
    assert (await wrap(dspy.ChainOfThought("question -> answer")).acall(question="q")).answer == "no idea"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("policy", "streams"), [("adaptive", True), (TRIO, False)], ids=["alone", "voting"])
async def test_streamify(wrap, engine, policy, streams, is_async):
    engine.reply = {"answer": "one two"}
    program = wrap(dspy.Predict("question -> answer"), policy=policy, plugins=[Advice("Mind the gap.")])
    listeners = [dspy.streaming.StreamListener("answer")]
    *chunks, final = [
        x async for x in dspy.streamify(program, stream_listeners=listeners, is_async_program=is_async)(question="q")
    ]
    assert "".join(chunk.chunk for chunk in chunks).strip() == ("one two" if streams else "")
    assert (final.answer, episode_id(final)) == ("one two", program.evolution.episodes()[0].id)


def test_it_neither_configures_dspy_nor_walks_the_tree_for_each_call(wrap, monkeypatch):
    def forbidden(*args, **kwargs):
        raise AssertionError

    monkeypatch.setattr(type(dspy.settings), "configure", forbidden)
    program = wrap(TwoStep())
    for name in ("named_sub_modules", "named_parameters", "deepcopy"):
        monkeypatch.setattr(dspy.Module, name, forbidden)
    assert rate(program, "q", score=1).credits == {"TwoStep/classify#1": 1, "TwoStep/respond.predict#1": 1}


@pytest.mark.slow
def test_evaluate_and_batch_use_what_was_learned_and_teach_nothing(wrap):
    program = wrap(dspy.Predict("question -> answer"))
    rate(program, "a refund", expected="refund")
    rate(program, "a password", expected="login")
    devset = [example("my refund", "refund"), example("my password", "login")] * 4
    assert dspy.Evaluate(devset=devset, metric=matches, num_threads=4)(program).score == 100
    assert [one.answer for one in program.batch(devset, num_threads=4, disable_progress_bar=True)] == [
        "refund",
        "login",
    ] * 4
    program.evolution.settle_sync()
    assert len(program.evolution.insights()) == 2


@pytest.mark.parametrize("copier", [copy.copy, copy.deepcopy, lambda program: program.deepcopy()])
def test_a_copy_is_a_frozen_snapshot(wrap, copier):
    program = wrap(dspy.Predict("question -> answer"))
    rate(program, "q", expected="old")
    snapshot = copier(program)
    rate(program, "q", expected="new")
    prediction = snapshot(question="q")
    assert (prediction.answer, len(program.evolution.episodes())) == ("old", 2)
    with pytest.raises(FeedbackError, match="coevolve on it again"):
        snapshot.feedback(prediction, score=1)
    assert coevolve(snapshot, evolution=program.evolution)(question="q").answer == "new"


@each_program
@pytest.mark.parametrize("optimiser", ["bootstrap", "gepa", "simba"])
def test_optimisers_compile_a_wrapped_program(wrap, engine, make, optimiser):
    def reply(request):
        fields = dict.fromkeys(wanted(request), "yes" if "Say yes" in (request.system or "") else "no")
        return fields | ({"module_advice": ""} if "module_advice" in fields else {})

    engine.reply = reply
    program, trainset = wrap(make()), [example(f"q{n}", "yes" if optimiser == "gepa" else "no") for n in range(4)]
    if optimiser == "bootstrap":
        compiled = dspy.BootstrapFewShot(metric=matches, max_labeled_demos=0).compile(program, trainset=trainset)
        assert all(one.demos for one in compiled.predictors())
    elif optimiser == "gepa":
        gepa = dspy.GEPA(
            lambda gold, pred, trace=None, name=None, own=None: matches(gold, pred),
            reflection_lm=scripted(advise),
            max_metric_calls=40,
        )
        compiled = gepa.compile(program, trainset=trainset)
    else:
        compiled = dspy.SIMBA(metric=matches, bsize=2, num_candidates=2, max_steps=1).compile(
            program, trainset=trainset
        )
    assert compiled(question="q").answer == trainset[0].answer
    assert program.evolution.insights() == []
    assert not any(one.demos or "Say yes" in one.signature.instructions for one in program.predictors())


def advise(request):
    return '{"new_instruction": "Say yes."}'


def test_a_predictor_made_inside_forward_gets_a_warning(wrap):
    class Late(dspy.Module):
        def forward(self, question):
            return dspy.Predict("question -> answer")(question=question)

    with pytest.warns(UserWarning, match="nothing was injected"):
        assert wrap(Late())(question="q").answer == "no idea"


@pytest.mark.slow
def test_compile_warm_starts_and_bake_gives_a_program_that_needs_no_library(engine, tmp_path):
    trainset = [example("refund?", "refund"), example("my refund?", "refund"), example("password?", "login")]
    program = CoEvolve(metric=matches).compile(dspy.Predict("question -> answer"), trainset=trainset)
    assert [episode.score for episode in program.evolution.episodes()] == [0, 1, 0]
    assert program(question="my password").answer == "login"
    baked = program.bake(examples=2)
    assert (type(baked), sorted(demo.answer for demo in baked.demos), program.demos) == (
        dspy.Predict,
        ["login", "refund"],
        [],
    )
    baked(question="q")
    assert len(turns(engine.requests[-1])) == 5
    program.save(tmp_path / "saved", save_program=True)
    script = (
        "import sys; sys.modules['coevo_dspy'] = sys.modules['coevo_plugins'] = None; import dspy;"
        "print(len(dspy.load(sys.argv[1], allow_pickle=True).demos))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "saved"], text=True).strip() == "3"
    with pytest.raises(SetupError, match=r"trainset\[0\].*with_inputs"):
        CoEvolve().compile(dspy.Predict("question -> answer"), trainset=[dspy.Example(question="q")])


@pytest.mark.parametrize(
    ("given", "message"),
    [(dspy.Signature("a -> b"), "dspy.Predict first"), (TwoStep, "an instance"), (print, "Evolution")],
)
def test_the_wrong_thing_gets_advice(wrap, given, message):
    with pytest.raises(SetupError, match=message):
        wrap(given)


@pytest.mark.parametrize(
    ("package", "missing", "extra"), [("coevo_dspy", "dspy", "dspy"), ("coevo_autogen", "autogen_agentchat", "autogen")]
)
def test_a_missing_extra_is_named(package, missing, extra):
    script = f"import sys; sys.modules[{missing!r}] = None; import {package}"
    assert f"[{extra}] extra" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
