"""A connection to an OpenAI-compatible endpoint."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from coevo_plugins.records.errors import ModelError


class Connection:
    def __init__(self, model: str, base_url: str | None, api_key: str | None, timeout: float, hint: str = "") -> None:
        self.base_url = base_url or os.environ.get("OPENAI_BASE_URL")
        # A server of one's own seldom wants a key, but the SDK insists on one.
        key = api_key or os.environ.get("OPENAI_API_KEY") or ("none" if self.base_url else None)
        if key is None:
            raise ModelError(f"The model {model!r} needs OPENAI_API_KEY or a base URL.{hint}")
        self._model, self._key, self._timeout = model, key, timeout
        self._clients: dict[int, Any] = {}
        """By process, since a forked child must leave its parent's connections alone."""

    @property
    def client(self) -> Any:
        import openai

        if os.getpid() not in self._clients:
            made = openai.OpenAI(api_key=self._key, base_url=self.base_url, timeout=self._timeout)
            self._clients.setdefault(os.getpid(), made)
        return self._clients[os.getpid()]

    def error(self, problem: str) -> ModelError:
        url = self.client.base_url
        return ModelError(f"The model {self._model} at {url.scheme}://{url.netloc.decode()}{url.path} {problem}")

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        import openai

        try:
            yield
        except openai.OpenAIError as error:
            cause = str(error) if self._key == "none" else str(error).replace(self._key, "[key]")
            raise self.error(f"failed: {cause}") from None


def encodable(data: Any) -> Any:
    """Half an emoji, which JSON lets through, would make the SDK raise."""
    return json.loads(json.dumps(data, ensure_ascii=False).encode("utf-8", "replace"))
