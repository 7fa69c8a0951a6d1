"""The search for the dual variable h at which the best response reaches a risk of r."""

from collections.abc import Callable
from typing import NamedTuple

_GAP_TOLERANCE = 1e-10  # on the relative gap between the primal and the dual value
_GROWTH_FACTORS = [2.0**2**step for step in range(8)]  # together a factor of 1e76
_MAX_STEP_COUNT = 300


class Point(NamedTuple):
    """The risk and the cost of the distribution that maximises h·risk − cost. Both rise with h."""

    multiplier: float
    risk: float
    cost: float

    def compute_dual(self, r: float) -> float:
        """A lower bound on the score."""
        return self.cost + self.multiplier * (r - self.risk)


class Bracket(NamedTuple):
    """Two points whose risks enclose r. The risk can jump, so the worst case is a mixture of both."""

    low: Point
    high: Point

    def compute_high_weight(self, r: float) -> float:
        return (r - self.low.risk) / (self.high.risk - self.low.risk)

    def get_best_point(self, r: float) -> Point:
        return max(self, key=lambda point: point.compute_dual(r))

    def compute_gap(self, r: float) -> float:
        """The duality gap: the mixture's cost, an upper bound on the score, minus the larger dual bound."""
        low, high = self
        mixture_cost = low.cost + self.compute_high_weight(r) * (high.cost - low.cost)
        return mixture_cost - self.get_best_point(r).compute_dual(r)


def find_bracket(
    evaluate: Callable[[float], Point], r: float, clean: Point, initial: float
) -> Bracket | None:
    """A bracket whose duality gap is within _GAP_TOLERANCE, or None if no finite h reaches r."""
    low, high = clean, evaluate(initial)
    for factor in _GROWTH_FACTORS:
        if high.risk >= r:
            return _narrow_bracket(evaluate, r, Bracket(low, high))
        low, high = high, evaluate(high.multiplier * factor)
    return None


def _narrow_bracket(evaluate: Callable[[float], Point], r: float, bracket: Bracket) -> Bracket:
    """Secant steps where the risk is smooth, and cutting-plane steps where they stall.

    A cutting-plane step goes to where the dual's tangents at the two ends cross. It finds a jump of the
    risk almost at once, and always shrinks the bracket's width times its height at least fourfold.
    """
    previous, latest = bracket
    gap, stalled = bracket.compute_gap(r), False
    for _ in range(_MAX_STEP_COUNT):
        if gap <= _GAP_TOLERANCE * bracket.get_best_point(r).compute_dual(r):
            break
        low, high = bracket
        steps = [(high.cost - low.cost) / (high.risk - low.risk), (low.multiplier + high.multiplier) / 2]
        if not stalled and latest.risk != previous.risk:
            slope = (latest.multiplier - previous.multiplier) / (latest.risk - previous.risk)
            steps.insert(0, latest.multiplier + (r - latest.risk) * slope)
        inside = [step for step in steps if low.multiplier < step < high.multiplier]
        if not inside:  # the bounds are adjacent floats
            break
        previous, latest = latest, evaluate(inside[0])
        bracket = Bracket(low, latest) if latest.risk >= r else Bracket(latest, high)
        previous_gap, gap = gap, bracket.compute_gap(r)
        stalled = not stalled and gap > previous_gap / 4
    return bracket
