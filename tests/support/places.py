"""Random rows that have places and tags, and queries with distances from points of their own."""

from tests.support.inputs import Inputs
from thsub_engine import All, Desc, Distance, GeoDistance, Not, Range

# Where a stream's places lie, and how many degrees they spread: a town, a pole, the date line, and the whole Earth.
REGIONS = [(59.9, 10.7, 0.02), (90, 0, 0.02), (-16, 180, 0.02), (0, 0, 180)]
KM_A_DEGREE = 111
TAGS = ["pool", "wifi", "pets", "view"]


class PlacedInputs(Inputs):
    def __init__(self, random, scale):
        self.region, self.geo_share = random.choice(REGIONS), random.choice([0, 0.5, 1, 1])
        self.near = None  # the distance of the query being drawn
        super().__init__(random, scale)
        self.columns += ["lat", "lon", "tags"]

    def place(self):
        """A latitude and a longitude, often on a grid so that they repeat."""
        *centre, spread = self.region
        steps = self.pick([2, 1 << 20])
        north, east = (middle + spread * self.random.randint(-steps, steps) / steps for middle in centre)
        return max(-90, min(90, north)), east

    def cells(self):
        latitude, longitude = (None, 0) if self.random.random() < 0.05 else self.place()
        return *super().cells(), latitude, longitude, self.random.sample(TAGS, self.pick([0, 1, 2, 3]))

    def distance(self):
        if self.random.random() < self.geo_share:
            return GeoDistance(*self.place())
        names = self.pick(["xy", "xy", "xy", "x", "xyz"])
        return Distance({name: self.pick([0, 1, 2.5, 3 * self.random.random()]) for name in names})

    def query(self):
        self.near = self.distance()
        kind = self.pick([self.favourite or self.top_k, self.top_k, self.top_k, self.dominance, self.match])
        names = self.pick([self.usual[0], self.usual[0], self.some_ranked(), []])
        names = names + self.pick([[self.near]] * 6 + [[self.near, self.distance()]] + [[]] * bool(names))
        per = self.pick([None, self.usual[1]["per"]])
        return kind(list(dict.fromkeys(names)), {"where": self.where(), "per": per})

    def order_by(self):
        terms = super().order_by()
        if self.near and self.pick([False, True]):
            terms.insert(self.random.randint(0, len(terms)), self.pick([self.near, Desc(self.near)]))
        return terms

    def where(self):
        where = super().where() if self.pick([False, False, True]) else {}
        if self.pick([False, False, True]):
            where["tags"] = self.pick([All(*self.random.sample(TAGS, 2)), TAGS[0], TAGS[:2], Not(TAGS[1])])
        if self.near and self.pick([False, True, True]):
            near = self.pick([self.near] * 5 + [self.distance()])
            where[near] = self.distance_condition(KM_A_DEGREE * self.region[2] if near.is_geo else 2)
        return where

    def distance_condition(self, typical):
        low, high = sorted(typical * self.pick([0, 0.5, 1, 2 * self.random.random()]) for _ in range(2))
        ring = Range(low, high, self.pick(["both", "left", "right", "neither"]))
        odd = [ring, Not(ring), Range(low), None, Not(None), [0, 1, None], Not(0), All(Range(low), Range(high=high))]
        return self.pick([Range(high=high), self.pick([*odd, Not(odd[-1])])])
