from typing import final

from thsub_engine._core.operators.groupby.accumulator import Accumulator
from thsub_engine._core.operators.groupby.tie_breaker import TieBreaker

@final
class Shortlist:
    def __init__(
        self,
        ranked: Accumulator,
        is_max: bool,
        k: int,
        bounds: list[tuple[Accumulator, float, float]],
        tie_breaker: TieBreaker | None,
    ) -> None: ...
