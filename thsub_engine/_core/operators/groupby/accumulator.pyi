from typing import final

from typing_extensions import disjoint_base

from thsub_engine._core.operators.groupby.columns import CellColumn
from thsub_engine._core.store.derived import CodeColumn

@disjoint_base
class Accumulator: ...

@final
class RowCount(Accumulator): ...

@disjoint_base
class Counter(Accumulator): ...

@final
class ValueCount(Counter):
    def __init__(self, column: CellColumn) -> None: ...

@final
class DistinctCount(Counter):
    def __init__(self, column: CodeColumn) -> None: ...
