"""The compiled conversion of numbers and dates."""

import random

import numpy as np

from thsub_engine._core.csv.cells import TextCells


def test_compiled_numbers_have_the_bits_of_float():
    rng = random.Random(4)
    texts = [
        f"{rng.uniform(-1, 1) * 10 ** rng.randrange(12):.{rng.randrange(1, 18)}{rng.choice('fe')}}"
        for _ in range(20_000)
    ]
    texts += [repr(rng.lognormvariate(0, 5)) for _ in range(20_000)]
    texts += [f"{2**52 + step}.{part}" for step in range(4) for part in ("5", "50", "49", "51")]  # around halfway
    texts += ["0." + "0" * 16, "-0." + "0" * 16 + "1", "9" * 18 + ".", "." + "9" * 18]
    for mark in ".,":
        values, forms = TextCells(text.replace(".", mark) for text in texts).numbers()
        assert forms.all()
        assert values.tobytes() == np.array([float(text) for text in texts]).tobytes()


def test_compiled_dates_follow_the_calendar():
    days = np.arange("1678-01-01", "2262-01-01", dtype="datetime64[D]")
    np.testing.assert_array_equal(TextCells(days.astype(str).tolist()).dates()[0].view("datetime64[ns]"), days)
    assert not TextCells(["1900-02-29", "2026-04-31", "1677-01-01", "2263-01-01", "2026-13-01", ""]).dates()[1].any()
