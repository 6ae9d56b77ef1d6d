"""Random queries over groups, for the state machine."""

import math

from tests.support.inputs import CITIES, NUMBERS, WEIGHTS, Inputs
from thsub_engine import (
    Count,
    CountDistinct,
    Desc,
    GroupBy,
    Leaderboard,
    Match,
    Max,
    Mean,
    Min,
    Range,
    Skyband,
    Skyline,
    Sum,
    TopK,
    TopKDominating,
)

TAGS = ["a", "b", "c", "d", "e", None]
BY = ["city", "id", "id", "x", "tags", ["city", "part"], ["part", "id"], ["tags", "city"]]


class GroupedInputs(Inputs):
    """Rows have tags, which are lists from some row on. Most queries are over one of a few `GroupBy`s."""

    def __init__(self, random, scale):
        super().__init__(random, scale)
        self.columns.append("tags")
        self.lists_from = self.pick([0, 0, 40, math.inf])
        self.group_bys = [self.group_by() for _ in range(self.pick([1, 2, 4]))]
        self.only_top_k = self.pick([False, True])  # so that most groups have no row

    def cells(self):
        tags = self.random.choices(TAGS, k=self.random.randint(0, 3))
        return *super().cells(), tags if self.count >= self.lists_from else self.pick(TAGS)

    def group_by(self):
        kinds = self.random.sample([Count, CountDistinct, Sum, Mean, Min, Max], self.random.randint(0, 3))
        aggregates = {kind.type_name: kind(self.pick(self.ranked)) for kind in kinds}
        return GroupBy(self.pick(BY), where=self.pick([None, None, self.where()]), n=Count(), **aggregates)

    def query(self):
        if self.random.random() < 0.15:
            return super().query()
        over = self.pick(self.group_bys)
        names = list(over.aggregates)
        if self.only_top_k or self.pick([False, True]):
            return self.top_groups(over, names)
        ranked = self.random.sample(names, self.random.randint(1, len(names)))
        scope = {"where": self.having(over), "per": self.pick([None, None, over.by[-1], "n"]), "over": over}
        cut, weights = self.random.randint(0, len(ranked)), {name: self.pick(WEIGHTS) for name in ranked}
        ties = self.pick(["first", "share"])
        return self.pick(
            [
                Match(scope["where"], over=over),
                TopK(self.k(), weights, order_by=self.group_order(over), **scope),
                Leaderboard(self.k(), weights, order_by=self.group_order(over), ties=ties, **scope),
                Skyline(ranked[:cut], ranked[cut:], **scope),
                Skyband(self.k(), min=ranked[:cut], max=ranked[cut:], **scope),
                TopKDominating(self.k(), min=ranked[:cut], max=ranked[cut:], **scope),
            ]
        )

    def top_groups(self, over, names):
        name, where = self.pick(names), self.pick([None, None, {"n": self.range()}])
        if self.random.random() < 0.3:
            return TopK(self.k(), order_by=self.pick([name, Desc(name)]), where=where, over=over)
        return TopK(self.k(), {name: self.pick(WEIGHTS)}, order_by=self.group_order(over), where=where, over=over)

    def group_order(self, over):
        names = self.random.sample([*over.columns, "_seq"], self.pick([0, 0, 1, 2]))
        return [self.pick([name, Desc(name)]) for name in names]

    def having(self, over):
        name = self.pick(list(over.aggregates))
        of_city = {"city": self.condition(CITIES)} if "city" in over.by else None
        return self.pick([None, None, {"n": Range(low=2)}, {name: self.condition(NUMBERS, self.range())}, of_city])
