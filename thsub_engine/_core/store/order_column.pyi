from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from thsub_engine._core.store.derived import NumberColumn, RankColumn
from thsub_engine._core.store.store import Store
from thsub_engine._core.table.table import Table

@disjoint_base
class OrderColumn(RankColumn):
    def __init__(self, name: str, takes_text: bool, ranker: Callable[[], str] | None = None) -> None: ...

@disjoint_base
class SeqColumn(NumberColumn):
    def __init__(self, store: Store) -> None: ...

def sorted_positions(rows: Table, order: Iterable[tuple[str, bool]], tie_breaks: NDArray[np.int64]) -> list[int]: ...
