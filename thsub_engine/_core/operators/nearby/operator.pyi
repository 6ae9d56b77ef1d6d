from collections.abc import Iterable
from typing import final

from thsub_engine._core.operators.base import Inputs, Operator
from thsub_engine._core.operators.nearby.local import LocalOperator
from thsub_engine._core.store.conditions import Conditions
from thsub_engine._core.store.derived import NumberColumn
from thsub_engine._core.store.places import DistanceFrom, PlaceColumn

@final
class NearbyOperator(Operator):
    def __init__(self, inputs: Inputs, places: PlaceColumn) -> None: ...
    def add(
        self,
        id: int,
        k: int,
        own: DistanceFrom,
        ring: tuple[float, float] | None,
        conditions: Conditions | None,
        ranked: tuple[NumberColumn | DistanceFrom, ...],
        weights: Iterable[float],
        shows_scores: bool,
        order: Inputs | None,
        local: LocalOperator | None,
    ) -> None: ...
    def remove(self, id: int) -> None: ...
    def check(self) -> None: ...
