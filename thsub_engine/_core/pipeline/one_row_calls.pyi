from collections.abc import Iterable
from typing import Any

from typing_extensions import disjoint_base

from thsub_engine._core.output.changes import Changes
from thsub_engine._core.pipeline.pipeline import Pipeline

@disjoint_base
class OneRowCalls:
    def __init__(self, pipeline: Pipeline, columns: tuple[str, ...] | None) -> None: ...
    @property
    def _pipeline(self) -> Pipeline: ...
    @property
    def _columns(self) -> tuple[str, ...] | None: ...
    def push_one(self, row: Any) -> Changes: ...
    def update_one(self, row: Any, add: str | Iterable[str] = ()) -> Changes: ...
