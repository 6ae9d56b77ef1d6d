"""What is raced, and the ratio that each family must reach. A case is a race and its arguments."""

from dataclasses import dataclass, replace

from benchmarks.races import contests as r


@dataclass(frozen=True)
class Family:
    title: str
    rivals: str
    target: float  # for the geometric mean
    cases: list

    @property
    def floor(self):
        """For each case."""
        return min(self.target, 2)


SKYLINE = [  # data, rows, columns
    (r.static_skyline, "independent", 500, 3),
    (r.static_skyline, "independent", 1_000_000, 2),
    (r.static_skyline, "independent", 1_000_000, 4),
    (r.static_skyline, "independent", 100_000, 8),
    (r.static_skyline, "correlated", 1_000_000, 4),
    (r.static_skyline, "anti", 1_000_000, 3),
    (r.static_skyline, "anti", 100_000, 6),
    (r.static_skyline, "front", 100_000, 3),
    (r.static_skyline, "ties", 1_000_000, 5),
]
SLIDING = [  # data, columns, size, slide
    (r.sliding_skyline, "independent", 2, 100_000, 1000),
    (r.sliding_skyline, "independent", 4, 100_000, 1000),
    (r.sliding_skyline, "independent", 6, 100_000, 1000),
    (r.sliding_skyline, "anti", 4, 100_000, 1000),
    (r.sliding_skyline, "drift", 3, 100_000, 100),
    (r.sliding_skyline, "independent", 4, 1_000_000, 50_000),
    (r.sliding_skyline, "independent", 3, 20_000, 1),
    (r.upsert_skyline, "independent", 4, 100_000, 100),
]
DOMINATING = [  # as above, with k after the columns
    (r.static_skyband, "independent", 200_000, 4, 10),
    (r.static_dominating, "independent", 200_000, 3, 10),
    (r.static_dominating, "anti", 50_000, 4, 20),
    (r.sliding_skyband, "independent", 3, 10, 100_000, 1000),
    (r.sliding_dominating, "independent", 3, 10, 100_000, 1000),
    (r.sliding_dominating, "anti", 2, 20, 50_000, 500),
]
TOP_K = [  # data, columns, queries or groups, k, size, slide
    (r.many_top_k, "independent", 3, 1000, 10, 100_000, 1000, "positive"),
    (r.many_top_k, "independent", 4, 10_000, 10, 100_000, 1000, "positive"),
    (r.many_top_k, "anti", 3, 5000, 5, 50_000, 1000, "positive"),
    (r.many_top_k, "independent", 8, 2000, 10, 100_000, 1000, "mixed"),
    (r.many_top_k, "drift", 4, 1000, 10, 20_000, 100, "positive"),
    (r.grouped_top_k, "independent", 3, 1000, 5, 100_000, 1000),
]
MATCH = [
    (r.stab, 100_000, 1_000_000, (0, 100), 300_000),
    (r.stab, 100_000, 1_000_000, (300, 400), 100_000),
    (r.stab, 5000, 1_000_000, (0, 100_000), 20_000),
    (r.interval_churn, 50_000, 1_000_000, (0, 400), 20_000),
    (r.match, 1, 10_000, 100, 1000, 100),
    (r.match, 3, 50_000, 5000, 1000, 30),
]
FAMILIES = {
    "skyline": Family("Skyline of an array", "moocore, paretoset", 5, SKYLINE),
    "sliding": Family("Sliding skyline", "two stacks on moocore, Numba", 6, SLIDING),
    "dominating": Family("Skyband, top-k dominating", "Numba, moocore", 10, DOMINATING),
    "top-k": Family("Many top-k queries", "BLAS, faiss", 6, TOP_K),
    "match": Family("Range matching", "superintervals, NCLS", 4, MATCH),
    "one-row": Family("One row a call", "a heap in Python", 1, [(r.push_one, 100_000, 10)]),
}


def with_cases(cases):
    return {name: replace(FAMILIES[name], cases=cases[name]) for name in cases}


