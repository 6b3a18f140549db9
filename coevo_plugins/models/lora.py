"""Training a LoRA adapter on a local model, with TRL and PEFT. Importing this needs the `train` extra."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import peft
import psutil
import torch
import transformers as hf
import trl

from coevo_plugins.models.hub import from_cache_first
from coevo_plugins.models.local import Weights
from coevo_plugins.records.adapter import Reply
from coevo_plugins.records.base import explain
from coevo_plugins.records.errors import ModelError, SetupError

_RANK, _BATCH, _SAVE_EVERY = 16, 4, 5
_IMITATING, _REINFORCING = 1e-3, 1e-4  # learning rates
_OVERHEAD = 2  # for activations and logits, as a multiple of the weights
_IGNORED = -100  # transformers' label for a token that has no loss


class Sample(NamedTuple):
    prompt: list[dict[str, Any]]
    reply: str
    advantage: float = 1.0
    """Above 0 makes the reply more likely, and below 0 less."""


Play = Callable[[], tuple[Sequence[Sample], dict[str, float]]]
"""Makes one step's samples with the present weights. It also returns figures, which a checkpoint keeps."""


class Lora:
    def __init__(self, name: str, seed: int) -> None:
        self._name, self._seed, self._gpu = name, seed, torch.cuda.is_available()
        self._dtype = torch.bfloat16 if self._gpu and torch.cuda.is_bf16_supported() else torch.float32
        try:
            self._check_memory(from_cache_first(partial(hf.AutoConfig.from_pretrained, name)))
            self._tokenizer = from_cache_first(partial(hf.AutoTokenizer.from_pretrained, name))
            base = from_cache_first(partial(hf.AutoModelForCausalLM.from_pretrained, name, dtype=self._dtype))
        except SetupError:
            raise
        except (OSError, ValueError) as error:
            raise ModelError(f"Can't load {name} as a causal language model: {explain(error)}") from error
        hf.set_seed(seed)
        adapter = peft.LoraConfig(r=_RANK, lora_alpha=_RANK, target_modules="all-linear", task_type="CAUSAL_LM")
        self._model: Any = peft.get_peft_model(base, adapter)

    def _check_memory(self, config: Any) -> None:
        with torch.device("meta"):
            size = hf.AutoModelForCausalLM.from_config(config).num_parameters()
        needed = _OVERHEAD * size * self._dtype.itemsize
        if needed > (free := torch.cuda.mem_get_info()[0] if self._gpu else psutil.virtual_memory().available):
            raise SetupError(
                f"Training {self._name} takes about {needed / 1e9:.1f} GB of {'GPU ' * self._gpu}memory, and "
                f"{free / 1e9:.1f} GB is free. Choose a smaller model, or free some."
            )

    def chat(self, max_tokens: int, temperature: float = 0) -> Callable[[list[dict[str, str]]], Reply]:
        """It caches prompts, so ask for a new one after the weights have changed."""
        weights = Weights(self._name, self._model.get_base_model().eval(), self._tokenizer)
        return partial(weights.generate, max_tokens=max_tokens, temperature=temperature)

    @contextmanager
    def untrained(self) -> Iterator[None]:
        with self._model.disable_adapter():
            yield

    def fit(
        self, samples: Sequence[Sample], play: Play | None, steps: int, folder: Path, show: Callable[[int], object]
    ) -> list[dict[str, float]]:
        """Imitate the samples, or with `play` reinforce its own. It resumes from `folder`. Returns each step's log."""
        settings = trl.SFTConfig(
            output_dir=str(folder),
            max_steps=steps,
            per_device_train_batch_size=_BATCH,
            learning_rate=_REINFORCING if play else _IMITATING,
            max_length=None,
            bf16=self._dtype == torch.bfloat16,
            use_cpu=not self._gpu,
            activation_checkpointing=self._gpu,  # on a CPU, time is scarcer than memory
            save_steps=1 if play else _SAVE_EVERY,
            save_total_limit=2,
            logging_strategy="no",
            disable_tqdm=True,
            report_to="none",
            seed=self._seed,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        rows = datasets.Dataset.from_list([self._tokens(one) for one in samples])
        trainer = _Trainer(self._model, settings, train_dataset=rows, processing_class=self._tokenizer)
        trainer.play, trainer.tokens, trainer.show = play, self._tokens, show
        trainer.remove_callback(hf.PrinterCallback)
        # The state is written last, so a checkpoint without it was interrupted.
        whole = [one.parent for one in folder.glob("checkpoint-*/trainer_state.json") if one.stat().st_size]
        last = max(whole, key=lambda one: int(one.name.rpartition("-")[2]), default=None)
        try:
            trainer.train(resume_from_checkpoint=last and str(last))
        except (torch.OutOfMemoryError, MemoryError):
            raise SetupError(f"Training {self._name} ran out of memory. Choose a smaller model.") from None
        return list(trainer.state.log_history)

    def _tokens(self, sample: Sample) -> dict[str, list[int]]:
        """The prompt is encoded just as it will be in use."""
        prompt = Weights(self._name, self._model, self._tokenizer).encode(sample.prompt)
        reply = [*self._tokenizer.encode(sample.reply, add_special_tokens=False), self._tokenizer.eos_token_id]
        return {"input_ids": prompt + reply, "labels": [_IGNORED] * len(prompt) + reply}

    def save(self, folder: Path) -> None:
        """Merged, so that any tool can load it without PEFT. This ends training."""
        from_cache_first(lambda **_: self._model.merge_and_unload().save_pretrained(folder))
        self._tokenizer.save_pretrained(folder)


class _Trainer(trl.SFTTrainer):
    play: Play | None
    tokens: Callable[[Sample], dict[str, list[int]]]
    show: Callable[[int], object]
    _weight = 1.0

    def _send_telemetry(self) -> None:
        """TRL would otherwise report each run to the hub."""

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        self.show(self.state.global_step)
        if self.play is None:
            return super().training_step(model, inputs, num_items_in_batch)
        # REINFORCE: the gradient of a reply's likelihood, times its advantage.
        (samples, figures), loss = self.play(), torch.zeros((), device=self.args.device)
        self.state.log_history.append(figures)
        for sample in (one for one in samples if one.advantage):
            self._weight = sample.advantage / len(samples)
            loss += super().training_step(model, self.data_collator([self.tokens(sample)]))
        return loss

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        return self._weight * super().compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
