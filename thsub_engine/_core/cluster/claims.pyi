from collections.abc import Hashable
from typing import final

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.operators.base import Operator
from thsub_engine._core.pipeline import Pipeline
from thsub_engine._core.store.derived import Derived
from thsub_engine._core.table.table import Table

@final
class Numbering(Derived):
    def __init__(self, pipeline: Pipeline) -> None: ...
    def expect(self, ids: NDArray[np.int64], moment: int) -> None: ...

@final
class Lookout(Operator):
    def __init__(self, pipeline: Pipeline, numbering: Numbering, every_key: bool) -> None: ...
    @property
    def has_news(self) -> bool: ...
    def claim(self, keys: list[Hashable]) -> list[tuple[int, tuple[int, int]]]: ...
    def sightings(self) -> Table: ...
    def close(self) -> None: ...
