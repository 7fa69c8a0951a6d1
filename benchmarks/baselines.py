"""Each step in plain scikit-learn and transformers, as in the post's notebooks."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import batched
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

type Continuation = tuple[list[int], list[int]]  # the tokens of a prompt, and the generated tokens


def randomize_signs(differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair in a random order, and whether its first text is the positive one."""
    labels = np.random.default_rng(len(differences)).random(len(differences)) < 0.5
    return np.where(labels[:, None], differences, -differences), labels


def fit_methods(positive: np.ndarray, negative: np.ndarray) -> tuple[dict[str, np.ndarray], StandardScaler]:
    differences, labels = randomize_signs(positive - negative)
    scaler = StandardScaler().fit(differences)
    differences, activations = scaler.transform(differences), np.vstack([positive, negative])
    activations = (activations - activations.mean(axis=0)) / scaler.scale_
    centres = KMeans(2, n_init=10, random_state=0).fit(activations).cluster_centers_
    random_vectors = np.random.default_rng(0).normal(size=(10, activations.shape[1]))
    unsigned = {
        "PCA": PCA(1, random_state=0).fit(activations).components_[0],
        "PCA_diffs": PCA(1, random_state=0).fit(differences).components_[0],
        "K-Means": centres[0] - centres[1],
        **{f"Random {index}": vector for index, vector in enumerate(random_vectors)},
    }
    directions = {}
    for name, vector in unsigned.items():
        projections = differences @ vector.astype(np.float32)[:, None]
        directions[name] = vector * np.sign(LogisticRegression().fit(projections, labels).coef_[0, 0])
    directions["ClassMeans"] = differences[labels].mean(axis=0) - differences[~labels].mean(axis=0)
    directions["LogReg"] = LogisticRegression(alpha=100).fit(differences, labels).coef_[0]
    return directions, scaler


def compute_probe_accuracy(erased_probe: np.ndarray, erased_test: np.ndarray) -> float:
    """Without centring or an intercept, which would fit only the noise of the random signs."""
    (probe, labels), (test, test_labels) = randomize_signs(erased_probe), randomize_signs(erased_test)
    scaler = StandardScaler(with_mean=False).fit(probe)
    classifier = LogisticRegression(alpha=100, fit_intercept=False).fit(scaler.transform(probe), labels)
    return float(classifier.score(scaler.transform(test), test_labels))


def read_last_tokens(model: Any, tokenizer: Any, sequences: Sequence[list[int]]) -> np.ndarray:
    """[layers, sequences, hidden], from one padded batch."""
    import torch

    batch = pad_on_right(model, tokenizer, sequences)
    with torch.inference_mode():
        states = model(**batch, output_hidden_states=True, use_cache=False).hidden_states[1:]
    indices = torch.arange(len(sequences)), batch["attention_mask"].sum(1) - 1
    return torch.stack([state[indices] for state in states]).float().cpu().numpy()


def generate_with_hook(
    model: Any,
    tokenizer: Any,
    prompts: list[str],
    layer: int,
    vectors: np.ndarray,
    token_count: int,
    batch_size: int,
) -> list[list[int]]:
    """Row i is `prompts[i]`, steered by `vectors[i]`."""
    import torch

    from concept_directions.models.blocks import get_decoder_blocks

    generated = []
    for start in range(0, len(prompts), batch_size):
        rows = slice(start, start + batch_size)
        batch = tokenizer(prompts[rows], padding=True, padding_side="left", return_tensors="pt")
        added = torch.tensor(vectors[rows, None]).to(model.device, model.dtype)
        with get_decoder_blocks(model)[layer].register_forward_hook(
            lambda _block, _inputs, hidden, added=added: hidden + added
        ):
            output = model.generate(
                **batch.to(model.device),
                max_new_tokens=token_count,
                do_sample=False,
                pad_token_id=tokenizer.pad_token_id,
            )
        generated += output[:, batch["input_ids"].shape[1] :].tolist()
    return generated


