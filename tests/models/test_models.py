import pytest

from coevo_plugins import LocalModel, ModelError, OpenAIModel, Reply, Usage
from coevo_plugins.models import local, replies

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HELLO = [{"role": "user", "content": "Hello"}]


def test_an_endpoint_is_asked_and_metered(server):
    server.reply = lambda messages: "Hi"
    reply = OpenAIModel("m", base_url=server.url, max_tokens=5)(HELLO)
    assert (reply.text, reply.usage) == ("Hi", Usage(calls=1, prompt_tokens=7, completion_tokens=3))
    assert server.requests == [{"model": "m", "messages": HELLO, "max_tokens": 5}]


def test_an_endpoints_error_names_it_and_hides_the_key(server):
    server.reply = lambda messages: 401
    with pytest.raises(ModelError, match=r"m at http://127.0.0.1.*refused Bearer \[key\]"):
        OpenAIModel("m", base_url=server.url, api_key="sk-secret")(HELLO)


def test_a_hosted_model_without_a_key_says_what_to_do():
    with pytest.raises(ModelError, match=r"OPENAI_API_KEY.*local:"):
        OpenAIModel("some-model")


@pytest.mark.slow
def test_a_folder_that_holds_no_model_is_named(tmp_path):
    with pytest.raises(ModelError, match="Can't load"):
        LocalModel(str(tmp_path))(HELLO)


@pytest.mark.slow
def test_a_real_model_learns_a_house_format_from_corrections(evolve):
    model = LocalModel(SMALL, max_tokens=8)

    def clerk(task, briefing):
        return model(briefing.messages(task, system="Write the name as our records do."))

    def score(policy):
        evo = evolve({"clerk": clerk}, policy=policy)
        for name in ["Anna Berg", "Tom Hill", "Mary Stone", "John Wood", "Lisa Park", "Paul Green"]:
            evo.feedback_sync(evo.solve_sync(name, type="names"), expected="{1}, {0}".format(*name.split()))
            evo.settle_sync()
        return sum(episode.score for episode in evo.episodes(3))

    assert score("none") == 0
    assert score("adaptive") >= 2


@pytest.mark.slow
def test_a_local_model_varies_only_with_a_temperature():
    def said(**options):
        return {LocalModel(SMALL, max_tokens=6, **options)(HELLO).text for _ in range(4)}

    assert (len(said()), len(said(temperature=5.0)) > 1) == (1, True)


@pytest.mark.slow
def test_a_reused_prompt_cache_gives_the_reply_of_a_cold_model_from_a_folder(tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    def ask(model, country):
        return model([{"role": "user", "content": f"What is the capital of {country}?"}]).text

    warm = LocalModel(SMALL, max_tokens=10)
    ask(warm, "Spain")
    for part in (AutoModelForCausalLM, AutoTokenizer):
        part.from_pretrained(SMALL).save_pretrained(tmp_path)
    assert ask(warm, "France") == ask(LocalModel(str(tmp_path), max_tokens=10), "France")
    assert "Paris" in ask(warm, "France")
    local._weights.cache_clear()


@pytest.mark.parametrize(("truncated", "reason"), [(True, "cut off"), (False, "prose")])
def test_a_reply_with_no_json_is_told_from_one_that_was_cut_off_first(truncated, reason):
    assert reason in replies.parse(Reply(text="Let me think", truncated=truncated), Reply)[1]
