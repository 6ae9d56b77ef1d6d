"""Shared filters against each query alone in written order: python -m benchmarks.papers.shared_filters

Queries draw two to four predicates from a pool of length tests, regular expressions, fuzzy matches and small models
over text. Only the time inside predicates counts toward the target of one half; the whole call is shown as well.
"""

import re
import sys
import zlib
from difflib import get_close_matches
from functools import partial
from time import perf_counter

import numpy as np

from thsub_engine.filters import SharedFilters


def workload(queries, rows, seed=1):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("etaoinshrdlu"), rng.integers(3, 9))) for _ in range(100)]
    texts = [" ".join(rng.choice(words, rng.integers(10, 60))) for _ in range(rows)]
    pool = [
        *(partial(_longer, length) for length in (100, 200, 300)),
        *(re.compile(rf"\b{word}\b.*\b\w+{word[0]}\b").search for word in words[:9]),
        *(partial(_mentions, word + "s") for word in words[9:13]),
        *(partial(_model, rng.normal(size=(256, 64)), rng.normal(size=64)) for _ in range(4)),
    ]
    chosen = [rng.choice(len(pool), rng.integers(2, 5), replace=False) for _ in range(queries)]
    return {f"q{number}": [pool[i] for i in members] for number, members in enumerate(chosen)}, texts


def _longer(length, text):
    return len(text) > length


def _mentions(word, text):
    return get_close_matches(word, text.split(), 1, 0.8)


def _model(hidden, output, text):
    features = hidden[[zlib.crc32(word.encode()) % len(hidden) for word in text.split()]]
    return np.tanh(features.mean(axis=0)) @ output > 0


def in_written_order(queries, rows, *, remember):
    """The verdicts and the seconds inside predicates. With `remember`, no predicate sees a row twice."""
    verdicts, known, seconds = {}, {}, 0.0
    for name, predicates in queries.items():
        alive = range(len(rows))
        for predicate in predicates:
            answers = known.setdefault(predicate, {}) if remember else {}
            unseen = [row for row in alive if row not in answers]
            inputs, start = [rows[row] for row in unseen], perf_counter()
            results = list(map(predicate, inputs))
            seconds += perf_counter() - start
            answers.update(zip(unseen, results, strict=True))
            alive = [row for row in alive if answers[row]]
        verdicts[name] = alive
    return verdicts, seconds


def main():
    print(f"{'queries':>8}{'alone, s':>10}{'remembering':>13}{'shared':>8}{'with overhead':>15}  (as shares of alone)")
    shares = []
    for count in 10, 30, 100:
        queries, rows = workload(count, 2000, seed=count)
        expected, alone = in_written_order(queries, rows, remember=False)
        _, remembering = in_written_order(queries, rows, remember=True)
        filters, start = SharedFilters(queries), perf_counter()
        verdicts = filters.evaluate(rows)
        whole = perf_counter() - start
        if {name: np.flatnonzero(column).tolist() for name, column in verdicts.items()} != expected:
            raise SystemExit("the answers differ")
        shares.append(sum(entry.seconds for entry in filters.stats()) / alone)
        print(f"{count:8}{alone:10.2f}{remembering / alone:13.2f}{shares[-1]:8.2f}{whole / alone:15.2f}", flush=True)
    return max(shares) > 0.5


if __name__ == "__main__":
    sys.exit(main())
