from typing import final

from typing_extensions import disjoint_base

from thsub_engine._core.store.derived import CodeColumn, Derived
from thsub_engine._core.store.lists import CodeListColumn

@disjoint_base
class CellColumn(Derived):
    def __init__(self, name: str, refuses: bool) -> None: ...

@final
class ComparedColumn(CellColumn): ...

@final
class ByColumn(Derived):
    def __init__(self, coded: CodeColumn, refuses: bool) -> None: ...

@final
class CombinationCheck(Derived):
    def __init__(self, *columns: CodeListColumn) -> None: ...
