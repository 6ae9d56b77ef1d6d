from typing import Any, final

import numpy as np
from numpy.typing import NDArray

@final
class FrameColumn:
    def __init__(
        self,
        values: NDArray[Any] | list[Any],
        nulls: NDArray[np.bool_] | None = None,
        zone: str | None = None,
        frame_type: object = None,
        example: object = None,
    ) -> None: ...
    @property
    def values(self) -> Any: ...
    @property
    def nulls(self) -> NDArray[np.bool_] | None: ...
    @property
    def zone(self) -> str | None: ...
    @property
    def frame_type(self) -> object: ...
    @property
    def example(self) -> object: ...

def is_known_zone(zone: str, unit: str) -> bool: ...