def compute_log_likelihoods(
    model: Any, tokenizer: Any, continuations: Sequence[Continuation], batch_size: int
) -> np.ndarray:
    """Of the generated tokens, given their prompt."""
    import torch

    totals = []
    for rows in batched(continuations, batch_size):
        batch = pad_on_right(model, tokenizer, [prompt + tokens for prompt, tokens in rows])
        with torch.inference_mode():
            logits = model(**batch, use_cache=False).logits[:, :-1].float()
        targets = batch["input_ids"][:, 1:]
        losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        losses = (losses.view_as(targets) * batch["attention_mask"][:, 1:]).cpu().numpy()
        totals += [-row[len(prompt) - 1 :].sum() for row, (prompt, _) in zip(losses, rows, strict=True)]
    return np.array(totals)


def compute_gradients(model: Any, tokenizer: Any, sequences: Sequence[list[int]]) -> np.ndarray:
    """Of each sequence's log-likelihood, by a vector added to each block's output: [layers, sequences, hidden]."""
    import torch

    from concept_directions.models.blocks import get_decoder_blocks

    batch, blocks = pad_on_right(model, tokenizer, sequences), get_decoder_blocks(model.requires_grad_(False))
    shape = len(blocks), len(sequences), 1, model.config.hidden_size
    vectors = torch.zeros(shape, device=model.device, dtype=model.dtype, requires_grad=True)
    with ExitStack() as hooks:
        for block, vector in zip(blocks, vectors, strict=True):
            hooks.enter_context(block.register_forward_hook(lambda *call, vector=vector: call[-1] + vector))
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        loss = model(**batch, labels=labels, use_cache=False).loss * batch["attention_mask"][:, 1:].sum()
    return -torch.autograd.grad(loss, vectors)[0][:, :, 0].float().cpu().numpy()


def calibrate_strengths(
    model: Any,
    tokenizer: Any,
    continuations: Sequence[Continuation],
    layer: int,
    vectors: np.ndarray,
    budget: float,
    tolerance: float,
) -> np.ndarray:
    """Rescale each vector, on the assumption that KL is quadratic, until its KL is within `tolerance` of `budget`."""
    import torch

    from concept_directions.models.blocks import get_decoder_blocks

    batch = pad_on_right(model, tokenizer, [prompt + tokens for prompt, tokens in continuations])
    mask = batch["attention_mask"][:, 1:].bool()
    for row, (prompt, _) in enumerate(continuations):
        mask[row, : len(prompt) - 1] = False

    @torch.inference_mode()
    def predict_tokens(vector: np.ndarray) -> Any:
        added = torch.tensor(vector).to(model.device, model.dtype)
        with get_decoder_blocks(model)[layer].register_forward_hook(lambda *call: call[-1] + added):
            return model(**batch, use_cache=False).logits[:, :-1][mask].float().log_softmax(-1)

    reference, strengths = predict_tokens(0 * vectors[0]), np.ones(len(vectors))
    for index, vector in enumerate(vectors):
        for _ in range(6):
            steered = predict_tokens(strengths[index] * vector)
            kl = torch.nn.functional.kl_div(steered, reference, reduction="batchmean", log_target=True).item()
            if abs(kl / budget - 1) <= tolerance:
                break
            strengths[index] *= (budget / kl) ** 0.5
    return strengths


def judge_texts(model: Any, tokenizer: Any, texts: Sequence[str], batch_size: int) -> np.ndarray:
    import torch

    with torch.inference_mode():
        batches = (
            tokenizer(list(rows), padding=True, return_tensors="pt").to(model.device)
            for rows in batched(texts, batch_size)
        )
        return torch.cat([model(**batch).logits for batch in batches]).float().softmax(-1)[:, 1].cpu().numpy()


def pad_on_right(model: Any, tokenizer: Any, sequences: Sequence[list[int]]) -> Any:
    return tokenizer.pad({"input_ids": list(sequences)}, padding_side="right", return_tensors="pt").to(
        model.device
    )
