"""Small inputs that several test files share."""

import os
import random
from pathlib import Path

import pytest

import thsub_engine

any_pieces = pytest.mark.usefixtures("_any_pieces")
CLEAN = """id,city,price,when
008,Zürich,1200.5,2026-03-04 10:00
#7,NA,99,2026-03-04 14:30
9,Oslo,,2026-03-05 09:00
10,Oslo,12500,2026-03-25 23:10
"""
COMMAND = "top 9 FILE --max price --time when --size 100d"
EXPECTED = [
    ("10", "Oslo", 12500, "2026-03-25T23:10:00"),
    ("008", "Zürich", 1200.5, "2026-03-04T10:00:00"),
    ("#7", "NA", 99, "2026-03-04T14:30:00"),
]
_rng = random.Random(1)
ROWS = [{"a": _rng.randrange(9), "b": _rng.randrange(9), "g": _rng.choice("xyz")} for _ in range(80)]
TABLE = "a,b,g\n" + "".join("{a},{b},{g}\n".format(**row) for row in ROWS)
PRICES = "stock,price\nA,10\nB,20\nA,10.25\nC,1\nA,11\nA,11.25\n"


def summary(outcome):
    return [(row["id"], row["city"], row["price"], row["when"]) for row in outcome.rows]


def events(seed, count=60, scale=1):
    rng, time, rows = random.Random(seed), -20, []
    for _ in range(count):
        time += rng.choice([0, 0, 1, 1, 2, 30])
        rows.append((time * scale, rng.choice("abcdef"), rng.randrange(4)))
    return rows


def table(rows):
    return "t,id,v\n" + "".join(f"{t},{key},{v}\n" for t, key, v in rows)


ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(thsub_engine.__file__).parents[1]), "TERM": "xterm", "COLUMNS": "80"}
