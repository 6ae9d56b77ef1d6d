from typing import final

from thsub_engine._core.operators.groupby.accumulator import Accumulator
from thsub_engine._core.operators.groupby.columns import ComparedColumn

@final
class ExtremeAccumulator(Accumulator):
    def __init__(self, column: ComparedColumn, is_max: bool) -> None: ...
