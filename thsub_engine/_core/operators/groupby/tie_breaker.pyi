from typing import final

from thsub_engine._core.operators.groupby.numbering import GroupNumbering

@final
class TieBreaker:
    def __init__(self, numbering: GroupNumbering, name: str) -> None: ...
