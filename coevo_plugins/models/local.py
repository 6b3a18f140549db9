"""A model that runs in this process, with no key and no server."""

import copy
import os
import threading
from collections import deque
from functools import cache
from inspect import signature
from typing import Any

from coevo_plugins import forks
from coevo_plugins.models.hub import from_cache_first
from coevo_plugins.records.adapter import Reply
from coevo_plugins.records.base import Usage, explain
from coevo_plugins.records.errors import ModelError

_PROMPTS_KEPT = 8


class LocalModel:
    """A transformers model that runs in this process. Call it with chat messages to get a `Reply`.

    It loads on the first call, which raises `ModelError` if it can't.

    Args:
        name: A model's name on the Hugging Face hub, or its folder.
        max_tokens: The most tokens in a reply.
        temperature: The sampling temperature. 0 means greedy decoding.
    """

    def __init__(self, name: str, *, max_tokens: int = 256, temperature: float = 0) -> None:
        self.name = name
        self._max_tokens = max_tokens
        self._temperature = temperature
        self._weights = _weights(os.path.expanduser(name))

    def __call__(self, messages: list[dict[str, str]]) -> Reply:
        return self._weights.generate(messages, self._max_tokens, self._temperature)


class Weights:
    def __init__(self, name: str, model: Any = None, tokenizer: Any = None) -> None:
        self._name, self._model, self._tokenizer = name, model, tokenizer
        self._prompts: deque[tuple[list[int], Any]] = deque(maxlen=_PROMPTS_KEPT)
        self._lock = threading.Lock()

    def generate(self, messages: list[dict[str, str]], max_tokens: int, temperature: float) -> Reply:
        import torch

        with forks.delayed(), self._lock, torch.inference_mode():
            if self._model is None:
                self._load()
            prompt = self.encode(messages)
            causal = not self._model.config.is_encoder_decoder
            ids = torch.tensor([prompt], device=self._model.device)
            # transformers has renamed it.
            kept = "past_key_values" if "past_key_values" in signature(self._model.forward).parameters else "cache"
            output = self._model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                **({kept: self._resume(prompt)} if causal else {}),
                max_new_tokens=max_tokens,
                **({"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}),
                return_dict_in_generate=True,
            )
            if causal and not any(getattr(output[kept], "is_sliding", [True])):
                self._prompts.append((prompt, output[kept]))
            new = output.sequences[0, len(prompt) if causal else 1 :].tolist()
            return Reply(
                text=self._tokenizer.decode(new, skip_special_tokens=True).strip(),
                usage=Usage(calls=1, prompt_tokens=len(prompt), completion_tokens=len(new)),
                truncated=len(new) >= max_tokens and new[-1] != self._tokenizer.eos_token_id,
            )

    def encode(self, messages: list[dict[str, str]]) -> list[int]:
        if self._tokenizer.chat_template:
            chat = self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
            return list(chat["input_ids"])
        labels = {"user": "Input: {}\nOutput:", "assistant": " {}\n\n"}
        text = "".join(labels.get(m["role"], "{}\n\n").format(m["content"]) for m in messages)
        return list(self._tokenizer(text)["input_ids"])

    def _resume(self, prompt: list[int]) -> Any:
        """The attention cache of the longest prefix seen lately. On a CPU, reading the prompt is most of the cost."""
        shared = [(_shared_length(prompt[:-1], seen), kept) for seen, kept in self._prompts]
        length, kept = max(shared, key=lambda pair: pair[0], default=(0, None))
        if kept is None or not length:
            return None
        resumed = copy.deepcopy(kept)
        if surplus := resumed.get_seq_length() - length:
            resumed.crop(-surplus)
        return resumed

    def _load(self) -> None:
        import torch
        import transformers as hf

        def load(**options: Any) -> tuple[Any, Any]:
            config = hf.AutoConfig.from_pretrained(self._name, **options)
            kind = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
            # Half precision is several times slower on most CPUs.
            model = kind.from_pretrained(self._name, dtype=torch.float32, **options)
            return hf.AutoTokenizer.from_pretrained(self._name, **options), model.eval()

        try:
            self._tokenizer, self._model = from_cache_first(load)
        except Exception as error:
            raise ModelError(f"Can't load {self._name} from the hub or a folder: {explain(error)}") from error


def _shared_length(a: list[int], b: list[int]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


@cache
def _weights(name: str) -> Weights:
    return Weights(name)
