"""The cost model, which predicts how many messages a plan sends.

A sub-query with sumdiff R and slack s sends messages in proportion to R^(3e) / s^2. The paper has e = 1/3, and random
walks have e = 2/3. Call R^e the sub-query's *load*. The total is least when the slack is divided in proportion to
load, and then it goes as (total load)^3 / (total slack)^2, with each sub-query sending in proportion to its load.
"""

import math

import numpy as np

from thsub_engine.aggregators.series import Floats

EXPONENTS = (1 / 3, 1 / 2, 2 / 3)  # the values of e that are tried
TINY = 1e-100  # stands in for 0, and its inverse for infinity, so that logarithms stay finite
# A sub-query that never changed in the history still may, so it gets at least this much of the busiest one's slack.
LEAST_SHARE = 0.01


def log_cost(load: float, slack: float) -> float:
    """The logarithm of a plan's messages, less a constant. Of plans without slack, the least load is still best."""
    if slack < 0:
        return math.inf
    return 3 * math.log(max(load, TINY)) - 2 * math.log(min(max(slack, TINY), 1 / TINY))


def shares(sumdiffs: Floats, exponent: float) -> Floats:
    """Each sub-query's fraction of the slack, which is also its fraction of the messages."""
    if not sumdiffs.any():
        return np.full(len(sumdiffs), 1 / len(sumdiffs))
    loads = np.maximum((sumdiffs / sumdiffs.max()) ** exponent, LEAST_SHARE)
    parts: Floats = loads / loads.sum()
    return parts


def message_rates(parts: Floats, observed: float) -> Floats:
    """Each sub-query's messages a tick, at most 1, with the model's constant fitted to the `observed` total."""
    descending = np.sort(parts)[::-1]
    knots = 1 / descending  # the total is linear in the constant between these, at each of which a rate reaches 1
    totals = np.arange(len(parts)) + knots * np.cumsum(descending[::-1])[::-1]
    constant = np.interp(observed, np.r_[0, totals], np.r_[0, knots])
    return np.minimum(1.0, constant * parts)
