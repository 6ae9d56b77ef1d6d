"""`front`, which draws an answer among the rows that it was chosen from."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Final, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from thsub_engine import Desc, GeoDistance, Match, Query, QueryError, Skyline, Table, TopK, evaluate
from thsub_engine._core.errors import short_repr
from thsub_engine._core.table import scalars
from thsub_engine._core.table.paths import with_paths
from thsub_engine.oneshot import distances_of
from thsub_engine.plot.style import COLOURS, FAINT, LITERAL, new_axes, new_figure, shown
from thsub_engine.queries.distances import Operand, columns_of
from thsub_engine.queries.kinds import Dominance
from thsub_engine.queries.order import column_of

MAX_LINES: Final = 1500  # more background lines than this merge into a grey block
MAX_VECTOR_POINTS: Final = 5000  # more are rasterized, which keeps an SVG or PDF small
LARGEST: Final = 1e300  # Matplotlib's margins overflow near the largest float

Points = NDArray[np.float64]
Formatter = Callable[[float], str]


class PointGroup(NamedTuple):
    name: str
    colour: str
    points: Points


def front(rows: Table, answer: Table, query: Query) -> Figure:
    """Draw `answer` over the `rows` that meet the query's `where`.

    Two ranked columns give a scatter plot, and more give parallel coordinates with the better end on top. One column
    is drawn against `_seq`. A row with a missing or infinite value is not drawn, and the title counts those.
    With `order_by` alone, its columns of numbers and times are drawn. For a query with `over=` or `span=`, give as
    `rows` the answer of a `Match` with the same.
    """
    rows, answer = (with_paths(table, query.stream_columns).filled() for table in (rows, answer))
    rows, answer = (_with_distances(table, query) for table in (_matching(rows, query), answer))
    signs = {_label(operand): sign for operand, sign in _signs(query, rows).items()}
    title = f"{type(query).__name__}: {len(answer):,} of {len(rows):,} {'groups' if query.over else 'rows'}"
    groups = _groups(answer, points_of(answer, signs), query.per)
    is_staircase = isinstance(query, Skyline) and (not query.per or all(group.name for group in groups))
    return draw_groups(rows, groups, signs, title, ", ".join(map(shown, query.per)), is_staircase)


def draw_groups(
    rows: Table, groups: list[PointGroup], signs: dict[str, int], title: str, legend: str, is_staircase: bool
) -> Figure:
    """Draw the groups, the first on top, over `rows` in grey. `signs` has 1 or -1 for each column, as in `_signs`."""
    names, background = _axis_names(signs), points_of(rows, signs)
    if hidden := len(background) - len(_drawable(background)):
        title += f" ({hidden:,} not drawn: missing or infinite)"
    figure = new_figure(max(7, 1.2 * len(names)), 4.4)
    axes = new_axes(figure, title)
    groups = [group._replace(points=_drawable(group.points)) for group in groups]
    formats = [_time_format(rows, name) for name in names]
    if len(names) > 2:
        labellers = [time_format or "{:.6g}".format for time_format in formats]
        handles = _parallel_coordinates(axes, _drawable(background), groups, signs, labellers)
    else:
        x_sign = signs[names[0]] if is_staircase and len(signs) == 2 else 0
        handles = _scatter(axes, _drawable(background), groups, x_sign)
        for axis, name, format_value in zip((axes.xaxis, axes.yaxis), names, formats, strict=True):
            _label_axis(axis, name, signs.get(name), format_value)
    for position, handle in enumerate(handles):
        handle.set_zorder(3 - (position + 1) / (len(handles) + 1))  # between the grey rows, at 2, and the axes, at 3
    if groups and groups[0].name:
        _add_legend(figure, handles, [group.name for group in groups], legend)
    return figure


def _label(operand: Operand) -> str:
    if isinstance(operand, str):
        return operand
    point = ", ".join(f"{coordinate:.10g}" for coordinate in operand.point)
    return f"km from {point}" if isinstance(operand, GeoDistance) else f"{', '.join(operand.columns)} from {point}"


def _with_distances(table: Table, query: Query) -> Table:
    columns = {_label(distance): distances_of(table, distance) for distance in query.distances}
    return table.beside(Table.from_columns(columns)) if columns and len(table) else table


def _signs(query: Query, rows: Table) -> dict[Operand, int]:
    """1 for each column in which higher is better, and -1 for the others."""
    if isinstance(query, Dominance):
        return dict.fromkeys(query.min, -1) | dict.fromkeys(query.max, 1)
    if isinstance(query, TopK) and not query.weights:
        signs = {column_of(term): 1 if isinstance(term, Desc) else -1 for term in query.order_by}
        if drawn := {name: sign for name, sign in signs.items() if not _holds_text(rows, _label(name))}:
            return drawn
        raise QueryError("an order by text alone has no axis to draw; draw the ranks over time instead")
    if isinstance(query, TopK):
        return {name: 1 if weight > 0 else -1 for name, weight in query.weights.items()}
    advice = "give a Skyline, a Skyband or a top-k query"
    raise QueryError(f"{short_repr(query)} ranks no rows, so it has no front; {advice}")


def _holds_text(rows: Table, name: str) -> bool:
    values = rows.tolist(name) if name in rows.columns and rows[name].dtype.kind not in "fiubmM" else ()
    return any(family and size is None for family, size in map(scalars.measure, values))


def _matching(rows: Table, query: Query) -> Table:
    if not query.where or not len(rows):
        return rows
    return rows.take(evaluate(Match(query.where), rows.select(columns_of(query.where)))["_seq"])


def _axis_names(signs: dict[str, int]) -> list[str]:
    return ["_seq", *signs] if len(signs) == 1 else list(signs)


def points_of(table: Table, signs: dict[str, int]) -> Points:
    """Return each row's value on each axis."""
    return np.column_stack([_numbers(table, name) for name in _axis_names(signs)])


