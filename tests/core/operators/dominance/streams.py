"""Streams for the dominance operators, and a checker that compares an engine's answers with brute force."""

import numpy as np

from tests.support.points import beats
from thsub_engine import Skyband, TopKDominating

SHAPES = ["independent", "anti", "front", "ties", "constant", "rising", "falling", "infinite", "skewed", "huge"]


def points(shape, count, width, rng):
    uniform, trend = rng.random((count, width)), np.arange(count)[:, None] / 20
    return {
        "independent": lambda: uniform,
        "anti": lambda: uniform - uniform.mean(1, keepdims=True) + rng.normal(0, 0.04, (count, 1)),
        "front": lambda: uniform / uniform.sum(1, keepdims=True),
        "ties": lambda: np.floor(uniform * 4),
        "constant": lambda: np.ones_like(uniform),
        "rising": lambda: np.round(uniform + trend, 1),
        "falling": lambda: np.round(uniform - trend, 1),
        "infinite": lambda: rng.choice([-np.inf, -0.0, 0.0, 1, 2, 3, np.inf], uniform.shape),
        "skewed": lambda: rng.lognormal(0, 4, uniform.shape) + rng.choice([0, 1.8e18], width),
        "huge": lambda: rng.choice([-1, 1], uniform.shape) * 10 ** rng.uniform(-320, 308, uniform.shape),
    }[shape]()


def names(width):
    return [f"c{j:02}" for j in range(width)]


def columns(values, **others):
    return dict(zip(names(values.shape[1]), values.T, strict=True)) | others


def queries(width, ks, **options):
    """Both kinds for each k, with every third column maximised."""
    high = names(width)[2::3]
    low = [name for name in names(width) if name not in high]
    kinds = Skyband, TopKDominating
    return {f"{kind.__name__}{k}": kind(k, min=low, max=high, **options) for kind in kinds for k in ks}


def dominance(rows, query):
    """Whether row i dominates row j of its own group."""
    values = np.array([rows[name] for name in query.min] + [-rows[name] for name in query.max]).T
    matrix = beats(values, values)
    for name in query.per:
        matrix &= rows[name][:, None] == rows[name]
    return matrix


def expected(rows, query, matrix, tie_breaks):
    """The answer as {_seq: score}, with None for a score that the query lacks."""
    if isinstance(query, Skyband):
        return dict.fromkeys(rows["_seq"][matrix.sum(0) < query.k].tolist())
    scores, groups = matrix.sum(1), rows[query.per[0]] if query.per else np.zeros(len(rows))
    order = np.lexsort((tie_breaks, -scores))
    best = np.concatenate([order[groups[order] == group][: query.k] for group in np.unique(groups)])
    return dict(zip(rows["_seq"][best].tolist(), scores[best].tolist(), strict=True))


class AnswerChecker:
    """Checks each delta of queries over the same columns. With a key it must see every window, to follow tie-breaks."""

    def __init__(self, engine, key=None):
        self.engine, self.key, self.answers, self.tie_breaks = engine, key, {}, {}

    def delete(self, keys):
        for key in keys:
            self.tie_breaks.pop(key, None)
        self.verify(self.engine.delete(keys))

    def verify(self, changes):
        for delta in changes:
            answer = self.answers.setdefault(delta.query, {})
            removed, added = _scores(delta.removed), _scores(delta.added)
            assert not removed.items() & added.items()
            assert {seq: answer.pop(seq) for seq in removed} == removed
            assert not answer.keys() & added.keys()
            answer.update(added)
        self.engine._check()
        self._compare(self.engine.rows())

    def _compare(self, rows):
        seqs = rows["_seq"].tolist() if len(rows) else []
        keys = rows[self.key].tolist() if self.key and seqs else seqs
        self.tie_breaks = {key: self.tie_breaks.get(key, seq) for key, seq in zip(keys, seqs, strict=True)}
        matrix = dominance(rows, next(iter(self.engine.queries.values()))) if seqs else None
        for name, query in self.engine.queries.items():
            answer = expected(rows, query, matrix, list(self.tie_breaks.values())) if seqs else {}
            assert self.answers.get(name, {}) == answer, name
            assert _scores(self.engine.result(name)) == answer, name


def _scores(table):
    if not len(table):
        return {}
    scores = table["_score"].tolist() if "_score" in table.columns else [None] * len(table)
    return dict(zip(table["_seq"].tolist(), scores, strict=True))
