"""`layers`, which draws the first Pareto layers of some points."""

from typing import Final

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from thsub_engine import ingest
from thsub_engine._core.pareto import arrays
from thsub_engine.ingest.points import PointsLike, named_columns
from thsub_engine.oneshot import Maximize, read_points
from thsub_engine.plot.fronts import PointGroup, draw_groups, points_of
from thsub_engine.queries.kinds import checked_count

MAX_LAYERS: Final = 16  # as many as the legend has room for
LIGHTEST: Final = 0.85  # of the colour map, whose yellow end is faint on white


def layers(points: PointsLike, maximize: Maximize = False, *, count: int = 5) -> Figure:
    """Draw the first `count` layers of `skyline_layers(points, maximize)`, darkest first, over the other rows in grey.

    Two columns give a staircase for each layer. Other widths, and missing or infinite values, are as in `front`.
    """
    count, columns = checked_count(count, "layers: count", MAX_LAYERS), named_columns(points)
    values, maximized = read_points(points if columns is None else columns, maximize)
    if columns is None:
        columns = {f"column {j}": column for j, column in enumerate(values.T)}
    rows = ingest.read({str(name): column for name, column in columns.items()})
    signs = {str(name): 1 if maximized >> j & 1 else -1 for j, name in enumerate(columns)}
    found, drawn = arrays.layers(values, maximized), points_of(rows, signs)
    total = int(found.max(initial=-1)) + 1
    colours = colormaps["viridis"](np.linspace(0, LIGHTEST, min(count, total)))
    groups = [PointGroup(str(layer), to_hex(colour), drawn[found == layer]) for layer, colour in enumerate(colours)]
    title = f"Layers: {len(groups)} of {total:,}, in {len(values):,} rows"
    return draw_groups(rows, groups, signs, title, "layer", is_staircase=True)
