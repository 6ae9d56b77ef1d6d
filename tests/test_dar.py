from collections import Counter

import numpy as np
import pytest

from thsub_engine import dar
from thsub_engine._core.errors import InputError, LimitError, QueryError

# The paper's apartments: price, distance and time of arrival. The third and fifth come twice.
PRICES = [200, 150, 25, 125, 100, 75, 115, 176, 25, 60, 186, 100]
DISTANCES = [0.5, 2, 15, 3.5, 5, 8, 2, 4, 15, 15, 2, 5]
TIMES = [1, 2, 3, 4, 6, 7, 8, 10, 12, 14, 16, 18]
APARTMENTS = np.column_stack([PRICES, DISTANCES])


def brute_force(points, members):
    members = members[~np.isnan(points[members]).any(axis=1)]
    a, b = points[members, None], points[members]
    return members[~((a <= b).all(axis=2) & (a < b).any(axis=2)).any(axis=0)].tolist()


def repeating(seed, columns):
    rng = np.random.default_rng(seed)
    objects = rng.choice([-np.inf, -0.0, 0, 1, 2, 3, 4, 5, 6, 7, np.inf], (40, columns))
    objects[0, 0] = np.nan
    return objects[rng.integers(0, 40, 300)], rng.integers(0, 100, 300)


def logged(points, times):
    log = dar.ComparisonLog()
    dar.window_skylines(points, times, 20, 15, log=log)
    return log


def test_the_papers_table():
    assert dar.skyline(APARTMENTS).positions.tolist() == [0, 2, 4, 5, 6, 8, 11]
    windows = dar.window_skylines(APARTMENTS, TIMES, 11, 7, start=0)
    assert {end: outcome.positions.tolist() for end, outcome in windows.items()} == {
        11: [0, 2, 4, 5, 6],
        18: [5, 6, 8],
        25: [9, 10, 11],
    }


def test_incomparable_objects_meet_once_each():
    outcome = dar.skyline([[i, -i, 0] for i in range(8)])
    assert (outcome.comparisons, outcome.column_comparisons, outcome.recalled) == (28, 84, 0)


@pytest.mark.parametrize("columns", [1, 2, 3, 10])
@pytest.mark.parametrize("min_lift", [0, 1])
def test_recalling_pairs_changes_no_answer(columns, min_lift):
    points, times = repeating(columns, columns)
    pairs = dar.FrequentPairs(logged(points[:200], times[::-1][:200]), min_lift=min_lift)
    plain, reduced = (dar.window_skylines(points, times, 40, 30, known, start=0) for known in (None, pairs))
    assert list(plain) == list(reduced) == [40, 70, 100]
    for end, outcome in reduced.items():
        expected = brute_force(points, np.flatnonzero((end - 40 <= times) & (times < end)))
        assert outcome.positions.tolist() == plain[end].positions.tolist() == expected
        assert outcome.comparisons + outcome.recalled == plain[end].comparisons
        assert outcome.recalled > 0


def test_every_logged_pair_is_recalled_in_either_order():
    points, log = np.array([[i, -i] for i in range(30)] + [[40, 40]]), dar.ComparisonLog()
    dar.skyline(points, log=log)
    pairs = dar.FrequentPairs(log, min_support=1, min_lift=0)
    assert dar.skyline(points[29::-1], pairs).comparisons == 0
    outcome = dar.skyline([[40, 40], [-0.0, 0]], pairs)
    assert (outcome.positions.tolist(), outcome.recalled) == ([1], 1)


@pytest.mark.parametrize(("support", "confidence", "lift"), [(2, 0, 1), (5, 0, 0), (1, 0.2, 0), (2, 0.1, 2)])
def test_apriori_agrees_with_the_definitions(support, confidence, lift):
    log = logged(*repeating(7, 3))
    together = Counter(frozenset(entry[:2]) for entry in log)
    alone = Counter(item for entry in log for item in set(entry[:2]))
    expected = {}
    for pair, count in together.items():
        rarer, commoner = min(alone[item] for item in pair), max(alone[item] for item in pair)
        measures = count, count / len(log), count / rarer, count * len(log) / (rarer * commoner)
        if count >= support and measures[2] >= confidence and measures[3] > lift:
            expected[pair] = measures
    rules = dar.FrequentPairs(log, min_support=support, min_confidence=confidence, min_lift=lift)
    assert 0 < len(rules) == len(expected) < len(together)
    assert {frozenset(rule[:2]): rule[3:] for rule in rules} == expected
    assert all(rule.confidence == rule.occurrences / alone[rule.first] for rule in rules)
    for first, second, relation, *_ in [*rules, *log]:
        assert relation == int(np.less(first, second).any()) - int(np.greater(first, second).any())


def test_nothing_in_gives_nothing_out():
    pairs = dar.FrequentPairs(dar.ComparisonLog())
    assert list(pairs) == []
    assert dar.skyline([], pairs).positions.tolist() == []
    assert dar.skyline([[1, 2], [2, 3]], pairs).positions.tolist() == [0]
    assert dar.window_skylines([], [], 2, 1) == {}


def test_windows_are_exact_and_cross_gaps():
    far = 1_800_000_000_000_000_000
    assert list(dar.window_skylines([[1], [2], [3]], [0, far, far + 1], 1, 1)) == [1, far + 1, far + 2]
    assert list(dar.window_skylines([[1], [2]], [0.0, 0.3], 0.1, 0.1)) == [0.1, 0.4]


def test_a_full_log_keeps_its_earlier_windows():
    log = dar.ComparisonLog(limit=2)
    dar.skyline([[1, 2], [2, 1]], log=log)
    with pytest.raises(LimitError, match="full"):
        dar.skyline(APARTMENTS, log=log)
    assert list(log) == [((1, 2), (2, 1), 0)]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda log: dar.skyline([[1, 2, 3]], log=log), InputError, "3 columns, and the log 2"),
        (lambda log: dar.skyline([[1]], dar.FrequentPairs(log)), InputError, "and the frequent pairs 2"),
        (lambda log: dar.window_skylines([[1]], [np.nan], 2, 1), InputError, "finite"),
        (lambda log: dar.window_skylines([[1]], [1, 2], 2, 1), InputError, "one for each"),
        (lambda log: dar.window_skylines([[1]], [1], 1, 2), QueryError, "slide <= size"),
        (lambda log: dar.window_skylines([[1]], [1], 2, 1, start="0"), QueryError, "start"),
        (lambda log: dar.FrequentPairs(log, min_lift=np.nan), QueryError, "min_lift"),
        (lambda log: dar.ComparisonLog(-1), QueryError, "limit"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(logged(*repeating(1, 2)))
