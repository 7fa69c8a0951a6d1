"""Validation of the solver's arguments. Arrays are copied, so mutating an argument cannot change a result."""

from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from concept_directions.errors import UserError
from concept_directions.solver.problem import Grid
from concept_directions.solver.reweighting import Divergence
from concept_directions.statistics.intervals import Floats


def validate_array(
    name: str,
    values: ArrayLike,
    axes: tuple[str, ...] | None = None,
    *,
    signed: bool = True,
    finite: bool = True,
) -> Floats:
    """Convert `values` to a non-empty float array without NaN, with one dimension per name in `axes`."""
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise UserError(f"`{name}` must be a number or a rectangular array of numbers: {error}") from error
    if array.size == 0:
        raise UserError(f"`{name}` is empty.")
    if axes is not None and array.ndim != len(axes):
        raise UserError(f"`{name}` must have shape [{', '.join(axes)}], not {list(array.shape)}.")
    minimum = array.min()
    if np.isnan(minimum):
        raise UserError(f"`{name}` contains NaN.")
    if not signed and minimum < 0:
        raise UserError(f"`{name}` must not be negative, but contains {minimum:g}.")
    if finite and np.isinf(array).any():
        raise UserError(f"`{name}` must be finite.")
    return array


def validate_candidates(costs: ArrayLike, losses: ArrayLike) -> tuple[Floats, Floats]:
    cost = validate_array("costs", costs, ("samples", "candidates"), signed=False, finite=False)
    loss = validate_array("losses", losses, ("samples", "candidates"))
    if cost.shape != loss.shape:
        raise UserError(f"`costs` has shape {list(cost.shape)}, but `losses` has shape {list(loss.shape)}.")
    invalid = np.flatnonzero(cost.min(axis=1) > 0)
    if len(invalid):
        raise UserError(f"Sample {invalid[0]} has no candidate of cost 0. Include the unchanged sample.")
    return cost, loss


def validate_grid(r: ArrayLike, theta1: ArrayLike, theta2: ArrayLike) -> tuple[Grid, tuple[int, ...]]:
    """The broadcast and flattened `r`, `theta1` and `theta2`, and their broadcast shape."""
    columns = [validate_array("r", r), _validate_price("theta1", theta1), _validate_price("theta2", theta2)]
    try:
        shape = np.broadcast(*columns).shape
    except ValueError as error:
        shapes = ", ".join(str(list(column.shape)) for column in columns)
        raise UserError(f"`r`, `theta1` and `theta2` must broadcast, but have shapes {shapes}.") from error
    return Grid(*(np.full(shape, column).ravel() for column in columns)), shape


def validate_divergence(divergence: str) -> None:
    if divergence not in get_args(Divergence):
        raise UserError(f"Unknown divergence {divergence!r}. Choose {' or '.join(get_args(Divergence))}.")


def _validate_price(name: str, values: ArrayLike) -> Floats:
    price = validate_array(name, values, finite=False)
    if price.min() <= 0:
        raise UserError(f"`{name}` must be above 0 (inf is allowed), but contains {price.min():g}.")
    return price
