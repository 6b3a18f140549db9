import pytest
from autogen_agentchat.messages import ModelClientStreamingChunkEvent
from autogen_core import FunctionCall
from pydantic import BaseModel

from autogen_support import Client, agent, refuse_unpaired
from rule_support import FREE, decide, parcel, writer

pytestmark = pytest.mark.slow  # each learns from two dozen tasks


def said(messages):
    refuse_unpaired(messages)
    return decide(str(messages), str(messages[-1].content))


def labelling(messages):
    check, answer = said(messages)
    return f"<check>{check}</check>\n{answer}" if check else answer


async def work(wrapped, right):
    for text, answer, rule in map(parcel, range(24)):
        result = await wrapped.run(task=text)
        await wrapped.feedback(result, **right(answer), rule=rule)
        await wrapped.evolution.settle()
        await wrapped.on_reset(None)
    return result


@pytest.mark.parametrize("streams", [False, True])
async def test_the_check_reaches_no_message_stream_or_history(wrap, streams):
    wrapped = wrap(agent("clerk", labelling, model_client_stream=streams), model=writer(), policy=FREE)
    await work(wrapped, lambda answer: {"expected": answer})
    seen = [one async for one in wrapped.run_stream(task="a red heavy parcel")]
    assert seen[-1].messages[-1].content == "ship"
    assert [one.content for one in seen if isinstance(one, ModelClientStreamingChunkEvent)] == ["ship"] * streams
    assert "looked" not in str([seen, await wrapped.save_state()])


@pytest.mark.parametrize("before", ["\n", "<think>Hm.</think>\n"])
async def test_a_stream_that_holds_only_a_check_is_asked_for_again(wrap, before):
    def capped(messages):
        reply = labelling(messages)
        return f"{before}<check>A long one.</check>" if "long" in messages[-1].content and "<" in reply else reply

    wrapped = wrap(agent("clerk", capped, model_client_stream=True), model=writer(), policy=FREE)
    await work(wrapped, lambda answer: {"expected": answer})
    assert (await wrapped.run(task="a long parcel")).messages[-1].content == "post"


async def test_a_tool_agent_is_shown_checks_beside_its_calls_and_no_tool_runs_twice(wrap):
    ran = []

    def send(by: str) -> str:
        """Sends it."""
        ran.append(by)
        return "sent"

    def acting(messages):
        check, answer = said(messages)
        return check and f"<check>{check}</check>", [FunctionCall("1", f'{{"by": "{answer}"}}', "send")]

    wrapped = wrap(agent("clerk", acting, tools=[send]), model=writer(), policy=FREE)
    await work(wrapped, lambda answer: {"expected_calls": [{"name": "send", "arguments": {"by": answer}}]})
    result = await wrapped.run(task="a red heavy parcel")
    assert (ran[-1], len(ran), "looked" in str(result)) == ("ship", 25, False)


async def test_an_agent_with_a_schema_is_shown_no_check(wrap):
    class Route(BaseModel):
        by: str

    client = Client('{"by": "post"}')
    wrapped = wrap(agent("clerk", client, output_content_type=Route), model=writer(), policy=FREE)
    await work(wrapped, lambda answer: {"expected": {"by": answer}})
    assert ("House rules" in str(client.prompts[-1]), "<check>" in str(client.prompts)) == (True, False)


@pytest.mark.parametrize("check", ["", "<check>I looked.</check>\n"])
async def test_a_streamed_replys_own_check_elements_stay(wrap, check):
    xml = "<rules>\n<check>disk</check>\n<check>memory</check>\n</rules>"

    class Letters(Client):
        async def create_stream(self, messages, **options):
            result = await self.create(messages, **options)
            for letter in result.content:
                yield letter
            yield result

    letters = Letters(lambda messages: check + xml if "XML" in messages[-1].content else labelling(messages))
    wrapped = wrap(agent("clerk", letters, model_client_stream=True), model=writer(), policy=FREE)
    await work(wrapped, lambda answer: {"expected": answer})
    seen = [one async for one in wrapped.run_stream(task="XML for a red heavy parcel")]
    streamed = "".join(one.content for one in seen if isinstance(one, ModelClientStreamingChunkEvent))
    assert ("<check>" in str(letters.last), streamed, seen[-1].messages[-1].content) == (True, xml, xml)
