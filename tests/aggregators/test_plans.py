import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thsub_engine import BoundedSum, InputError, QueryError, TopK
from thsub_engine.aggregators import Aggregator, cancellation, network, plan, sumdiff

STRATEGIES = ["max-gain", "min-cost", "per-item"]
quick = settings(max_examples=40)


def total(weights, within):
    return BoundedSum(weights, of="x", within=within)


def fresh(name, items, **factors):
    return Aggregator(name, dict.fromkeys(items, 0.0), **factors)


def walks(items, ticks, seed=0):
    rng = np.random.default_rng(seed)
    return {item: rng.normal(size=ticks).cumsum() for item in items}


def layout(chosen):
    return {part.aggregator.name: "".join(sorted(part.weights)) for part in chosen.subqueries}


def held(values, within):
    """What the far end of a link has at each tick, and how many messages that took."""
    copies, messages = [], 0
    for value in values:
        moved = not copies or abs(value - copies[-1]) > within
        copies.append(value if moved else copies[-1])
        messages += moved
    return copies, messages


def by_hand(chosen, values):
    copies, messages = [], 0
    for part in chosen.subqueries:
        views = [w * np.array(held(values[i], part.aggregator.staleness[i])[0]) for i, w in part.weights.items()]
        copy, sent = held([math.fsum(terms) for terms in zip(*views, strict=True)], part.slack)
        copies.append(copy)
        messages += sent
    return np.sum(copies, axis=0), messages


