"""The greatest score that a row may have if no node has sent it.

Such a row lies in a box, and under every threshold `a . x < t`. For any multipliers `y >= 0`,

    w . x  <=  y . t  +  the greatest value of (w - y A) . x in the box.

A linear program only suggests the multipliers. The bound is worked out from them here, with a margin for rounding, so
no tolerance or failure of the solver can make an answer wrong.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from thsub_engine._core.extras import require
from thsub_engine.distributed.columns import Floats
from thsub_engine.distributed.protocols.bindings import Bindings

RELATIVE_MARGIN = 1e-12  # the longest sum here has under 200 terms, each rounded by 1e-16
ABSOLUTE_MARGIN = 1e-300  # for products that underflow


class Corner(NamedTuple):
    """The thresholds that meet at a vertex, and the matrix that turns any weights into multipliers for them."""

    ids: tuple[int, ...]
    inverse: Floats
    vertex: Floats


class Region:
    """The unsent rows' region, as it is now. No level may be -inf."""

    def __init__(self, bindings: Bindings, low: Floats, high: Floats) -> None:
        self._bindings = bindings
        self._low = low
        self._high = high

    def corner(self, weights: Floats) -> Corner:
        """The vertex with the best score for these weights; if the solver finds none, a vertex of the box."""
        ids, normals, levels = self._bindings.arrays()
        # The solver's tolerances suit a unit box and rows of unit length.
        span = np.where(self._high > self._low, self._high - self._low, 1.0)
        scaled = normals * span
        lengths = np.maximum(np.abs(scaled).sum(axis=1), ABSOLUTE_MARGIN)
        goal = weights * span
        with np.errstate(over="ignore"):
            limits = np.clip((levels - normals @ self._low) / lengths, -2.0, 2.0)
        solution = require("scipy.optimize", "cluster").linprog(
            -goal / max(np.abs(goal).sum(), ABSOLUTE_MARGIN),
            scaled / lengths[:, None],
            limits,
            bounds=(0.0, 1.0),
            options={"presolve": False},
        )
        if not solution.success:
            return Corner((), np.empty((len(weights), 0)), self._low)
        tight = np.flatnonzero(solution.ineqlin.marginals)
        faces = np.eye(len(weights))[(solution.lower.marginals != 0) | (solution.upper.marginals != 0)]
        inverse = np.linalg.pinv(np.vstack([scaled[tight] / lengths[tight, None], faces]))[:, : len(tight)]
        with np.errstate(all="ignore"):
            inverse = span[:, None] * inverse / lengths[tight]
        return Corner(tuple(ids[position] for position in tight), inverse, self._low + span * solution.x)

    def ceilings(self, weights: Floats, corner: Corner) -> Floats:
        """For each row of `weights`, a score that every unsent row is strictly under."""
        meeting = [self._bindings.held[id] for id in corner.ids]
        normals = np.array([binding.weights for binding in meeting]).reshape(-1, weights.shape[1])
        levels = np.array([binding.level for binding in meeting])
        with np.errstate(all="ignore"):
            multipliers = np.maximum(weights @ corner.inverse, 0.0)
            rest = weights - multipliers @ normals
            bound = multipliers @ levels + np.maximum(rest * self._low, rest * self._high).sum(axis=1)
            reach = np.maximum(np.abs(self._low), np.abs(self._high))
            size = multipliers @ np.abs(levels) + (np.abs(weights) + multipliers @ np.abs(normals)) @ reach
            bound += RELATIVE_MARGIN * size + ABSOLUTE_MARGIN * (1.0 + multipliers.sum(axis=1))
        return np.where(np.isfinite(bound), bound, inf)
