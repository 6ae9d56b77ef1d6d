from typing import final

from thsub_engine._core.table.table import Table

@final
class GroupChanges: ...

def without_seq(rows: Table) -> Table: ...