@st.composite
def cases(draw):
    """Weights of either sign, stale aggregators, a bound from the tightest upwards, and values with jumps."""
    weights = draw(st.dictionaries(st.sampled_from("abcdef"), st.sampled_from([1, -1, 0.3, -2.5, 7]), min_size=1))
    staleness = st.sampled_from([0, 0.1, 0.5, 1, 4])
    offers = draw(st.lists(st.dictionaries(st.sampled_from("abcdefg"), staleness), min_size=1, max_size=4))
    for item in weights:
        draw(st.sampled_from(offers)).setdefault(item, draw(staleness))
    tightest = sum(abs(w) * min(offer.get(item, math.inf) for offer in offers) for item, w in weights.items())
    within = tightest + draw(st.sampled_from([0, 1e-9, 0.5, 3, 40]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    values = {item: rng.choice([0, 0.1, -0.1, 0.5, -0.5, 1, -1, 9], 90).cumsum() for item in weights}
    return total(weights, within), [Aggregator(*named) for named in enumerate(offers)], values, tightest


def error_of(reported, query, values):
    return np.abs(reported - sum(weight * values[item] for item, weight in query.weights.items())).max()


@quick
@given(cases(), st.sampled_from(STRATEGIES), st.booleans())
def test_a_plan_is_found_if_one_exists_and_keeps_its_bound(case, strategy, refine):
    query, aggregators, values, _ = case
    chosen = plan(query, aggregators, {item: x[:30] for item, x in values.items()}, strategy, refine=refine)
    assert sorted(term for part in chosen.subqueries for term in part.weights.items()) == sorted(query.weights.items())
    assert all(part.slack >= 0 for part in chosen.subqueries)
    assert sum(part.bound for part in chosen.subqueries) == pytest.approx(query.within, rel=1e-12)
    outcome = chosen.replay(values)
    reported, messages = by_hand(chosen, values)
    assert outcome.messages == messages
    np.testing.assert_allclose(outcome.reported, reported, rtol=0, atol=1e-10)
    assert outcome.worst_error == pytest.approx(error_of(outcome.reported, query, values), abs=1e-10)
    assert outcome.worst_error <= query.within + 1e-10


@quick
@given(cases(), st.sampled_from(STRATEGIES))
def test_the_bound_holds_through_replanning_and_new_aggregators(case, strategy):
    query, aggregators, values, _ = case
    thirds = [{item: x[start : start + 30] for item, x in values.items()} for start in (0, 30, 60)]
    running = plan(query, aggregators, walks(values, 30), strategy).start()
    outcomes = [running.feed(thirds[0])]
    running.replan(thirds[0])
    outcomes.append(running.feed(thirds[1]))
    assert running.replan(thirds[1], [*aggregators[::-1], fresh("new", "abc")])
    outcomes.append(running.feed(thirds[2]))
    assert error_of(np.concatenate([o.reported for o in outcomes]), query, values) <= query.within + 1e-10
    assert running.messages == sum(outcome.messages for outcome in outcomes)


@quick
@given(cases().filter(lambda case: case[3] > 0))
def test_a_bound_under_the_tightest_is_refused_with_one_that_works(case):
    query, aggregators, values, tightest = case
    with pytest.raises(QueryError, match="tightest bound possible") as refusal:
        plan(total(query.weights, tightest * 0.999999), aggregators, values)
    named = float(str(refusal.value).split()[-1])
    assert named == pytest.approx(tightest)
    assert plan(total(query.weights, named), aggregators, values, exponent=0.5).within == named


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_ticks_singly_in_blocks_and_all_at_once_are_the_same(strategy, monkeypatch):
    values = {item: x.round() for item, x in walks("abc", 80).items()}
    aggregators = [Aggregator("p", {"a": 0.5, "b": 1}), Aggregator("q", {"c": 0.2})]
    chosen = plan(total({"a": 1, "b": -2, "c": 0.3}, 6), aggregators, values, strategy)
    whole, running = chosen.replay(values), chosen.start()
    moved = [{item: x[t] for item, x in values.items() if t == 0 or x[t] != x[t - 1]} for t in range(80)]
    assert [running.update(tick) for tick in moved] == whole.reported.tolist()
    assert (running.messages, running.reported) == (whole.messages, whole.reported[-1])
    monkeypatch.setattr(network, "BLOCK", 20)
    assert chosen.replay(values).reported.tolist() == whole.reported.tolist()


def test_sumdiff_and_cancellation():
    history = {"a": [0, 2, 1, 4], "b": [5, 3, 4, 4], "still": [1, 1, 1, 1]}
    assert sumdiff(history, {"a": -2}) == 12
    assert sumdiff(history, {"a": 1, "b": 1}) == 3
    assert cancellation(history, {"a": 1, "b": 1}) == pytest.approx(2 / 3)
    assert cancellation(history, {"a": 1, "b": -1}) == cancellation(history, {"still": 1}) == 0


def test_slack_follows_sumdiff_to_the_exponent_above_each_floor():
    history = {"a": [0, 1, 0], "b": [0, 8, 0]}
    aggregators = [Aggregator("p", {"a": 3}), Aggregator("q", {"b": 1})]
    chosen = plan(total({"a": -1, "b": 1}, 10), aggregators, history, exponent=1 / 3)
    assert [part.bound for part in chosen.subqueries] == pytest.approx([3 + 2, 1 + 4])


def test_the_exponent_is_the_one_that_does_best_on_the_history():
    history = {item: x * 4**i for i, (item, x) in enumerate(walks("abcd", 3000).items())}
    arguments = total(None, 600), [fresh("p", "abcd")], history, "per-item"
    sent = {e: plan(*arguments, exponent=e).replay(history).messages for e in (1 / 3, 1 / 2, 2 / 3)}
    assert len(set(sent.values())) == 3
    assert plan(*arguments).exponent == min(sent, key=sent.get)


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("strategy", ["max-gain", "min-cost"])
def test_items_that_cancel_are_kept_together(strategy, refine):
    history = walks("ab", 300) | {"c": -walks("ab", 300)["a"]}
    aggregators = [fresh("p", "ab"), fresh("q", "ac")]
    assert layout(plan(total(None, 5), aggregators, history, strategy, refine=refine)) == {"p": "b", "q": "ac"}


def test_min_cost_starts_from_quiet_items_and_max_gain_from_those_that_cancel():
    a, b, c = walks("abc", 300).values()
    arguments = total(None, 5), [fresh("p", "ab"), fresh("q", "bc")], {"a": a / 1e4, "b": b, "c": c / 10 - 9 * b}
    assert layout(plan(*arguments, "min-cost", refine=False)) == {"p": "ab", "q": "c"}
    assert layout(plan(*arguments, "max-gain", refine=False)) == {"p": "a", "q": "bc"}


def test_a_stale_aggregator_is_used_only_when_the_bound_has_room():
    aggregators = [Aggregator("stale", dict.fromkeys("abc", 1)), *(fresh(item, item) for item in "abc")]
    assert layout(plan(total(None, 30), aggregators, walks("abc", 300))) == {"stale": "abc"}
    assert layout(plan(total(None, 0.9), aggregators, walks("abc", 300))) == {"a": "a", "b": "b", "c": "c"}


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (fresh("better", "a", dependents=1, delay=9), fresh("worse", "a", dependents=2)),
        (fresh("better", "a", delay=1), fresh("worse", "a", delay=2)),
        (fresh("better", "a", dependents=9), Aggregator("worse", {"a": 0.01})),
        (Aggregator("better", {"a": 0, "b": 99}, dependents=9), fresh("worse", "axyz")),
    ],
)
def test_delay_factors_decide_between_equally_cheap_aggregators(strategy, better, worse):
    for aggregators in itertools.permutations([better, worse, fresh("other", "b")]):
        chosen = plan(total(None, 5), aggregators, walks("ab", 50), strategy)
        assert layout(chosen) == {"better": "a", "other": "b"}


