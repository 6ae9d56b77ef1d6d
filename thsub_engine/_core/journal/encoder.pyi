from collections.abc import Callable
from typing import Any, final

def plain_row(row: Any, declared: frozenset[str] | None) -> dict[str, Any] | None: ...

@final
class RecordEncoder:
    def __init__(
        self,
        split: Callable[[Any], tuple[str, list[Any]]],
        pack: Callable[[list[Any], str | None, list[int] | None], bytes],
    ) -> None: ...
    def encode(self, *fields: Any) -> bytes: ...
