from collections.abc import Callable, Iterable
from typing import final

from thsub_engine._core.operators.base import Inputs, Operator
from thsub_engine._core.store.derived import NumberColumn
from thsub_engine._core.store.places import DistanceFrom

@final
class LocalOperator(Operator):
    def __init__(
        self, inputs: Inputs, ranked: Iterable[NumberColumn | DistanceFrom], make: Callable[[Inputs], Operator]
    ) -> None: ...
    def add(self, query: int) -> None: ...
    def remove(self, query: int) -> None: ...
    def check(self) -> None: ...