def test_replanning_follows_a_change_of_dynamics_and_ignores_none():
    a, b = walks("ab", 3000).values()
    values = {"a": a, "b": b, "c": np.r_[-a[:1000], -b[1000:]]}
    aggregators = [fresh("p", "ac"), fresh("q", "bc")]
    chosen = plan(total(None, 6), aggregators, {item: x[:500] for item, x in values.items()})
    running = chosen.start()
    assert not running.replan({item: x[500:1000] for item, x in values.items()})
    assert running.replan({item: x[1000:1500] for item, x in values.items()})
    assert (layout(chosen), layout(running.plan)) == ({"p": "ac", "q": "b"}, {"p": "a", "q": "bc"})
    adaptive = chosen.replay(values, replan_every=250)
    assert adaptive.worst_error <= 6
    assert adaptive.messages < chosen.replay(values).messages / 3


@pytest.mark.parametrize("within", [0, 2, 20])
def test_predicted_messages_are_near_the_actual_ones(within):
    aggregators = [fresh("p", "abc"), fresh("q", "d")]
    outcome = plan(total(None, within), aggregators, walks("abcd", 8000)).replay(walks("abcd", 8000, seed=1))
    assert outcome.predicted_messages == pytest.approx(outcome.messages, rel=0.15)


def test_a_plan_prints_as_a_table_with_names_escaped():
    history = {"a": [0, 1, 0], "b": [0, 1, 0], "\x1b[2J": [0, 0, 0]}
    aggregators = [Aggregator("north", {"a": 0.5, "b": 0}), fresh("x\ny", ["\x1b[2J"])]
    assert str(plan(total({"a": 3, "b": -1, "\x1b[2J": 1}, 11.6), aggregators, history, exponent=0.5)).split("\n") == [
        "max-gain plan within 11.6, exponent 0.5",
        "aggregator  items  bound  staleness  sumdiff/tick  cancels  messages/tick  weights",
        "north           2   11.5        1.5             2      50%              0  a: 3, b: -1",
        r"'x\ny'          1    0.1          0             0       0%              0  '\x1b[2J': 1",
        "total           3   11.6        1.5                                     0",
    ]


