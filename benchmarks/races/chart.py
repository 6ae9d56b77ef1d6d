"""The README's chart: a bar for each family's geometric mean, and a dot for each of its cases."""

from statistics import geometric_mean

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

INK, MUTED, BAR, DOT = "#1f2328", "#656d76", "#a8cdf0", "#0b4f8a"
STYLE = {"svg.hashsalt": "races", "font.size": 11, "text.color": INK}  # the salt keeps the file's ids the same


def draw(results, path):
    """`results` pairs each family with its cases' ratios."""
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(8.6, 1.3 + 0.56 * len(results)), layout="constrained", facecolor="white")
        axes = figure.subplots()
        for row, (family, ratios) in enumerate(results):
            _draw_family(axes, row, family, ratios)
        _frame(axes, [ratio for _, ratios in results for ratio in ratios], len(results))
        figure.suptitle("Times as fast as the best hand-tuned alternative, on one thread", weight="bold")
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=160, metadata={"Date": None})


def _draw_family(axes, row, family, ratios):
    mean = geometric_mean(ratios)
    axes.barh(row, mean - 1, left=1, height=0.56, color=BAR, zorder=2)
    axes.scatter(ratios, [row] * len(ratios), s=22, color=DOT, alpha=0.8, linewidths=0, zorder=3)
    beside = {"xycoords": axes.get_yaxis_transform(), "textcoords": "offset points", "va": "center"}
    axes.annotate(family.title, (0, row), (-8, 7), ha="right", **beside)
    axes.annotate(f"against {family.rivals}", (0, row), (-8, -7), ha="right", color=MUTED, size=9, **beside)
    axes.annotate(_times(mean), (1, row), (46, 0), ha="right", weight="bold", size=13, color=DOT, **beside)


def _frame(axes, ratios, rows):
    low, high = min(1, min(ratios) / 1.15), max(2, *ratios) * 1.25
    ticks = [step * 10**power for power in range(-1, 5) for step in (1, 2, 5) if low <= step * 10**power <= high]
    axes.set(xscale="log", xlim=(low, high), ylim=(rows - 0.5, -0.5), yticks=[])
    axes.set_xticks(ticks, [f"{tick:g}\N{MULTIPLICATION SIGN}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("Bar: geometric mean. Dot: one case. The scale is logarithmic.", color=MUTED, size=9)
    axes.tick_params(colors=MUTED, length=0, labelsize=9)
    axes.grid(axis="x", color="#e6e9ec", zorder=0)
    axes.axvline(1, color=MUTED, linewidth=1.5)
    axes.spines[:].set_visible(False)


def _times(ratio):
    return f"{ratio:.{0 if ratio >= 10 else 1}f}\N{MULTIPLICATION SIGN}"
