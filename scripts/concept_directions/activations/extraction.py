"""Run texts through the model, and keep their activations in memory or stream them to disk."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from concept_directions.activations.store import (
    Activations,
    LayerActivations,
    load_parts,
    save_activations,
    save_part,
)
from concept_directions.activations.study_model import StudyModel
from concept_directions.activations.texts import DistinctTexts
from concept_directions.models.backend import Intervention
from concept_directions.progress import show_progress

_TEXTS_PER_PART = 2048


def read_pairs(
    model: StudyModel, pairs: pd.DataFrame, intervention: Intervention = nullcontext
) -> Activations:
    texts = DistinctTexts.from_pairs(pairs)
    values = np.empty((model.plan["layers"], len(texts.table), model.plan["hidden"]), np.float32)
    for rows, part in _read_parts(model, texts.get_rows, range(len(texts.table)), intervention):
        values[:, rows.start : rows.stop] = part
    return Activations(
        model.backend.describe_model(),
        lambda layer: LayerActivations(values[layer], texts.positive, texts.negative),
    )


def extract_pairs(model: StudyModel, pairs: pd.DataFrame, directory: Path) -> None:
    """As `save_activations(read_pairs(model, pairs), directory)`, in memory that does not grow with `pairs`."""
    texts = DistinctTexts.from_pairs(pairs)
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory) as parts:
        extract_shard(model, texts.get_rows, range(len(texts.table)), Path(parts))
        save_activations(load_parts([parts], texts.positive, texts.negative), directory)


def extract_shard(
    model: StudyModel, load_texts: Callable[[range], pd.DataFrame], rows: range, directory: Path
) -> None:
    """One part is written while the next one is computed."""
    directory.mkdir(parents=True, exist_ok=True)
    provenance, pending = model.backend.describe_model(), list[Future]()
    with ThreadPoolExecutor(1) as pool:
        for part, values in _read_parts(model, load_texts, rows):
            pending.append(pool.submit(save_part, directory, part.start, values, provenance))
            if len(pending) > 1:
                pending.pop(0).result()
    for future in pending:
        future.result()


def _read_parts(
    model: StudyModel,
    load_texts: Callable[[range], pd.DataFrame],
    rows: range,
    intervention: Intervention = nullcontext,
) -> Iterator[tuple[range, np.ndarray]]:
    with show_progress("Activations", total=len(rows)) as bar:
        for start in range(0, len(rows), _TEXTS_PER_PART):
            part = rows[start : start + _TEXTS_PER_PART]
            encoded = model.encode_rows(load_texts(part))
            yield (
                part,
                model.backend.read_activations(encoded, model.plan["position"], intervention, bar.update),
            )
