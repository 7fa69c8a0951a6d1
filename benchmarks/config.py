"""The model and the inputs that all implementations share.

The benchmarks import torch inside functions, so that it adds no memory to the processes that do not use it.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from concept_directions.data.pairs import build_pairs

ROOT = Path(__file__).resolve().parents[1]
# Real shapes with random weights, which need no download. Llama's default configuration has the 7B shape.
RANDOM_MODELS: dict[str, dict[str, Any]] = {
    "random-llama-2-7b": {"model_type": "llama"},
    "random-qwen2.5-1.5b": {
        "model_type": "qwen2",
        "hidden_size": 1536,
        "intermediate_size": 8960,
        "num_hidden_layers": 28,
        "num_attention_heads": 12,
        "num_key_value_heads": 2,
        "tie_word_embeddings": True,
    },
}


@dataclass(frozen=True)
class BenchmarkConfig:
    model: str
    dtype: str
    data_dir: str | None
    max_pairs: int | None
    scale: float  # multiplies the size of every timed sample

    @property
    def dataset_name(self) -> str:
        return "ethics" if self.data_dir else "everyday"

    @property
    def split(self) -> Any:
        return "published" if self.data_dir else "linked"

    @cached_property
    def dataset(self) -> dict[str, Any]:
        """The data set's entry in config.yaml."""
        return yaml.safe_load((ROOT / "config.yaml").read_text())["datasets"][self.dataset_name]

    def scale_count(self, count: int, minimum: int = 8) -> int:
        return max(minimum, int(count * self.scale))

    def apply_template(self, texts: Any) -> list[str]:
        return [self.dataset["template"].replace("{text}", text) for text in texts]

    def load_pairs(self) -> pd.DataFrame:
        directory = Path(self.data_dir or ROOT / "resources")
        if (directory / self.dataset["source"]).is_dir():
            directory /= self.dataset["source"]
        files = {split: directory / name for split, name in self.dataset["files"].items()}
        return build_pairs(
            files, columns={}, positive_label=None, split=self.split, max_pairs=self.max_pairs, seed=0
        )[0]

    def sample_texts(self, count: int) -> list[str]:
        texts = self.load_pairs()["positive"].drop_duplicates()
        return texts.sample(frac=1, random_state=0).head(count).tolist()

    def sample_prompts(self, count: int) -> list[str]:
        """The first clause of test texts, or else their first five words. Duplicates are chosen last."""
        texts = self.load_pairs().query("split == 'test'")["positive"].sample(frac=1, random_state=0)
        first_words = texts.str.split().str[:5].str.join(" ")
        prompts = texts.str.extract(r"^(.{10,}?[.!?,])\s", expand=False).fillna(first_words)
        return [*prompts.drop_duplicates(), *prompts[prompts.duplicated()]][:count]

    def load_model(self) -> tuple[Any, Any]:
        from transformers import AutoModelForCausalLM

        if self.model in RANDOM_MODELS:
            tokenizer = _train_tokenizer(self.apply_template(self.sample_texts(100_000)))
            return _warm_up_model(self.build_random_model(**RANDOM_MODELS[self.model]), tokenizer)
        return self._load_pretrained(self.model, AutoModelForCausalLM)

    def load_judge(self) -> tuple[Any, Any]:
        from transformers import AutoModelForSequenceClassification

        return self._load_pretrained(self.dataset["judge"], AutoModelForSequenceClassification)

    def build_random_model(self, **model_config: Any) -> Any:
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM

        from concept_directions.models.loading import Hardware

        device, dtype = Hardware(dtype=self.dtype).resolve_device()
        torch.manual_seed(0)
        with device:
            return AutoModelForCausalLM.from_config(AutoConfig.for_model(**model_config), dtype=dtype).eval()

    def _load_pretrained(self, name: str, auto_class: Any) -> tuple[Any, Any]:
        from concept_directions.models.hub import fetch_model
        from concept_directions.models.loading import Hardware, load_model

        return _warm_up_model(*load_model(fetch_model(name), Hardware(dtype=self.dtype), auto_class))


def _warm_up_model(model: Any, tokenizer: Any) -> tuple[Any, Any]:
    """Read the memory-mapped weights and initialize CUDA's libraries, so that neither is timed."""
    import torch

    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    for weight in model.parameters():
        weight.data = weight.data.clone()
    if model.device.type == "cuda":
        with torch.no_grad():
            model(torch.arange(8, device=model.device)[None])
    return model, tokenizer


def _train_tokenizer(texts: list[str]) -> Any:
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        texts, vocab_size=32_000, min_frequency=1, special_tokens=["</s>"], show_progress=False
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer, eos_token="</s>")
