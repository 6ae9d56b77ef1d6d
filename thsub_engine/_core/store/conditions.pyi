from collections.abc import Iterable

from typing_extensions import disjoint_base

from thsub_engine._core.store.derived import CodeColumn, RangeColumn

@disjoint_base
class Conditions:
    def __len__(self) -> int: ...
    def add_range(
        self, column: RangeColumn, low: object, high: object, low_open: bool, high_open: bool, negated: bool
    ) -> None: ...
    def add_values(self, column: CodeColumn, codes: Iterable[int], negated: bool) -> None: ...
