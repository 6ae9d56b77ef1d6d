from collections.abc import Iterable
from typing import final

from thsub_engine._core.operators.base import Inputs, Operator
from thsub_engine._core.store.places import DistanceFrom

@final
class LeaderboardOperator(Operator):
    def __init__(
        self, inputs: Inputs, weights: list[float], shows_scores: bool, distances: Iterable[DistanceFrom] = ()
    ) -> None: ...
    def add(self, query: int, k: int, shares_ranks: bool) -> None: ...
    def remove(self, query: int) -> None: ...
    def check(self) -> None: ...