# Other sizes, widths and shapes, held to the same targets.
FURTHER = with_cases(
    {
        "skyline": [
            (r.static_skyline, "skewed", 250, 4),
            (r.static_skyline, "mixed units", 7000, 6),
            (r.static_skyline, "anti", 12_000, 10),
            (r.static_skyline, "independent", 25_000, 12),
            (r.static_skyline, "front", 40_000, 5),
            (r.static_skyline, "clustered", 150_000, 7),
            (r.static_skyline, "front", 300_000, 2),
            (r.static_skyline, "skewed", 400_000, 5),
            (r.static_skyline, "drift", 600_000, 3),
            (r.static_skyline, "clustered", 2_000_000, 2),
        ],
        "sliding": [
            (r.sliding_skyline, "skewed", 3, 30_000, 300),
            (r.sliding_skyline, "clustered", 5, 60_000, 2000),
            (r.sliding_skyline, "mixed units", 4, 200_000, 5000),
            (r.sliding_skyline, "independent", 10, 8000, 400),
            (r.sliding_skyline, "correlated", 4, 200_000, 5000),
            (r.sliding_skyline, "independent", 2, 500_000, 20_000),
            (r.upsert_skyline, "clustered", 3, 40_000, 500),
        ],
        "dominating": [
            (r.static_skyband, "skewed", 60_000, 2, 40),
            (r.static_skyband, "clustered", 500_000, 3, 4),
            (r.static_skyband, "independent", 15_000, 9, 3),
            (r.static_dominating, "skewed", 80_000, 5, 6),
            (r.static_dominating, "mixed units", 300_000, 4, 25),
            (r.sliding_skyband, "skewed", 4, 4, 40_000, 400),
            (r.sliding_dominating, "clustered", 3, 5, 60_000, 1500),
        ],
        "top-k": [
            (r.many_top_k, "skewed", 2, 3000, 3, 30_000, 300, "mixed"),
            (r.many_top_k, "clustered", 5, 20_000, 5, 40_000, 500, "positive"),
            (r.many_top_k, "front", 3, 2000, 10, 60_000, 2000, "positive"),
            (r.many_top_k, "independent", 4, 500, 100, 50_000, 500, "positive"),
            (r.many_top_k, "independent", 14, 1000, 10, 50_000, 1000, "mixed"),
            (r.grouped_top_k, "skewed", 2, 50, 20, 200_000, 2000),
            (r.many_top_k, "independent", 6, 5000, 1, 40_000, 800, "mixed"),
            (r.many_top_k, "correlated", 3, 800, 200, 80_000, 2000, "positive"),
            (r.many_top_k, "clustered", 9, 1500, 15, 45_000, 900, "mixed"),
            (r.many_top_k, "drift", 5, 2500, 8, 36_000, 400, "mixed"),
            (r.many_top_k, "skewed", 12, 600, 25, 70_000, 1400, "positive"),
            (r.many_top_k, "anti", 2, 12, 40, 90_000, 600, "positive"),
            (r.grouped_top_k, "clustered", 4, 300, 10, 120_000, 1500),
            (r.grouped_top_k, "drift", 7, 4000, 2, 160_000, 4000),
        ],
        "match": [
            (r.match, 1, 3000, 400, 2500, 50),
            (r.match, 2, 20_000, 3000, 400, 80),
            (r.match, 4, 1000, 40_000, 1500, 40),
            (r.stab, 20_000, 5_000_000, (0, 3000), 200_000),
            (r.stab, 400_000, 50_000_000, (1, 600), 50_000),
            (r.interval_churn, 8000, 200_000, (0, 150), 15_000),
        ],
    }
)


def families_on(rows):
    """The dominance races on the caller's own rows, in their order."""
    n, d = rows.shape
    slide = max(2, n // 150)
    size = n // 3 // slide * slide

    def data(count, _columns, _rng):
        return rows[:count]

    cases = {
        "skyline": [(r.static_skyline, data, n, d), (r.against_moocore, data, n, d)],
        "sliding": [(r.sliding_skyline, data, d, size, slide)],
        "dominating": [(r.static_skyband, data, n, d, 5), (r.static_dominating, data, n, d, 10)],
    }
    return with_cases(cases)
