from collections.abc import Hashable
from typing import final

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.operators.base import Operator
from thsub_engine._core.pipeline import Pipeline
from thsub_engine._core.store.derived import Derived
from thsub_engine._core.table.table import Table

@final
class ClusterIds(Derived):
    def __init__(self, pipeline: Pipeline) -> None: ...
    def expect(self, ids: NDArray[np.int64], batch_number: int) -> None: ...

@final
class KeyWatcher(Operator):
    def __init__(self, pipeline: Pipeline, cluster_ids: ClusterIds, every_key: bool) -> None: ...
    @property
    def has_news(self) -> bool: ...
    def look_up(self, keys: list[Hashable]) -> list[tuple[int, tuple[int, int]]]: ...
    def take_arrivals(self) -> Table: ...
    def close(self) -> None: ...
