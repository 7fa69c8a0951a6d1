import numpy as np
import pytest
from scipy import stats

from concept_directions.errors import UserError
from concept_directions.statistics.intervals import Links, estimate_mean, estimate_proportion

REPLICATE_COUNT = 3000


def measure_coverage(estimate, true_value):
    return np.mean((estimate.low <= true_value) & (true_value <= estimate.high))


def simulate_groups(rng, groups, correlation=0.5):
    """Standard normal values [replicates, n] in groups of one to eight."""
    labels = np.repeat(np.arange(groups), rng.integers(1, 9, groups))
    group_effects = rng.normal(size=(REPLICATE_COUNT, groups))[:, labels]
    noise = rng.normal(size=group_effects.shape)
    return np.sqrt(correlation) * group_effects + np.sqrt(1 - correlation) * noise, Links.from_labels(labels)


def simulate_shared_texts(rng):
    """Standard normal values that depend on a group and on both texts of a pair."""
    n = 800
    groups, first = np.arange(n) // 2, rng.integers(0, 400, n)
    second = (first + rng.integers(1, 400, n)) % 400
    group_effects, text_effects = rng.normal(size=(2, REPLICATE_COUNT, 400))
    values = (
        group_effects[:, groups]
        + text_effects[:, first]
        + text_effects[:, second]
        + rng.normal(size=(REPLICATE_COUNT, n))
    )
    return values / 2, Links.from_labels(groups, first, second)


@pytest.mark.parametrize("seed", range(20))
def test_variance_is_the_sum_over_linked_samples(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 40)
    groups = rng.integers(0, rng.integers(1, 60), n)
    first, second = rng.integers(0, rng.integers(1, 60), (2, n))
    texts = [{a, b} for a, b in zip(first, second, strict=True)]
    linked = (groups[:, None] == groups) | np.array([[bool(a & b) for a in texts] for b in texts])
    values = rng.normal(3, 1, (2, 3, n))
    centred = values - values.mean(axis=-1, keepdims=True)

    links = Links.from_labels(groups, [f"text {a}" for a in first], [f"text {b}" for b in second])

    expected = np.einsum("...i,ij,...j", centred, linked, centred) / n**2
    np.testing.assert_allclose(links.compute_variance(values), expected, atol=1e-14)
    assert links.effective_groups == pytest.approx(n**2 / linked.sum())


def test_storage_stays_linear_when_a_text_is_shared_by_thousands():
    n = 50_000
    links = Links.from_labels(np.arange(n) % 2, np.full(n, -1), np.arange(n))
    assert links.cells.nnz <= 3 * n
    assert links.effective_groups == 1


def test_texts_shared_within_a_group_add_no_cells():
    assert Links.from_labels([0, 0, 1, 2], list("aacd"), list("bbef")).cells.shape[0] == 1


def test_independent_mean_is_students_interval():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    assert estimate_mean(values, Links.create_independent(12), confidence=0.9)[1:] == pytest.approx(expected)


def test_independent_proportion_is_wilsons_interval():
    expected = stats.binomtest(800, 1000).proportion_ci(method="wilson")
    estimate = estimate_proportion(np.arange(1000) < 800, Links.create_independent(1000))
    assert estimate == pytest.approx((0.8, *expected), abs=1e-4)
    assert all(isinstance(number, float) for number in estimate)


@pytest.mark.parametrize(
    "simulate", [lambda rng: simulate_groups(rng, 200), simulate_shared_texts], ids=["groups", "texts"]
)
def test_coverage_is_nominal_and_needs_the_links(simulate):
    values, links = simulate(np.random.default_rng(0))
    unlinked = Links.create_independent(len(links))
    assert 0.93 <= measure_coverage(estimate_mean(values, links), 0) <= 0.97
    assert measure_coverage(estimate_mean(values, unlinked), 0) < 0.85
    for accuracy in (0.5, 0.8, 0.95):
        outcomes = values < stats.norm.ppf(accuracy)
        assert 0.93 <= measure_coverage(estimate_proportion(outcomes, links), accuracy) <= 0.97
        assert measure_coverage(estimate_proportion(outcomes, unlinked), accuracy) < 0.91


def test_ties_narrow_the_interval_without_losing_coverage():
    values, links = simulate_groups(np.random.default_rng(1), 200)
    outcomes = (values < stats.norm.ppf(0.2)) / 2 + (values < stats.norm.ppf(0.95)) / 2
    assert 0.93 <= measure_coverage(estimate_proportion(outcomes, links), 0.575) <= 0.97


@pytest.mark.parametrize("groups", [10, 30])
@pytest.mark.parametrize("correlation", [0, 0.5, 1])
def test_small_samples_are_covered(groups, correlation):
    values, links = simulate_groups(np.random.default_rng(groups), groups, correlation)
    assert measure_coverage(estimate_mean(values, links), 0) >= 0.9
    for accuracy in (0.5, 0.9, 0.97, 0.995):
        assert (
            measure_coverage(estimate_proportion(values < stats.norm.ppf(accuracy), links), accuracy) >= 0.9
        )


@pytest.mark.parametrize("n", [10, 30, 100])
def test_exact_coverage_of_independent_outcomes_is_bounded_below(n):
    counts = np.arange(n + 1)
    _, low, high = estimate_proportion(np.arange(n) < counts[:, None], Links.create_independent(n))
    true_value = np.linspace(0.001, 0.999, 999)[:, None]
    covered = (stats.binom.pmf(counts, n, true_value) * ((low <= true_value) & (true_value <= high))).sum(
        axis=1
    )
    assert covered.min() >= 0.92


def test_effective_size_at_perfect_accuracy_is_the_group_count():
    value, low, high = estimate_proportion(np.ones(200), Links.from_labels(np.arange(200) // 10))
    assert value == high == 1
    assert low == pytest.approx(estimate_proportion(np.ones(20), Links.create_independent(20)).low)
    assert 0.75 < low < 0.9


def test_one_group_gives_the_widest_interval():
    links = Links.from_labels(["a"] * 4)
    assert estimate_proportion([1, 0, 1, 1], links) == (0.75, 0, 1)
    assert estimate_mean([1, 2, 3, 2], links) == (2, -np.inf, np.inf)


def test_a_negative_variance_still_gives_an_interval():
    links, values = Links.from_labels(range(6), range(6), range(1, 7)), [1, -1] * 3
    assert links.compute_variance(values) < 0
    assert estimate_mean(values, links).high > 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Links.create_independent(0), "at least one"),
        (lambda: Links.from_labels([]), "one label per sample"),
        (lambda: Links.from_labels([1, np.nan]), "missing"),
        (lambda: Links.from_labels([1, 2], ["a"], ["b"]), "2 group labels but 1"),
        (lambda: Links.from_labels([1, 2], ["a", "c"], ["b"]), "differ in number"),
        (lambda: estimate_mean([1, 2, 3], Links.create_independent(2)), "describe 2 samples"),
        (lambda: estimate_mean([1, np.nan], Links.create_independent(2)), "finite"),
        (lambda: estimate_mean([1, 2], Links.create_independent(2), confidence=95), "confidence"),
        (lambda: estimate_proportion([1, 2], Links.create_independent(2)), "between 0 and 1"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(UserError, match=message):
        call()
