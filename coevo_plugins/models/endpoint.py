"""Any OpenAI-compatible endpoint."""

from collections.abc import Sequence
from math import inf
from typing import Any

from coevo_plugins.models.connection import Connection, encodable
from coevo_plugins.records.adapter import Reply
from coevo_plugins.records.base import Usage
from coevo_plugins.records.chat import read_call
from coevo_plugins.records.errors import ModelError
from coevo_plugins.records.faults import is_bad_request, is_cut_short, is_overflow
from coevo_plugins.records.providers import after_refusal, meeting
from coevo_plugins.records.thinking import without_thinking
from coevo_plugins.records.trace import Tool

ROOM_TO_THINK = 8192
_CAPS = ("max_tokens", "max_completion_tokens")
_TEXTS_A_REQUEST = 32  # at first


class OpenAIModel:
    """A chat model behind an OpenAI-compatible API. Call it with chat messages to get a `Reply`.

    Args:
        name: The model's name on the server.
        base_url: The API's address. By default `OPENAI_BASE_URL`, or else OpenAI's own.
        api_key: By default `OPENAI_API_KEY`. It is optional if there is a base URL.
        max_tokens: The most tokens in a reply. A model whose thinking uses them up is given 8,192 more from then on.
        temperature: The sampling temperature. It is left out if the model refuses it.
        timeout: The seconds to wait for a request.

    Raises:
        ModelError: There is neither a key nor a base URL. A call that fails also raises it.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        timeout: float = 300,
    ) -> None:
        self.name = name
        self._connection = Connection(name, base_url, api_key, timeout, f" To run it locally, write local:{name}.")
        # OpenAI's newer models refuse the old name, and some other servers know only that.
        cap = "max_tokens" if self._connection.base_url else "max_completion_tokens"
        options = {cap: max_tokens, "temperature": temperature}
        self._options: dict[str, Any] = {option: value for option, value in options.items() if value is not None}
        self._asked_for = max_tokens or inf
        self._demands = frozenset[str]()

    def __call__(self, messages: list[dict[str, Any]], tools: Sequence[Any] = ()) -> Reply:
        offered: dict[str, Any] = {"tools": [Tool.model_validate(tool).as_openai() for tool in tools]} if tools else {}
        usage = Usage()
        while True:
            options = self._options
            sent = meeting(self._demands, messages)
            if (response := self._request(messages=encodable(sent), **offered, **options)) is None:
                continue
            if not getattr(response, "choices", None):
                raise self._connection.error("sent no chat completion. Does the base URL end in /v1?")
            choice, used = response.choices[0], response.usage
            usage += (
                Usage.of_call(used.prompt_tokens, used.completion_tokens, used.total_tokens) if used else Usage(calls=1)
            )
            cap = next((name for name in _CAPS if options.get(name) == self._asked_for < ROOM_TO_THINK), None)
            if choice.finish_reason == "length" and cap and _was_thinking(response):
                self._options = options | {cap: options[cap] + ROOM_TO_THINK}
                continue
            calls = tuple(read_call(call.model_dump()) for call in choice.message.tool_calls or ())
            truncated = is_cut_short([choice.finish_reason]) or bool(getattr(choice.message, "refusal", None))
            return Reply(text=choice.message.content or "", usage=usage, tool_calls=calls, truncated=truncated)

    def _request(self, **request: Any) -> Any:
        """None if the model refused an option or the conversation's form. That isn't sent again."""
        import openai

        with self._connection.naming_errors():
            try:
                return self._connection.client.chat.completions.create(model=self.name, **request)
            except openai.BadRequestError as error:
                options, said = {name: request[name] for name in (*_CAPS, "temperature") if name in request}, str(error)
                cap = next((name for name in _CAPS if name in options), "")
                if cap == "max_tokens" and "max_completion_tokens" in said and not is_overflow(error):
                    options["max_completion_tokens"] = options.pop("max_tokens")
                elif cap and options[cap] > 2 * max(self._asked_for, 1024) and (cap in said or "completion" in said):
                    options[cap] //= 2  # the room that we added is more than it has
                elif (demands := after_refusal(self._demands, error)) != self._demands:
                    self._demands = demands
                elif "temperature" not in said or options.pop("temperature", None) is None:
                    raise
                self._options = options
                return None


class OpenAIEmbedder:
    """An embedding model behind an OpenAI-compatible API, for `embedder=`. With it, torch is never imported.

    `embedder="openai:NAME"` is the same as `OpenAIEmbedder("NAME")`.

    Args:
        name: The model's name on the server.
        base_url: The API's address. By default `OPENAI_BASE_URL`, or else OpenAI's own.
        api_key: By default `OPENAI_API_KEY`. It is optional if there is a base URL.

    Raises:
        ModelError: There is neither a key nor a base URL. A call that fails also raises it.
    """

    def __init__(self, name: str, *, base_url: str | None = None, api_key: str | None = None) -> None:
        self.name = f"openai:{name}"
        self._model, self._connection = name, Connection(name, base_url, api_key, timeout=60)
        self._batch = _TEXTS_A_REQUEST

    def __call__(self, texts: list[str]) -> list[list[float]]:
        vectors: list[list[float]] = []
        while batch := texts[len(vectors) : len(vectors) + self._batch]:
            vectors += self._request([text or " " for text in batch])  # an empty one is refused
        return vectors

    def _request(self, batch: list[str]) -> list[list[float]]:
        """Nothing if the server refused so many. The next batch is then half the size."""
        try:
            with self._connection.naming_errors():
                found = self._connection.client.embeddings.create(model=self._model, input=encodable(batch)).data
        except ModelError as error:
            if len(batch) == 1 or not is_bad_request(error):
                raise
            self._batch = len(batch) // 2
            return []
        if len(found) != len(batch):
            raise self._connection.error(f"sent {len(found)} embeddings for {len(batch)} texts.")
        # Gemini leaves out an index of 0, and some servers all of them.
        return [one.embedding for one in sorted(found, key=lambda one: one.index or 0)]


def _was_thinking(response: Any) -> bool:
    """Servers report thinking as a count of tokens, as a field of its own, or in the text."""
    message, details = response.choices[0].message, getattr(response.usage, "completion_tokens_details", None)
    apart = (getattr(message, name, None) for name in ("reasoning_content", "reasoning"))
    text = message.content or ""
    used = response.usage
    unlisted = used and (used.total_tokens or 0) > (used.prompt_tokens or 0) + (used.completion_tokens or 0)
    return bool(getattr(details, "reasoning_tokens", 0) or unlisted) or any(apart) or without_thinking(text) != text
