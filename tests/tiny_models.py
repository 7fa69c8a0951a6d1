"""Randomly initialised models and a tokenizer, built without any download."""

from functools import cache

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

VOCABULARY_SIZE = 320
TEXTS = [
    "I went to the park and it was sunny.",
    "I went to the park and it rained all day long, so I walked home again.",
    "I went to the park",
    "We ate.",
    "I went to the shop.",
    "We ate.",
    "x",
    "NA 007 {x} {text} naïve",
]
CHAT = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{{ '\\n' }}{% endif %}"
)

_COMMON_OPTIONS = {
    "vocab_size": VOCABULARY_SIZE,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "initializer_range": 0.2,
}
LLAMA = _COMMON_OPTIONS | {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
}
_SIZES = {"hidden_size": 32, "num_hidden_layers": 3}
CONFIGS = {
    "gpt2": lambda: hf.GPT2Config(n_embd=32, n_layer=3, n_head=4, n_positions=512, **_COMMON_OPTIONS),
    "llama": lambda: hf.LlamaConfig(**LLAMA),
    "qwen": lambda: hf.Qwen3Config(**LLAMA),
    "gemma": lambda: hf.Gemma2Config(attn_logit_softcapping=1.0, attn_implementation="eager", **LLAMA),
    "neox": lambda: hf.GPTNeoXConfig(
        num_attention_heads=4, intermediate_size=64, **_SIZES, **_COMMON_OPTIONS
    ),
    "window": lambda: hf.MistralConfig(sliding_window=6, **LLAMA),
    "alibi": lambda: hf.BloomConfig(n_head=4, **_SIZES, **_COMMON_OPTIONS),
    "recurrent": lambda: hf.MambaConfig(state_size=4, **_SIZES, **_COMMON_OPTIONS),
    "hybrid": lambda: hf.Lfm2Config(layer_types=["conv", "full_attention", "conv"], **LLAMA),
}
PACKABLE = {"gpt2", "llama", "qwen", "gemma", "neox"}


def build_language_model(architecture="llama", seed=0):
    torch.manual_seed(seed)
    return hf.AutoModelForCausalLM.from_config(CONFIGS[architecture]()).eval()


def build_shared_key_model(config_class, **options):
    torch.manual_seed(0)
    config = config_class(
        **LLAMA,
        vocab_size_per_layer_input=VOCABULARY_SIZE,
        hidden_size_per_layer_input=4,
        num_kv_shared_layers=1,
        layer_types=["full_attention"] * 3,
        **options,
    )
    return hf.AutoModelForCausalLM.from_config(config).eval()


def build_classifier(labels=("NEGATIVE", "POSITIVE"), seed=0):
    torch.manual_seed(seed)
    config = hf.BertConfig(
        num_attention_heads=4,
        intermediate_size=64,
        id2label=dict(enumerate(labels)),
        **_SIZES,
        **_COMMON_OPTIONS,
    )
    return hf.AutoModelForSequenceClassification.from_config(config).eval()


@cache
def _train_tokenizer():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(TEXTS, trainer)
    return backend.to_str()


def build_tokenizer(single_template="<s> $A", **options):
    """It has a start token and a chat template, and no pad token."""
    backend = Tokenizer.from_str(_train_tokenizer())
    backend.post_processor = processors.TemplateProcessing(
        single=single_template, pair="<s> $A </s> $B", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    options = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": CHAT} | options
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **options)


def save_model(model, directory):
    model.save_pretrained(directory)
    build_tokenizer().save_pretrained(directory)
    return directory


def compute_plain_activations(model, tokens):
    """Each block's output [layers, tokens, hidden], from one unpadded forward pass."""
    blocks = next(
        module for module in model.modules() if isinstance(module, torch.nn.ModuleList) and len(module) == 3
    )
    outputs = []
    hooks = [
        block.register_forward_hook(
            lambda _block, _inputs, output: outputs.append(output[0] if isinstance(output, tuple) else output)
        )
        for block in blocks
    ]
    with torch.no_grad():
        model(torch.tensor([tokens]))
    for hook in hooks:
        hook.remove()
    return torch.cat(outputs)


def build_multimodal_model(architecture):
    """A wrapper around a text decoder with 3 blocks that run on text."""
    torch.manual_seed(0)
    vision = {"hidden_size": 16, "intermediate_size": 16}
    if architecture == "mistral3":
        vision |= {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 8}
        config = hf.Mistral3Config(text_config=LLAMA | {"model_type": "mistral"}, vision_config=vision)
    elif architecture == "qwen3_vl":
        rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
        vision |= {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": []}
        config = hf.Qwen3VLConfig(text_config=LLAMA | {"rope_parameters": rope}, vision_config=vision)
    else:
        text = LLAMA | {"num_hidden_layers": 4, "cross_attention_layers": [1], "pad_token_id": 2}
        vision |= {"num_hidden_layers": 1, "num_global_layers": 1, "attention_heads": 2, "image_size": 28}
        vision |= {"intermediate_layers_indices": [0], "vision_output_dim": 32}
        config = hf.MllamaConfig(text_config=text, vision_config=vision)
    return hf.AutoModelForImageTextToText.from_config(config).eval()