def _numbers(table: Table, name: str) -> Points:
    if not len(table) or (name == "_seq" and name not in table.columns):
        return np.arange(len(table), dtype=float)
    if table[name].dtype.kind in "fiub":
        return table[name].astype(float)
    return np.array([scalars.measure(value)[1] for value in table.tolist(name)], float)


def _time_format(table: Table, name: str) -> Formatter | None:
    """A formatter for a column of times, which `_numbers` gives in nanoseconds. None for any other column."""
    values = table.tolist(name) if name in table.columns and table[name].dtype.kind not in "fiub" else ()
    family = next(filter(None, (scalars.measure(value)[0] for value in values)), 0)
    if family == scalars.DURATIONS:
        return lambda nanoseconds: f"{nanoseconds / 1e9:.6g} s"
    if family & (scalars.INSTANTS | scalars.ZONED_INSTANTS):
        zone = " UTC" if family == scalars.ZONED_INSTANTS else ""
        return lambda nanoseconds: str(np.datetime64(round(nanoseconds / 1e9), "s")).replace("T", "\n") + zone
    return None


def _drawable(points: Points) -> Points:
    return points[(np.abs(points) < LARGEST).all(axis=1)]


def _groups(answer: Table, points: Points, per: tuple[str, ...]) -> list[PointGroup]:
    """Divide the answer's points by `per`. With no groups, or more than there are colours, make one with no name."""
    members: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for position, group in enumerate(zip(*[answer.tolist(name) for name in per if len(answer)], strict=True)):
        members[tuple(value if scalars.measure(value)[0] else None for value in group)].append(position)
    if not 0 < len(members) <= len(COLOURS):
        return [PointGroup("", COLOURS[0], points)]
    return [
        PointGroup(", ".join(map(shown, group)) or " ", colour, points[members[group]])
        for group, colour in zip(sorted(members, key=str), COLOURS, strict=False)
    ]


def _scatter(axes: Axes, background: Points, groups: list[PointGroup], x_sign: int) -> list[Artist]:
    """Draw a scatter plot. Unless `x_sign` is 0, join each group's points into a staircase."""
    is_dense = len(background) > MAX_VECTOR_POINTS
    axes.plot(*background.T, ".", color=FAINT, markersize=5, markeredgewidth=0, rasterized=is_dense)
    for _, colour, points in groups if x_sign else ():
        # From the best x on, each step runs along the edge of the region that the front dominates.
        ordered = points[np.argsort(-x_sign * points[:, 0])]
        axes.plot(*ordered.T, drawstyle="steps-post", color=colour, linewidth=1.2)
    return [axes.plot(*points.T, "o", color=colour, markeredgecolor="white")[0] for _, colour, points in groups]


def _label_axis(axis: Axis, name: str, sign: int | None, format_value: Formatter | None) -> None:
    better = f" ({'higher' if sign > 0 else 'lower'} is better)" if sign else ""
    axis.set_label_text(shown(name) + better, **LITERAL)
    if format_value:
        axis.set_major_locator(MaxNLocator(5))
        axis.set_major_formatter(lambda value, _: format_value(value))


def _parallel_coordinates(
    axes: Axes, background: Points, groups: list[PointGroup], signs: dict[str, int], formats: list[Formatter]
) -> list[Artist]:
    """Draw each row as a line across one vertical axis for each column."""
    known = np.concatenate([background, *[group.points for group in groups]])
    low, high = (known.min(axis=0), known.max(axis=0)) if len(known) else np.zeros((2, len(signs)))
    rising = np.array(list(signs.values())) > 0
    worst, best = np.where(rising, low, high), np.where(rising, high, low)

    def draw(points: Points, **style: Any) -> Artist:
        heights = np.divide(points - worst, best - worst, out=np.full(points.shape, 0.5), where=best != worst)
        lines = np.stack(np.broadcast_arrays(np.arange(len(signs)), heights), axis=-1)
        return axes.add_collection(LineCollection(list(lines), **style))

    stride = -(-len(background) // MAX_LINES) or 1
    draw(background[::stride], color=FAINT, linewidth=0.5, alpha=0.4)
    axes.set_xlabel(f"one row in {stride:,} is drawn in grey" if stride > 1 else "")
    for column, format_value in enumerate(formats):
        axes.plot([column, column], [0, 1], color="#333333", linewidth=0.8, zorder=3)
        axes.text(column, 1.02, format_value(best[column]), ha="center", va="bottom")
        axes.text(column, -0.02, format_value(worst[column]), ha="center", va="top")
    axes.set_xticks(range(len(signs)), list(map(shown, signs)), **LITERAL)
    axes.set_yticks([0, 1], ["worst", "best"])
    axes.set(xlim=(-0.25, len(signs) - 0.75), ylim=(-0.12, 1.12))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return [draw(points, color=colour, linewidth=1.2, alpha=0.8) for _, colour, points in groups]


def _add_legend(figure: Figure, handles: list[Artist], names: list[str], title: str) -> None:
    # The names go in afterwards, because Matplotlib drops a label that starts with an underscore.
    legend = figure.legend(handles, [" "] * len(names), title=" ", loc="outside right center", frameon=False)
    for text, name in zip([legend.get_title(), *legend.get_texts()], [title, *names], strict=True):
        text.set(text=name, **LITERAL)
