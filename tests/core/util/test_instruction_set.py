import os

import numpy as np
import pytest

from thsub_engine import CountWindow, Engine, TopK
from thsub_engine._core.operators.topk import batch
from thsub_engine._core.pareto import rank_index


@pytest.mark.skipif("THSUB_EXPECT_AVX2" not in os.environ, reason="`make x86` says which processor it emulates")
@pytest.mark.parametrize("module", [batch, rank_index])
def test_the_processor_gets_the_build_that_suits_it(module):
    assert ("/avx2/" in module.__file__) == (os.environ["THSUB_EXPECT_AVX2"] == "1")


def test_scores_have_the_bits_of_a_plain_sum_on_every_processor():
    rng, names = np.random.default_rng(3), list("abcde")
    weights, values = rng.normal(size=(400, 5)), rng.normal(size=(5, 3000))
    engine = Engine(CountWindow(2000, 500))
    engine.subscribe_many({f"q{i}": TopK(5, dict(zip(names, row, strict=True))) for i, row in enumerate(weights)})
    engine.push(dict(zip(names, values, strict=True)))
    for i, row in enumerate(weights):
        scores = sum(weight * column[1000:] for weight, column in zip(row, values, strict=True))
        assert engine.result(f"q{i}").tolist("_score") == sorted(scores.tolist(), reverse=True)[:5]
