"""The jobs of `workloads/additions.py` as a pandas user would write them. Each returns its answer's rows.

Scripts that race the command line import this, so it imports nothing of the engine's.
"""

import numpy as np


def ordered(frame):
    return frame.sort_values(["city", "rating"], ascending=[True, False]).head(10)


def trending(frame):
    return frame.groupby("seller", sort=False)["price"].agg(n="size", total="sum").nlargest(10, "n")


def cheapest(frame):
    return frame.nsmallest(10, "price")


def cheapest_lately(frame):
    for end in range(frame["tick"].max() + 1):
        best = cheapest(frame[frame["tick"].between(end - 1, end)])
    return best


def tagged(frame):
    return cheapest(frame[["pool" in tags and "wifi" in tags for tags in frame["tags"]]])


def nested(frame):
    return cheapest(frame.assign(price=[offer["price"] for offer in frame["offer"]]))


def kilometres(lat, lon):
    """From 59.91 N, 10.75 E. The columns may be polars' too."""
    lat, lon, own = np.radians(lat), np.radians(lon - 10.75), np.radians(59.91)
    return (
        2
        * 6371.0088
        * np.arcsin(np.sqrt(np.sin((lat - own) / 2) ** 2 + np.cos(own) * np.cos(lat) * np.sin(lon / 2) ** 2))
    )


def nearby(frame):
    km = kilometres(frame["lat"].to_numpy(), frame["lon"].to_numpy())
    return frame.assign(cost=frame["price"] + 20 * km)[km <= 30].nsmallest(10, "cost")


def standings(frame):
    totals = frame.groupby("id", sort=False, as_index=False).agg(points=("points", "sum"), at=("at", "last"))
    return totals.sort_values(["points", "at"], ascending=[False, True]).head(10)


def fed(frame):
    latest = frame.sort_values("lsn").drop_duplicates("id", keep="last")
    return cheapest(latest[~latest["gone"]])


def layered(frame):
    import moocore

    return frame.assign(_layer=moocore.pareto_rank(frame[["price", "lat", "lon"]].to_numpy()))
