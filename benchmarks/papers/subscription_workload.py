"""The workload of section 5 of the THSUB paper (Udomlamlert, Hara and Nishio), played on a `Cluster`."""

from dataclasses import asdict, dataclass

import numpy as np

from thsub_engine import TopK
from thsub_engine.cli.sample import load_flights
from thsub_engine.distributed import Cluster

OBJECT_BYTES = 300
CLUSTER_SIGMA = 0.05
REAL_COLUMNS = ("distance", "dep_delay", "arr_delay")


@dataclass(frozen=True)
class Setting:
    """The defaults are those of the paper's table 1."""

    data: str = "clustered"
    nodes: int = 500
    objects: int = 150
    queries: int = 1000
    k: int = 15
    columns: int = 3
    events: int = 200_000
    query_events: float = 0.02  # the share of events that subscribe or unsubscribe
    seed: int = 0


def redrawn_until_inside(draw, count):
    """`draw(rows)` gives points for those row numbers. Any that fall outside the unit cube are drawn again."""
    pending = np.arange(count)
    points = draw(pending)
    while len(pending := pending[((points[pending] < 0) | (points[pending] > 1)).any(axis=1)]):
        points[pending] = draw(pending)
    return points


def anti_correlated(rng, count, width):
    """As Börzsönyi, Kossmann and Stocker describe: near a plane across the diagonal, and spread out within it."""
    plane = 0.25 + 0.5 * rng.random((count, 12)).mean(axis=1, keepdims=True)
    moves = rng.uniform(-1, 1, (count, width)) * np.minimum(plane, 1 - plane)
    return plane + moves - np.roll(moves, 1, axis=1)


def real_points():
    """The flights that ship with the package, each column scaled to run from 0 to 1."""
    flights = load_flights()
    points = np.column_stack([flights[column] for column in REAL_COLUMNS]).astype(float)
    points = points[~np.isnan(points).any(axis=1)]
    return (points - points.min(axis=0)) / np.ptp(points, axis=0)


def make_points(setting, homes, rng):
    """A point for each object, given the node at which each is born."""
    count, width = len(homes), setting.columns
    if setting.data == "uniform":
        return rng.random((count, width))
    if setting.data == "anti-correlated":
        return redrawn_until_inside(lambda rows: anti_correlated(rng, len(rows), width), count)
    if setting.data == "clustered":
        centres = rng.random((setting.nodes, width))[homes]
        return redrawn_until_inside(lambda rows: rng.normal(centres[rows], CLUSTER_SIGMA), count)
    return np.resize(rng.permutation(real_points()), (count, width))


def take_any(items, fraction):
    position = int(fraction * len(items))
    items[position], items[-1] = items[-1], items[position]
    return items.pop()


class Workload:
    def __init__(self, setting, protocol):
        self.setting = setting
        self.cluster = Cluster(setting.nodes, key="id", protocol=protocol, object_bytes=OBJECT_BYTES)
        self.rng = np.random.default_rng(setting.seed)
        data, query = (1 - setting.query_events) / 2, setting.query_events / 2
        self.kinds = self.rng.choice(4, setting.events, p=[data, data, query, query])
        born_later = self.rng.integers(setting.nodes, size=(self.kinds == 0).sum())
        self.homes = np.concatenate([np.repeat(np.arange(setting.nodes), setting.objects), born_later])
        self.points = make_points(setting, self.homes, self.rng)
        self.columns = [f"x{j}" for j in range(setting.columns)]
        self.born = 0
        self.held, self.names = [], []
        self.subscribed = 0

    def insert(self, count):
        ids = range(self.born, self.born + count)
        values = self.points[ids.start : ids.stop].T
        rows = {"id": np.array(ids), **dict(zip(self.columns, values, strict=True))}
        self.cluster.push(rows, node=int(self.homes[self.born]))
        self.held.extend(ids)
        self.born += count

    def subscribe(self, count):
        weights = self.rng.random((count, len(self.columns)))
        weights /= weights.sum(axis=1, keepdims=True)
        ks = self.rng.integers(1, self.setting.k, size=count, endpoint=True).tolist()
        queries = {
            f"q{number}": TopK(k, dict(zip(self.columns, row, strict=True)))
            for number, (k, row) in enumerate(zip(ks, weights.tolist(), strict=True), self.subscribed)
        }
        self.cluster.subscribe_many(queries)
        self.names.extend(queries)
        self.subscribed += count

    def load(self):
        for _ in range(self.setting.nodes):
            self.insert(self.setting.objects)
        self.subscribe(self.setting.queries)

    def play(self):
        """Each event is a call of its own, so no two are netted."""
        for kind, fraction in zip(self.kinds.tolist(), self.rng.random(len(self.kinds)).tolist(), strict=True):
            if kind == 0:
                self.insert(1)
            elif kind == 1 and self.held:
                id = take_any(self.held, fraction)
                self.cluster.delete([id], node=int(self.homes[id]))
            elif kind == 2:
                self.subscribe(1)
            elif kind == 3 and self.names:
                self.cluster.unsubscribe(take_any(self.names, fraction))

    def verify(self):
        """Compare the scores of some final answers with those of all the objects."""
        points = self.points[self.held]
        for name in self.names[:50]:
            query = self.cluster.queries[name]
            sums = sum(weight * points[:, j] for j, weight in enumerate(query.weights.values()))
            if self.cluster.result(name)["_score"].tolist() != np.sort(sums)[::-1][: query.k].tolist():
                raise AssertionError(f"query {name} has a wrong answer in {self.setting}")


def run(setting, protocol):
    """The traffic of one experiment, as a dict, with that of its initial phase under "initial"."""
    workload = Workload(setting, protocol)
    with workload.cluster as cluster:
        workload.load()
        initial = cluster.traffic()
        workload.play()
        workload.verify()
        return {**asdict(cluster.traffic()), "initial": asdict(initial)}
