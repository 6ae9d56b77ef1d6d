from collections.abc import Iterable, Sequence
from typing import TypeVar, final

from thsub_engine._core.operators.base import Inputs
from thsub_engine._core.store.derived import CodeColumn, Derived, NumberColumn

_D = TypeVar("_D", bound=Derived)

OUTPUT_NAMES: frozenset[str]

@final
class Store:
    def __init__(self, keyed: bool, windowed: bool, declared: Iterable[str]) -> None: ...
    @property
    def families(self) -> dict[str, int]: ...
    def derive(self, column: _D, checked: bool = True) -> _D: ...
    def forget(self, column: Derived) -> None: ...
    def recheck_lists(self, name: str) -> None: ...
    def inputs(
        self,
        ranked: Sequence[NumberColumn],
        bounded: Sequence[NumberColumn],
        grouping: CodeColumn | None,
        keys: CodeColumn | None,
    ) -> Inputs: ...

def check_names(names: Iterable[object]) -> None: ...
