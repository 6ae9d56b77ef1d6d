from collections.abc import Iterable
from typing import final

from thsub_engine._core.operators.groupby.operator import GroupByOperator
from thsub_engine._core.output.change_log import ChangeLog
from thsub_engine._core.pipeline.pipeline import GroupStages, Pipeline

@final
class GroupRows:
    def __init__(self, operator: GroupByOperator, by: tuple[str, ...], columns: tuple[str, ...]) -> None: ...
    @property
    def pipeline(self) -> Pipeline: ...

@final
class GroupSet(GroupStages):
    queries: int
    def __init__(self) -> None: ...
    def add(self, rows: GroupRows, log: ChangeLog) -> None: ...
    def remove(self, rows: GroupRows) -> None: ...
    def settle(self, stream: Pipeline, operators: Iterable[GroupByOperator]) -> None: ...
