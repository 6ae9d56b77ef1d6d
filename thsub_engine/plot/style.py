"""The colours, figures and axes that the pictures share."""

from typing import Any, Final

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thsub_engine._core.table.render import shown

__all__ = ["COLOURS", "FAINT", "LITERAL", "new_axes", "new_figure", "shown"]

# After Okabe and Ito: they stay apart under the common kinds of colour blindness.
COLOURS: Final = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#333333")
FAINT: Final = "#b8bec6"
LITERAL: Final[dict[str, Any]] = {"parse_math": False, "usetex": False}  # draws a user's text as typed, "$" too


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def new_axes(figure: Figure, title: str, count: int = 1, position: int = 1) -> Axes:
    axes = figure.add_subplot(count, 1, position)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title, loc="left", **LITERAL)
    return axes
