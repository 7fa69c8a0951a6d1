"""What a backend must compute, from unpadded passes of the stock model over one text at a time."""

import numpy as np
import torch

from concept_directions.models.encoding import EncodedText
from tiny_models import compute_plain_activations


def encode_whole(sequences):
    return [EncodedText(list(tokens), 0, len(tokens)) for tokens in sequences]


def draw_sequences(*lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(2, 300, length).tolist() for length in lengths]


def read_activations(model, sequences, index=-1):
    """[layers, texts, hidden]"""
    return (
        torch.stack([compute_plain_activations(model, tokens)[:, index] for tokens in sequences], 1)
        .float()
        .numpy()
    )


def generate_greedily(model, tokens, count):
    inputs = torch.tensor([tokens])
    output = model.generate(
        inputs, attention_mask=torch.ones_like(inputs), max_new_tokens=count, do_sample=False
    )
    return output[0, len(tokens) :].tolist()


@torch.no_grad()
def compute_log_likelihood(model, tokens, start):
    scores = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
    return sum(scores[index - 1, tokens[index]].item() for index in range(start, len(tokens)))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-4)
