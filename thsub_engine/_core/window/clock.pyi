from collections.abc import Mapping
from typing import Any, final, overload

from thsub_engine._core.table.table import Table

TICKS_A_UNIT: int

@final
class Clock:
    def __init__(
        self,
        size: int | None = None,
        slide: int = 1,
        *,
        column: str | None = None,
        dated: bool = False,
        offset: int = 0,
        lateness: int = 0,
        on_late: str = "raise",
        max_jump: int | None = None,
    ) -> None: ...
    @property
    def column(self) -> str | None: ...
    @property
    def closed_window(self) -> tuple[Any, Any] | None: ...
    def to_dict(self) -> dict[str, Any]: ...
    def restore(self, saved: Mapping[str, Any]) -> None: ...
    @overload
    def ticks(self, times: Table) -> list[int]: ...  # type: ignore[overload-overlap]
    @overload
    def ticks(self, times: object) -> int: ...
    def time_at(self, ticks: int) -> Any: ...
