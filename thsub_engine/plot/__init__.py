"""Draws answers. Each function returns a Matplotlib `Figure`, and uses no pyplot state.

`fronts` draws one answer among its rows, `pareto_layers` draws layers in the same way, `rankings` draws ranks over
time, and `style` has what they share.
"""

from thsub_engine._core.util.extras import require

require("matplotlib", "plot")

from thsub_engine.plot.fronts import front  # noqa: E402
from thsub_engine.plot.pareto_layers import layers  # noqa: E402
from thsub_engine.plot.rankings import ranking  # noqa: E402

__all__ = ["front", "layers", "ranking"]
