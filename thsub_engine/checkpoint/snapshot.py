"""All that a checkpoint holds. Operators' state is not in it: that is rebuilt from the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.output.changes import Changes
from thsub_engine._core.table.table import Table
from thsub_engine.queries.kinds import Query
from thsub_engine.windows import Window


@dataclass(frozen=True)
class Snapshot:
    window: Window
    key: str | list[str] | None
    columns: tuple[str, ...] | None
    max_rows: int
    queries: dict[str, Query]
    announced: dict[str, float | None]
    """The value that each sum last reported."""
    rows: Table
    """Every held row, in order of `_seq`. `places`, `flags` and `facts` are as `_core.snapshot.take` gives them."""
    places: NDArray[np.int64]
    flags: NDArray[np.uint8]
    facts: dict[str, Any]
    undelivered: Changes
    """What a call that was cut short has changed, and no call has yet returned."""
    meta: Any
