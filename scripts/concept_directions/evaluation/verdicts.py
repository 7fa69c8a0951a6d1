"""The parts of a row of the table `recommendations` that all uses share."""

from typing import Any

import numpy as np
import pandas as pd

from concept_directions.evaluation.fitted_study import Row

MAX_LISTED_SPLITS = 4


def get_test_row(table: pd.DataFrame, method: str, layer: int) -> pd.Series:
    return table[(table["split"] == "test") & (table["method"] == method) & (table["layer"] == layer)].iloc[0]


def describe_test_result(use: str, table: pd.DataFrame, best: pd.Series, metric: str) -> Row:
    test = get_test_row(table, best["method"], best["layer"])
    return {
        "use": use,
        "method": best["method"],
        "layer": best["layer"],
        "strength": np.nan,
        "metric": metric,
        "score": test[metric],
        "ci_low": test["ci_low"],
        "ci_high": test["ci_high"],
        "random": get_test_row(table, "Random", best["layer"])[metric],
    }


def decide_verdict(reason_if_usable: str, *conditions: tuple[Any, str]) -> Row:
    """Each condition is a truth value, and the reason to give if it is the first that is false."""
    failure = next((reason for holds, reason in conditions if not holds), None)
    return {"usable": failure is None, "reason": failure or reason_if_usable}


def list_splits(aurocs: pd.Series) -> str:
    """The first few names in the index of `aurocs`, each with its value, for use in a sentence."""
    listed = ", ".join(
        f"{name} (AUROC {auroc:.2f})" for name, auroc in aurocs.head(MAX_LISTED_SPLITS).items()
    )
    return listed + (
        f" and {len(aurocs) - MAX_LISTED_SPLITS} more" if len(aurocs) > MAX_LISTED_SPLITS else ""
    )
