"""Each race runs the engine and its peers on the same rows, checks that their answers agree, and
returns two rates in rows a second: the engine's and the fastest peer's."""

from collections import defaultdict
from functools import partial
from time import perf_counter

import numpy as np
from ncls import NCLS
from superintervals import IntervalMap

import thsub_engine as ts
from benchmarks.races import peers
from benchmarks.support.shapes import points

PEER_SECONDS = 1.5  # a slow peer is timed on a prefix of the stream


def timed(call, repeat=1):
    """The best of up to five tries; a slow call gets one."""
    best = float("inf")
    for _ in range(5):
        start = perf_counter()
        for _ in range(repeat):
            value = call()
        took = perf_counter() - start
        best = min(best, took / repeat)
        if took > 0.5:
            break
    return best, value


def agree(ours, theirs):
    if not np.array_equal(np.sort(ours), np.sort(theirs)):
        raise SystemExit("the answers differ")


def names(d):
    return [f"c{j}" for j in range(d)]


def fronts(p):
    """paretoset is quadratic in the front, so it runs only where it can win."""
    small = len(peers.front_paretoset(p[:2000])) < 200
    return [peers.front_moocore, peers.front_pivots, peers.front_paretoset][: 2 + small]


def static_skyline(kind, n, d, seed):
    p, repeat = points(kind, n, d, seed), max(1, 100_000 // n)
    ours, mask = timed(lambda: ts.skyline(p), repeat)
    runs = [timed(partial(front, p), repeat) for front in fronts(p)]
    for _, at in runs:
        agree(np.flatnonzero(mask), at)
    return n / ours, n / min(t for t, _ in runs)


def against_moocore(kind, n, d, seed):
    """moocore as it comes, which is what published comparisons use."""
    p = points(kind, n, d, seed)
    (ours, mask), (theirs, at) = timed(lambda: ts.skyline(p)), timed(lambda: peers.front_moocore(p))
    agree(np.flatnonzero(mask), at)
    return n / ours, n / theirs


def static_skyband(kind, n, d, k, seed):
    p = points(kind, n, d, seed)
    peers.band(p[:50], k)
    (ours, mask), (theirs, at) = timed(lambda: ts.skyband(p, k)), timed(lambda: peers.band(p, k))
    agree(np.flatnonzero(mask), at)
    return n / ours, n / theirs


def static_dominating(kind, n, d, k, seed):
    p = points(kind, n, d, seed)
    peers.dominating(p[:50], k)
    (ours, (at, _)), (theirs, best) = timed(lambda: ts.top_k_dominating(p, k)), timed(lambda: peers.dominating(p, k))
    agree(at, best)
    return n / ours, n / theirs


def run_peer(rival, p, size, step, reference):
    """Its rate and, for the reference, its answers after some of the steps, by rows seen."""
    for a in range(0, size, step):
        rival.load(p[a : a + step])
    rival.step(p[size : size + step])
    spent, answers = 0.0, {}
    for done, a in enumerate(range(size + step, len(p), step), 1):
        start = perf_counter()
        rival.step(p[a : a + step])
        spent += perf_counter() - start
        last = spent > PEER_SECONDS or a + step >= len(p)
        if reference and (last or done in (1, 7, 40, 150)):
            answers[a + step] = rival.answer()
        if last:
            return done * step / spent, answers
    return None


def check_deltas(tables, expected):
    """The deltas alone must add up to the peer's answers."""
    query, end, op, seq = (np.concatenate(column) for column in zip(*tables, strict=False))
    for seen, answers in expected.items():
        sampled = list(answers)[:: max(1, len(answers) // 200)]
        held = {name: defaultdict(int) for name in sampled}
        upto = end <= seen
        for name, sign, row in zip(query[upto].tolist(), op[upto].tolist(), seq[upto].tolist(), strict=False):
            if name in held:
                held[name][row] += sign
        for name in sampled:
            agree([row for row, count in held[name].items() if count], answers[name])
            agree(list({1, *held[name].values()} - {0}), [1])


def stream(engine, queries, rivals, p, size, slide, tag=None):
    """Fill the window untimed, then time the rest. The engine gets one slide a call (1,000 rows if
    the slide is 1), and every column of `changes.table` is read. `tag` names an integer last column."""
    labels = names(p.shape[1] - bool(tag)) + [tag] * bool(tag)
    columns = {c: p[:, j].astype(int if c == tag else float) for j, c in enumerate(labels)}
    step, tables, spent = slide if slide > 1 else 1000, [], 0.0
    engine.subscribe_many({f"q{i}": query for i, query in enumerate(queries)})
    for a in range(0, len(p), step):
        batch = {c: v[a : a + step] for c, v in columns.items()}
        start = perf_counter()
        table = engine.push(batch).table
        read = {c: table[c] for c in table.columns}
        spent += (perf_counter() - start) * (a > size)
        if len(table):
            ends = np.full(len(table), a + step) if tag == "key" else read["_end"]
            tables.append((read["_query"], ends, read["_op"], read["_seq"]))
    runs = [run_peer(rival, p, size, step, rival is rivals[0]) for rival in rivals]
    check_deltas(tables, runs[0][1])
    return (len(p) - size - step) / spent, max(rate for rate, _ in runs)


def window(size, slide):
    return ts.Engine(ts.CountWindow(size, slide))


def turnovers(kind, d, size, seed):
    """Enough rows to fill the window and replace it twice."""
    return points(kind, 3 * size, d, seed)


def sliding_skyline(kind, d, size, slide, seed):
    p = turnovers(kind, d, size, seed)
    rivals = (
        [peers.TwoStacks(size, slide, front) for front in fronts(p)] if slide > 1 else [peers.EagerSkyline(size, d)]
    )
    return stream(window(size, slide), [ts.Skyline(min=names(d))], rivals, p, size, slide)


def sliding_skyband(kind, d, k, size, slide, seed):
    rival = peers.TwoStacks(size, slide, lambda x: peers.band(x, k))
    return stream(
        window(size, slide), [ts.Skyband(k, min=names(d))], [rival], turnovers(kind, d, size, seed), size, slide
    )


def sliding_dominating(kind, d, k, size, slide, seed):
    query, rival = ts.TopKDominating(k, min=names(d)), peers.SlidingDominating(size, slide, k)
    return stream(window(size, slide), [query], [rival], turnovers(kind, d, size, seed), size, slide)


def upsert_skyline(kind, d, keys, batch, seed):
    p = turnovers(kind, d, keys, seed)
    ids = np.r_[np.arange(keys), np.random.default_rng(seed + 1).integers(0, keys, len(p) - keys)]
    rivals = [peers.UpsertSkyline(keys, d, front) for front in fronts(p)]
    return stream(ts.Engine(key="key"), [ts.Skyline(min=names(d))], rivals, np.c_[p, ids], keys, batch, "key")


def many_top_k(kind, d, count, k, size, slide, signs, seed):
    weights = np.random.default_rng(seed + 1).uniform(-1 if signs == "mixed" else 0, 1, (count, d))
    queries = [ts.TopK(k, dict(zip(names(d), w, strict=False))) for w in weights.tolist()]
    rivals = [peers.ThresholdTopK(size, weights, k), peers.FaissTopK(size, slide, weights, k)]
    return stream(window(size, slide), queries, rivals, turnovers(kind, d, size, seed), size, slide)


def grouped_top_k(kind, d, groups, k, size, slide, seed):
    p, rng = turnovers(kind, d, size, seed), np.random.default_rng(seed + 1)
    weights = rng.random(d)
    query, rival = (
        ts.TopK(k, dict(zip(names(d), weights.tolist(), strict=False)), per="group"),
        peers.GroupedTopK(size, weights, k, groups),
    )
    return stream(
        window(size, slide), [query], [rival], np.c_[p, rng.integers(0, groups, len(p))], size, slide, "group"
    )


def push_one(size, k, seed):
    """Row by row, with each delta iterated as dicts."""
    rows = [{"c0": a, "c1": b} for a, b in turnovers("independent", 2, size, seed).tolist()]
    engine, rival, held, rates = window(size, 1), peers.Leaderboard(size, k), set(), []
    engine.subscribe("q", ts.TopK(k, {"c0": 0.75, "c1": 0.25}))
    for push in engine.push_one, rival.push:
        for part in rows[:size], rows[size:]:
            start = perf_counter()
            for row in part:
                if changes := push(row):
                    for delta in changes:
                        held ^= {r["_seq"] for table in (delta.removed, delta.added) for r in table}
        rates.append(len(part) / (perf_counter() - start))
    agree(list(held), rival.answer())
    return rates


def match(d, count, width, slide, slides, seed):
    rng = np.random.default_rng(seed)
    lows = rng.integers(0, 100_000, (count, d))
    highs = lows + rng.integers(0, width, (count, d))
    p = rng.integers(0, 100_000, (slide * slides, d)).astype(float)
    boxes = zip(lows.tolist(), highs.tolist(), strict=False)
    queries = [
        ts.Match({c: ts.Range(a, b) for c, a, b in zip(names(d), low, high, strict=False)}) for low, high in boxes
    ]
    return stream(window(slide, slide), queries, [peers.Boxes(lows, highs)], p, slide, slide)


def intervals(count, span, widths, seed):
    rng = np.random.default_rng(seed)
    lows = rng.integers(0, span, count)
    return lows, lows + rng.integers(*widths, count), rng


def stab(count, span, widths, n, seed):
    lows, highs, rng = intervals(count, span, widths, seed)
    return searches(lows, highs, rng.integers(0, span, n))


def searches(lows, highs, values):
    index, count, n = ts.IntervalIndex(), len(lows), len(values)
    index.add(lows, highs)
    nested = NCLS(lows, highs + 1, np.arange(count))
    flat, narrow = IntervalMap.from_arrays(lows.astype("i4"), highs.astype("i4")), values.astype("i4")
    ours, (at, ids) = timed(lambda: index.stab(values))
    first, (their_at, their_ids) = timed(lambda: nested.all_overlaps_both(values, values + 1, np.arange(n)))
    second, _ = timed(lambda: flat.search_idxs_batch(narrow, narrow))
    agree(at.astype(int) * count + ids, their_at * count + their_ids)
    return n / ours, n / min(first, second)


def interval_churn(count, span, widths, n, seed):
    lows, highs, rng = intervals(count + n, span, widths, seed)
    return churn(lows, highs, rng.integers(0, span, n), widths[1] // 2)


def churn(lows, highs, values, bucket_width):
    """For each value: remove the oldest interval, add one, stab once."""
    spans, count, rates, hits = list(zip(lows.tolist(), highs.tolist(), strict=True)), len(lows) - len(values), [], []
    for index in ts.IntervalIndex(), peers.Buckets(bucket_width):
        for low, high in spans[:count]:
            index.add(low, high)
        found, listed, start = [], values.tolist(), perf_counter()
        for i, value in enumerate(listed):
            index.remove([i])
            index.add(*spans[count + i])
            found.append(index.stab([value])[1])
        rates.append(len(values) / (perf_counter() - start))
        hits.append([i * len(spans) + int(hit) for i, ids in enumerate(found) for hit in ids])
    agree(*hits)
    return rates
