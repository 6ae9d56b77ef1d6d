from enum import IntFlag
from typing import final

from thsub_engine._core.operators.groupby.accumulator import Accumulator
from thsub_engine._core.operators.groupby.columns import CellColumn

class SumResult(IntFlag):
    SUM = 0
    MEAN = 1
    PARTIAL = 2

@final
class SumAccumulator(Accumulator):
    def __init__(self, column: CellColumn, result: SumResult, merges: bool = False) -> None: ...
