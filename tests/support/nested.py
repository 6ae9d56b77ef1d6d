"""Random rows with lists and nested mappings in their cells, and queries that name paths into those."""

from tests.support.inputs import CITIES, NUMBERS, Inputs
from thsub_engine import All, Count, Desc, GroupBy, Max, Not, Range, TopK

TAGS = ["pool", "wifi", "pets", "view", "gym"]


class NestedInputs(Inputs):
    def __init__(self, random, scale):
        self.list_share = random.choice([0.02, 0.8, 0.8])  # if low, a column's first list comes after its queries
        super().__init__(random, scale)
        self.columns += ["tags", "offer"]

    def some_of(self, values):
        """A list of the values in any form, or one of them, or None."""
        if self.random.random() > self.list_share:
            return self.pick([*values, None])
        return self.pick([list, list, tuple, set])(self.random.choices([*values, None], k=self.random.randint(0, 4)))

    def cells(self):
        seller = self.pick([{"city": self.pick(CITIES)}] * 4 + [{}, None, "unknown"])
        offer = {"price": self.pick([*NUMBERS, None]), "sizes": self.some_of(NUMBERS), "seller": seller}
        offer = {name: value for name, value in offer.items() if self.random.random() < 0.9}
        return *super().cells(), self.some_of(TAGS), self.pick([offer] * 9 + [None])

    def some_ranked(self):
        return super().some_ranked()[1:] + self.pick([["offer.price"], self.ranked[:1]])

    def top_k(self, names, scope):
        if self.random.random() < 0.9:
            return super().top_k(list(dict.fromkeys(names)), scope)
        groups = GroupBy("offer.seller.city", where=self.where(), n=Count(), top=Max("offer.price"))
        return TopK(self.k(), max=self.pick(["n", "top"]), over=groups)

    def dominance(self, names, scope):
        return super().dominance(list(dict.fromkeys(names)), scope)

    def order_by(self):
        return super().order_by() + self.pick([[], [], ["offer.seller.city"], [Desc("offer.price")]])

    def scope(self):
        return super().scope() | self.pick([{}, {}, {}, {"per": "offer.seller.city"}])

    def where(self):
        makers = {
            "tags": lambda: self.compound([*TAGS, None]),
            "offer.price": lambda: self.compound([*NUMBERS, None], self.range()),
            "offer.sizes": lambda: self.compound([*NUMBERS, None], self.range(), Range(low=1)),
            "offer.seller.city": lambda: self.condition(CITIES),
        }
        own = {name: makers[name]() for name in self.random.sample(list(makers), self.pick([0, 1, 1, 2]))}
        return own | (super().where() if self.pick([False, False, True]) else {})

    def compound(self, values, *ranges):
        both = All(self.condition(values, *ranges), self.condition(values, *ranges))
        return self.pick([self.condition(values, *ranges)] * 3 + [both, both, Not(both)])
