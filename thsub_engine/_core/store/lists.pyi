from typing import final

from thsub_engine._core.store.derived import Derived, ValueColumn

@final
class CodeListColumn(ValueColumn):
    def __init__(self, name: str, for_conditions: bool) -> None: ...

@final
class NumberListColumn(Derived):
    def __init__(self, name: str, domain: int) -> None: ...
