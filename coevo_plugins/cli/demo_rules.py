"""`coevo demo --scenario rules`: a travel desk, whose house rules no prompt states."""

import asyncio
import importlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from coevo_plugins.cli.rules import describe
from coevo_plugins.cli.terminal import plain, progress, warn
from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.records.adapter import Reply
from coevo_plugins.records.chat import read_call
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.rulebook import Rulebook
from coevo_plugins.records.trace import Tool
from coevo_plugins.report import write_report
from coevo_plugins.streams import scoring
from coevo_plugins.streams.agents import Chat, load_model
from coevo_plugins.streams.reader import read_stream
from coevo_plugins.streams.runner import FeedbackKind, run_stream

MODEL = "local:HuggingFaceTB/SmolLM3-3B"

_STREAM = Path(__file__).with_name("demo_rules.jsonl")
_PROMPT = "You run a company's travel desk. Settle each request with exactly one tool call."
_DOWNLOADS = (
    "On first use it downloads SmolLM3-3B (6 GB) and the embedder all-MiniLM-L6-v2 (90 MB). It needs about 14 GB of "
    "memory, and is slow on a CPU. To use a model server instead, pass --model and --base-url."
)
_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.S)


def book_flight(city: str) -> str:
    """Book a flight."""
    return f"A flight to {city} is booked."


def book_train(city: str) -> str:
    """Book a train ticket."""
    return f"A train to {city} is booked."


def set_up_video_call(city: str) -> str:
    """Set up a video call instead of a trip."""
    return f"A video call with {city} is set up."


def ask_director(city: str) -> str:
    """Pass the request to the director."""
    return f"The director was asked about the trip to {city}."


def run(model: str, base_url: str | None, store: str, limit: int | None, output: Path, to_json: bool) -> None:
    try:
        build = importlib.import_module("coevo_autogen.demo").build_team
    except ImportError as error:
        raise SetupError(str(error)) from error
    items = read_stream(_STREAM)[:limit]
    late = items[len(items) // 2 :]
    warn(f"{len(items)} tasks on {model}. {_DOWNLOADS if model == MODEL else 'Models are downloaded on first use.'}")
    chat = load_model(model, base_url, max_tokens=256)
    chat = _calling_tools_in_text(chat) if model.startswith("local:") else chat
    tools = (book_flight, book_train, set_up_video_call, ask_director)
    books: list[Rulebook] = []

    def finished(evolution: Evolution) -> None:
        books.extend(evolution.rulebooks())
        write_report(evolution, output)

    with progress("frozen", len(late)) as show:
        options: dict[str, Any] = {"store": ":memory:", "policy": "none", "progress": show}
        frozen = asyncio.run(run_stream(build(chat, _PROMPT, tools), late, scoring.calls, **options))
    with progress("evolved", len(items)) as show:
        options = {"store": store, "feedback": FeedbackKind.rule, "progress": show, "finished": finished}
        evolved = asyncio.run(run_stream(build(chat, _PROMPT, tools), items, scoring.calls, **options))
    if to_json:
        rules = [rule.text for book in books for rule in book.rules]
        print(json.dumps({"frozen": frozen.summary, "evolved": evolved.summary, "rules": rules, "report": str(output)}))
        return
    corrections = sum(bool(episode.feedback and episode.feedback.rules) for episode in evolved.episodes)
    scores = f"{fmean(frozen.scores):.2f} frozen, {fmean(evolved.scores[-len(late) :]):.2f} evolved"
    print(
        plain(
            f"{describe(books) or 'No rule was learned.'}\n\nRight tool calls in the last {len(late)} tasks: {scores}."
        )
    )
    print(f"It took {corrections} corrections, and {evolved.summary['calls']} model calls. The report is in {output}.")


def _calling_tools_in_text(model: Chat) -> Chat:
    """A local model only takes and gives text, so tools go in the tagged form that SmolLM3 was trained on."""

    def chat(messages: list[dict[str, Any]], tools: Sequence[Tool] = ()) -> Reply:
        own = [one["content"] for one in messages if one["role"] == "system"]
        if tools:
            listed = "\n".join(json.dumps(tool.as_openai()["function"]) for tool in tools)
            form = '<tool_call>\n{"name": NAME, "arguments": {...}}\n</tool_call>'
            own.append(f"Your tools:\n<tools>\n{listed}\n</tools>\nTo call one, write:\n{form}")
        turns = [_as_text(one) for one in messages if one["role"] != "system"]
        reply = model([{"role": "system", "content": "\n\n".join([*own, "/no_think"])}, *turns])
        calls = tuple(read_call(_parsed(text)) for text in _CALL.findall(reply.text))
        return reply.model_copy(update={"text": _CALL.sub("", reply.text).strip(), "tool_calls": calls})

    return chat


def _as_text(message: dict[str, Any]) -> dict[str, str]:
    calls = (read_call(one).model_dump_json(include={"name", "arguments"}) for one in message.get("tool_calls", ()))
    text = (message.get("content") or "") + "".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)
    return {"role": "assistant" if message["role"] == "assistant" else "user", "content": text}


def _parsed(text: str) -> dict[str, Any]:
    """A call that can't be read keeps its text as arguments, which makes it a failed call."""
    try:
        call = json.loads(text)
    except ValueError:
        call = None
    return (
        call
        if isinstance(call, dict) and isinstance(call.get("name"), str)
        else {"name": "unreadable", "arguments": text}
    )
