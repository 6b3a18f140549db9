"""`coevo train`, on a tiny model with random weights. It is really trained, but on a toy task."""

import json
from types import SimpleNamespace

import pytest

from coevo_plugins import Briefing, LocalModel, Policy, SetupError
from coevo_plugins.cli import terminal
from coevo_plugins.engine.training import material
from support import Clerk, teach

COLOURS = {"red": "warm", "blue": "cold"}
ROWS = [(f"{number} {colour}", label) for number in range(20) for colour, label in COLOURS.items()]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    import tokenizers
    import transformers as hf

    words = ["[end]", "[other]", "<question>red</question>", "<score>10</score>", *COLOURS, *COLOURS.values()]
    by_word = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "[other]"))
    by_word.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=by_word, eos_token="[end]", unk_token="[other]")
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    hf.set_seed(0)
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=len(words), eos_token_id=0, initializer_range=0.2, **shape))
    for part in (tokenizer, model):
        part.save_pretrained(folder := tmp_path_factory.getbasetemp() / "tiny")
    return f"local:{folder}"


@pytest.fixture
def evo(evolve, tmp_path):
    (evo := evolve({"clerk": Clerk()}, store=tmp_path / "s.db")).add_examples(ROWS)
    return evo


def stop_at(step):
    def progress(done, total):
        if done == step:
            raise KeyboardInterrupt

    return progress


@pytest.mark.slow
async def test_it_learns_is_tested_and_loads(evo, tiny, coevo, tmp_path):
    episodes = [await teach(evo, f"rated {number} red", expected="warm") for number in range(5)]
    events, folder = evo.events(), tmp_path / "tuned"
    status, out, _ = coevo("train", "--store", evo.store, "--model", tiny, "--steps", 60, "-o", folder)
    saved = json.loads((folder / "training.json").read_text())
    assert (status, f"Use it as local:{folder}" in out, saved["before"] < 0.5, saved["after"]) == (0, True, True, 1)
    assert (len(saved["examples"]), saved["held_out"], evo.events()) == (36, 9, events)
    assert set() < set(saved["episodes"]) <= {one.id for one in episodes}
    assert [LocalModel(str(folder))(Briefing().messages(f"new {one}")).text for one in COLOURS] == ["warm", "cold"]
    assert (folder.stat().st_mode & 0o077, (folder / "checkpoints").exists()) == (0, False)
    assert "is in use" in coevo("train", "--store", evo.store, "--model", tiny, "-o", folder)[2]


@pytest.mark.slow
def test_it_resumes_unless_an_example_has_gone_and_a_useless_result_is_not_recommended(evo, tiny, tmp_path):
    def first_step(folder, change):
        with pytest.raises(KeyboardInterrupt):
            evo.train(tiny, folder, steps=8, progress=stop_at(6))
        with pytest.raises(SetupError, match="another run"):
            evo.train(tiny, folder, steps=9)
        change()
        shown = []
        assert not evo.train(tiny, folder, steps=8, progress=lambda done, _: shown.append(done)).recommended
        return shown[0]

    assert first_step(tmp_path / "a", lambda: evo.add_examples([("later red", "warm")])) == 5
    assert first_step(tmp_path / "b", lambda: evo.retire_insight(evo.insights()[0].id)) == 0


@pytest.mark.slow
def test_one_model_plays_every_role_and_the_verifier_scores_the_solver(evolve, tiny, tmp_path):
    asked = []

    def verifier(task, answer):
        asked.append(task.text)
        return answer in COLOURS.values()

    (evo := evolve(verifier=verifier)).add_examples(ROWS)
    done = evo.train(tiny, tmp_path / "t", steps=3, policy=Policy(extends="mae", settings={"mae": {"quality": 0}}))
    assert (sorted(done.rewards), len(done.rewards["proposer"])) == (["judge", "proposer", "solver"], 3)
    assert ("red" in asked, evo.episodes(practice=True)) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize(("good", "bad"), [("warm", "cold"), ("cold", "warm")])
def test_a_reply_becomes_likelier_by_its_advantage(tiny, tmp_path, good, bad):
    import torch

    from coevo_plugins.models.lora import Lora, Sample

    lora, prompt = Lora(tiny.removeprefix("local:"), 0), Briefing().messages("red")
    samples = [Sample(prompt, good, 1), Sample(prompt, bad, -1)]

    def lead():
        tokens = [lora._tokens(one) for one in samples]
        losses = [lora._model(**{name: torch.tensor([ids]) for name, ids in one.items()}).loss for one in tokens]
        return (losses[1] - losses[0]).item()

    before = lead()
    lora.fit(samples, lambda: (samples, {}), 3, tmp_path, lambda done: None)
    assert lead() > before


@pytest.mark.slow
def test_too_little_memory_is_refused_before_anything_is_written(evo, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(SetupError, match="GB is free"):
        evo.train(tiny, tmp_path / "t")
    assert not (tmp_path / "t").exists()


async def test_only_a_named_scopes_text_and_no_personal_detail_goes_in(evo):
    await teach(evo, "Mail ann@example.com", expected="warm")

    def texts(scope=None):
        return [one.task.text for one in material.gather(evo._core, None, scope)][len(ROWS) :]

    assert texts() == ["Mail [email address]"]
    for scope in ("acme", "bolt"):
        await teach(evo, f"An order of {scope}", scope=scope, expected="cold")
    assert (texts(), texts("acme")) == ([], ["An order of acme"])


@pytest.mark.parametrize(
    ("rows", "options", "error"),
    [
        (ROWS[:15], {}, "at least 16"),
        ([(text, "a long answer " * 9) for text, _ in ROWS], {}, "no right answer can be scored"),
        (ROWS, {"model": "gpt"}, "local:NAME"),
        (ROWS, {"policy": "adaptive"}, "sets no practice"),
        (ROWS, {"agent": "nobody"}, "for nobody"),
    ],
)
def test_a_run_that_cannot_work_is_refused_at_once(evolve, tmp_path, rows, options, error):
    (evo := evolve({"clerk": Clerk()})).add_examples(rows)
    with pytest.raises(SetupError, match=error):
        evo.train(**{"model": f"local:{tmp_path}", "output": tmp_path / "t"} | options)
    assert not (tmp_path / "t").exists()


def test_a_log_with_no_terminal_gets_a_line_of_progress_now_and_then(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(terminal, "monotonic", lambda: now)
    with terminal.counter("Training") as show:
        for done in range(1, 7):
            now += 10
            show(done, 6)
    assert capsys.readouterr().err.splitlines() == ["Training: 3/6", "Training: 6/6"]
