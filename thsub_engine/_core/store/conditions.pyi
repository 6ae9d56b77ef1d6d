from typing import Any

from typing_extensions import disjoint_base

from thsub_engine._core.store.derived import CodeColumn, RangeColumn

@disjoint_base
class Conditions:
    def add_range(self, column: RangeColumn, bounds: Any, width: int, negated: bool) -> None: ...
    def add_values(self, column: CodeColumn, codes: frozenset[int], negated: bool) -> None: ...

def rounded_number(width: int, number: object) -> float: ...
