from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum

from typing_extensions import disjoint_base

from thsub_engine._core.store.dictionary import Dictionary

class Precision(IntEnum):
    EXACT = 0
    MICROSECONDS = 1
    NEAREST = 2
    IGNORED = 3

@disjoint_base
class Derived:
    @property
    def name(self) -> str: ...

@disjoint_base
class NumberColumn(Derived): ...

@disjoint_base
class RankColumn(NumberColumn):
    def __init__(self, name: str, precision: Precision = ..., ranker: Callable[[], str] | None = None) -> None: ...

@disjoint_base
class RangeColumn(NumberColumn):
    def __init__(self, name: str, domain: int, marks_widths: bool) -> None: ...

@disjoint_base
class CodeColumn(Derived):
    @property
    def dictionary(self) -> Dictionary: ...

class ValueColumn(CodeColumn):
    def __init__(self, name: str) -> None: ...

@disjoint_base
class MixedValueColumn(ValueColumn):
    def __init__(self, name: str, marks_widths: bool, tuples_are_lists: bool) -> None: ...

@disjoint_base
class PairColumn(CodeColumn):
    def __init__(self, left: CodeColumn, right: ValueColumn) -> None: ...
    @property
    def left(self) -> CodeColumn: ...
    @property
    def right(self) -> ValueColumn: ...

@disjoint_base
class Pins:
    def __init__(self, column: CodeColumn, values: Iterable[object]) -> None: ...
    @property
    def codes(self) -> list[int]: ...
    def release(self) -> None: ...

def split_bound(bound: object) -> tuple[float, int]: ...
def narrow_key(width: int, value: float) -> Hashable: ...
