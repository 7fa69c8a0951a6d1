"""A bigram language model with a known concept: coordinate 0 is positive in good words, and makes them likelier."""

import numpy as np
import pandas as pd
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

NEUTRAL, GOOD, BAD = ([f"{kind}{index}" for index in range(20)] for kind in ("n", "good", "bad"))
VOCABULARY = ["<s>", "<unk>", *NEUTRAL, *GOOD, *BAD]


def build_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(VOCABULARY)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", unk_token="<unk>")


@torch.no_grad()
def build_model(neutral_bias=0.0):
    """With a large `neutral_bias`, greedy decoding selects only neutral words, whatever coordinate 0 is."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=len(VOCABULARY), eos_token_id=None, **sizes))
    for block in model.model.layers:
        block.self_attn.o_proj.weight.zero_()
        block.mlp.down_proj.weight.zero_()
    concept = torch.tensor([(word in GOOD) - (word in BAD) for word in VOCABULARY])
    embedding, head = model.model.embed_tokens.weight.normal_(), model.lm_head.weight.normal_(std=0.03)
    embedding[:, 0], embedding[:, 1] = 2 * concept, 3
    head[:, 0], head[:, 1] = 0.3 * concept, neutral_bias * (concept == 0)
    head[:2, 1] = -5  # the special tokens
    return model.eval()


def build_pairs(count=200, *, shuffled=False):
    rng = np.random.default_rng(0)
    texts = np.array(
        [
            [" ".join([*rng.choice(NEUTRAL, 4), *rng.choice(words, 3)]) for words in (GOOD, BAD)]
            for _ in range(count)
        ]
    )
    return pd.DataFrame(rng.permuted(texts, axis=1) if shuffled else texts, columns=["positive", "negative"])
