from collections.abc import Sequence

from typing_extensions import disjoint_base

from thsub_engine._core.store.derived import CodeColumn, NumberColumn
from thsub_engine._core.store.places import DistanceFrom
from thsub_engine._core.store.store import Store
from thsub_engine._core.window.span_rows import SpanRows

@disjoint_base
class Inputs:
    def __init__(
        self,
        store: Store | SpanRows,
        ranked: Sequence[NumberColumn],
        range_tested: Sequence[NumberColumn],
        grouping: CodeColumn | None,
        keys: CodeColumn | None,
        order: Sequence[tuple[NumberColumn | DistanceFrom, bool]] = (),
    ) -> None: ...

@disjoint_base
class Operator:
    def __init__(self, inputs: Inputs) -> None: ...
    @property
    def groups(self) -> int: ...
