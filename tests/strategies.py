"""Small rows full of ties, missing values and infinities, and queries and windows over them."""

import math

from hypothesis import strategies as st

from thsub_engine import CountWindow, Match, Not, Range, Skyband, Skyline, TimeWindow, TopK, TopKDominating

RANKED = ["x", "y", "z"]
numbers = st.sampled_from([0, 1, 1, 2, 2, 3, 1.0, 2.5, -1, -0.0, 0.1, math.inf, -math.inf])
values = st.one_of(numbers, numbers, numbers, st.sampled_from([None, math.nan, 1, 2]))
cities = st.sampled_from(["Oslo", "Rome", "Lima", None])
ids = st.integers(0, 7)
rows = st.fixed_dictionaries(
    {"id": ids, "part": st.sampled_from(["a", "b"]), "x": values, "y": values, "city": cities}, optional={"z": values}
)
COLUMNS = ["id", "part", "x", "y", "z", "city", "t"]


@st.composite
def ranges(draw):
    low, high = sorted([draw(numbers), draw(numbers)])
    low, high = draw(st.sampled_from([(low, high), (low, high), (low, None), (None, high)]))
    return Range(low, high, draw(st.sampled_from(["both", "left", "right", "neither"])))


def conditions(value, *more):
    plain = st.one_of(value, st.lists(value, max_size=3), *more)
    return st.one_of(plain, plain, plain.map(Not))


any_where = st.fixed_dictionaries(
    {}, optional={"x": conditions(numbers, ranges(), ranges()), "z": ranges(), "city": conditions(cities)}
)
scopes = st.fixed_dictionaries(
    {
        "where": st.one_of(st.none(), any_where),
        "per": st.sampled_from([None, None, None, "city", "part", ["city", "part"], "z"]),
    }
)
ks = st.sampled_from([1, 1, 2, 3, 5, 40])


@st.composite
def directions(draw):
    names = draw(st.lists(st.sampled_from(RANKED), min_size=1, max_size=3, unique=True))
    cut = draw(st.integers(0, len(names)))
    return {"min": names[:cut], "max": names[cut:]}


weights = st.dictionaries(st.sampled_from(RANKED), st.sampled_from([1, -1, 2, 0.1, -0.3]), min_size=1)
top_ks = st.builds(lambda k, weights, scope: TopK(k, weights, **scope), ks, weights, scopes)
queries = st.one_of(
    top_ks,
    st.builds(lambda by, scope: Skyline(**by, **scope), directions(), scopes),
    st.builds(
        lambda kind, k, by, scope: kind(k, **by, **scope),
        st.sampled_from([Skyband, TopKDominating]),
        ks,
        directions(),
        scopes,
    ),
    st.builds(Match, any_where),
)


@st.composite
def count_windows(draw):
    size = draw(st.integers(1, 14))
    return CountWindow(size, draw(st.integers(1, size)))


@st.composite
def time_windows(draw):
    slide = draw(st.sampled_from([0.5, 1, 2, 3]))
    return TimeWindow(
        "t",
        slide + draw(st.sampled_from([0, 0.5, 1, 4, 6, 9])),
        slide,
        lateness=draw(st.sampled_from([0, 0, 1.5, 4])),
        on_late=draw(st.sampled_from(["raise", "admit", "admit", "skip"])),
        offset=draw(st.sampled_from([0, 0, 0.25, -1])),
    )


windows = st.one_of(st.none(), count_windows(), time_windows(), time_windows())
keys = st.sampled_from([None, "id", "id", ["id", "part"]])
