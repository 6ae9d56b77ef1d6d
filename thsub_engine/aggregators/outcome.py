"""What a plan did over some ticks."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from thsub_engine._core.util.extras import require
from thsub_engine.aggregators.series import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Outcome:
    """The `reported` and `true` sums at each tick, and the `messages` from aggregators, first values included."""

    reported: Floats = field(repr=False)
    true: Floats = field(repr=False)
    messages: int
    predicted_messages: float
    within: float

    @property
    def worst_error(self) -> float:
        return float(np.abs(self.reported - self.true).max(initial=0.0))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the true sum, the reported sum, and the band around it that the true sum never leaves."""
        axes: Axes = ax or require("matplotlib.pyplot", "plot").subplots(figsize=(9, 4.5), layout="constrained")[1]
        ticks = np.arange(len(self.true))
        band = self.reported - self.within, self.reported + self.within
        axes.fill_between(ticks, *band, step="post", alpha=0.2, linewidth=0, label=f"reported ± {self.within:.4g}")
        axes.step(ticks, self.reported, where="post", color="C0", label="reported sum")
        axes.plot(ticks, self.true, color="black", linewidth=0.8, label="true sum")
        axes.set(xlabel="tick", ylabel="sum", title=f"{self.messages:,} messages in {len(ticks):,} ticks")
        axes.margins(x=0)
        axes.legend()
        return axes
