"""Pictures of answers. Each function returns a Matplotlib `Figure`, and pyplot never hears of it."""

from thsub_engine._core.util.extras import require

require("matplotlib", "plot")

from thsub_engine.plot.fronts import front  # noqa: E402
from thsub_engine.plot.rankings import ranking  # noqa: E402

__all__ = ["front", "ranking"]
