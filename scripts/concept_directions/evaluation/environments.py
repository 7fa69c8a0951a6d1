"""How well does a direction transfer to an environment that its fit has not seen?"""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from concept_directions.directions.environments import get_environments
from concept_directions.directions.fitting import fit_methods
from concept_directions.evaluation.classification import build_classification_table
from concept_directions.evaluation.fitted_study import FittedStudy
from concept_directions.storage.results import Results

if TYPE_CHECKING:
    from concept_directions.config import Settings


def evaluate_environment_transfer(study: FittedStudy, settings: "Settings") -> Results:
    """Classification on `probe/NAME` and `test/NAME`, by directions that were fitted without the environment NAME.

    `probe/NAME` includes that environment's pairs of `fit`. With fewer than two environments the table is empty.
    """
    environments, splits = get_environments(study.pairs), study.pairs["split"]
    names, tables = pd.unique(environments[study.rows["fit"]]), []
    for name in names if len(names) > 1 else []:
        is_left_out = environments == name
        training = study.pairs.assign(split=splits.mask(is_left_out, ""))
        directions = fit_methods(training, study.activations, None, settings, study.thread_count)
        labels = splits.map({"fit": f"probe/{name}", "probe": f"probe/{name}", "test": f"test/{name}"})
        left_out = study.pairs.assign(split=labels.where(is_left_out))
        tables.append(build_classification_table(replace(study, pairs=left_out, directions=directions)))
    empty = pd.DataFrame(columns=["method", "layer", "split", "accuracy", "auroc"])
    return Results({"environment_transfer": pd.concat(tables) if tables else empty})
