"""Any OpenAI-compatible endpoint."""

import json
import os
from collections.abc import Sequence
from typing import Any

from coevo_plugins.records.adapter import Reply
from coevo_plugins.records.base import Usage
from coevo_plugins.records.chat import read_call
from coevo_plugins.records.errors import ModelError
from coevo_plugins.records.trace import Tool


class OpenAIModel:
    """A chat model behind an OpenAI-compatible API. Call it with chat messages to get a `Reply`.

    Args:
        name: The model's name on the server.
        base_url: The API's address. By default `OPENAI_BASE_URL`, or else OpenAI's own.
        api_key: By default `OPENAI_API_KEY`. It is optional if there is a base URL.
        max_tokens: The most tokens in a reply. By default, the server decides.
        temperature: The sampling temperature. By default, the server decides.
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
        base_url = base_url or os.environ.get("OPENAI_BASE_URL")
        # A server of one's own seldom wants a key, but the SDK insists on one.
        key = api_key or os.environ.get("OPENAI_API_KEY") or ("none" if base_url else None)
        if key is None:
            raise ModelError(
                f"The model {name!r} needs OPENAI_API_KEY or a base URL. To run it locally, write local:{name}."
            )
        self._key, self._base_url, self._timeout = key, base_url, timeout
        # OpenAI's newer models refuse the old name, and some other servers know only that.
        options = {"max_tokens" if base_url else "max_completion_tokens": max_tokens, "temperature": temperature}
        self._options = {option: value for option, value in options.items() if value is not None}
        self._clients: dict[int, Any] = {}
        """By process, since a forked child must leave its parent's connections alone."""

    def __call__(self, messages: list[dict[str, Any]], tools: Sequence[Any] = ()) -> Reply:
        import openai

        if (client := self._clients.get(os.getpid())) is None:
            client = openai.OpenAI(api_key=self._key, base_url=self._base_url, timeout=self._timeout)
            client = self._clients.setdefault(os.getpid(), client)
        url = client.base_url
        place = f"{self.name} at {url.scheme}://{url.netloc.decode()}{url.path}"
        offered: dict[str, Any] = {"tools": [Tool.model_validate(tool).as_openai() for tool in tools]} if tools else {}
        try:
            response = client.chat.completions.create(
                model=self.name, messages=_encodable(messages), **offered, **self._options
            )
        except openai.OpenAIError as error:
            cause = str(error) if self._key == "none" else str(error).replace(self._key, "[key]")
            raise ModelError(f"The model {place} failed: {cause}") from None
        if not getattr(response, "choices", None):
            raise ModelError(f"The model {place} sent no chat completion. Does the base URL end in /v1?")
        choice, used = response.choices[0], response.usage
        prompt, completion = (used.prompt_tokens or 0, used.completion_tokens or 0) if used else (0, 0)
        return Reply(
            text=choice.message.content or "",
            usage=Usage(calls=1, prompt_tokens=prompt, completion_tokens=completion),
            tool_calls=tuple(read_call(call.model_dump()) for call in choice.message.tool_calls or ()),
            truncated=choice.finish_reason == "length",
        )


def _encodable(messages: Any) -> Any:
    """Half an emoji, which JSON lets through, would make the SDK raise."""
    return json.loads(json.dumps(messages, ensure_ascii=False).encode("utf-8", "replace"))