def test_the_plot_shows_both_sums_and_the_band():
    from matplotlib.figure import Figure

    outcome = plan(total(None, 3), [fresh("p", "ab")], walks("ab", 50)).replay(walks("ab", 50))
    axes = outcome.plot(Figure().subplots())
    assert [line.get_ydata().tolist() for line in axes.lines] == [outcome.reported.tolist(), outcome.true.tolist()]
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == outcome.reported.max() + 3


def test_one_tick_of_history_and_no_tick_of_values():
    chosen = plan(total({("x", 1): 2}, 1), [fresh(0, [("x", 1)])], {("x", 1): [5]})
    outcome = chosen.replay({("x", 1): []})
    assert (len(outcome.reported), outcome.messages, outcome.predicted_messages, outcome.worst_error) == (0, 0, 0, 0)


@pytest.mark.parametrize(
    ("changed", "error", "message"),
    [
        ({"query": total({"a": 1, "z": 1}, 1)}, QueryError, "no aggregator serves 'z'"),
        ({"query": TopK(1, max="x")}, QueryError, "only a BoundedSum"),
        ({"query": BoundedSum(None, of="x", within=1, where={"x": 1})}, QueryError, "where="),
        ({"aggregators": []}, QueryError, r"no aggregator serves \['a', 'b'\]"),
        ({"aggregators": [fresh("p", "a"), fresh("p", "b")]}, QueryError, "2 aggregators are named 'p'"),
        ({"aggregators": ["p"]}, QueryError, "expected an Aggregator"),
        ({"strategy": "best"}, QueryError, "'max-gain', 'min-cost', 'per-item'"),
        ({"exponent": 0}, QueryError, "exponent"),
        ({"history": [1, 2]}, InputError, "mapping"),
        ({"history": {"a": [1]}}, InputError, "item 'b' has no values"),
        ({"history": {"a": [], "b": []}}, InputError, "empty"),
        ({"history": {"a": [1], "b": [1, 2]}}, InputError, "'b' has 2 values but 'a' has 1"),
        ({"history": {"a": [1, 2], "b": [1, None]}}, InputError, "'b' is nan at tick 1"),
        ({"history": {"a": [1, 2], "b": np.ma.array([1, 2], mask=[0, 1])}}, InputError, "'b' is nan at tick 1"),
        ({"history": {"a": [1], "b": [math.inf]}}, InputError, "'b' is inf at tick 0"),
        ({"history": {"a": [1], "b": ["7"]}}, InputError, "'b' needs an array"),
        ({"history": {"a": [1], "b": [[1], [1, 2]]}}, InputError, "'b' needs an array"),
    ],
)
def test_bad_arguments_are_named(changed, error, message):
    sound = {"query": total({"a": 1, "b": 1}, 1), "aggregators": [fresh("p", "ab")], "history": walks("ab", 3)}
    with pytest.raises(error, match=message):
        plan(**sound | changed)


@pytest.mark.parametrize("staleness", [{"a": -1}, {"a": math.nan}, {"a": math.inf}, {"a": "1"}, ["a"]])
def test_bad_staleness_is_refused(staleness):
    with pytest.raises(QueryError, match=r"aggregator 'p'.*staleness"):
        Aggregator("p", staleness)


def test_a_refused_tick_or_replan_changes_nothing():
    running = plan(total(None, 1), [fresh("p", "ab")], walks("ab", 9)).start()
    with pytest.raises(InputError, match="'b' has no values"):
        running.update({"a": 1})
    assert running.update({"a": 1, "b": 2}) == 3
    with pytest.raises(InputError, match="'b' is nan"):
        running.update({"a": 50, "b": math.nan})
    with pytest.raises(QueryError, match="serves 'b'"):
        running.replan(walks("ab", 9), [fresh("p", "a")])
    assert (running.update({"b": 2.5}), running.update({"b": 4}), running.messages) == (3, 5, 2)
