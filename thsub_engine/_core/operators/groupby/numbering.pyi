from typing import final

from thsub_engine._core.operators.groupby.columns import ByColumn
from thsub_engine._core.store.derived import CodeColumn

@final
class GroupNumbering:
    def __init__(self, columns: list[ByColumn], shared: CodeColumn | None) -> None: ...
