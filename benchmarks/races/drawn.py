"""Cases drawn at random from wide ranges, so that each seed gives inputs that nothing was tuned on."""

import math
from random import Random

from benchmarks.races import contests as r
from benchmarks.races.cases import with_cases

SHAPES = ["independent", "correlated", "anti", "skewed", "clustered", "mixed units", "drift"]
UNTIED = [shape for shape in SHAPES if shape != "mixed units"]  # the top-k peers break ties as they please


class Dice(Random):
    def size(self, low, high):
        """Each order of magnitude is as likely. Two digits are kept."""
        value = math.exp(self.uniform(math.log(low), math.log(high)))
        return round(round(value, 1 - int(math.log10(value))))

    def shape(self, kinds=SHAPES):
        return self.choice(kinds), self.size(1.5, 12.5)

    def window(self, largest):
        """A size, and a slide that divides it."""
        size = self.size(largest // 30, largest)
        slide = max(50, size // self.size(10, 300))
        return size // slide * slide, slide


def _skyline(dice):
    kind, width = dice.shape()
    return r.static_skyline, kind, dice.size(300, 8_000_000 // width**2), width


def _sliding(dice):
    kind, width = dice.shape()
    race = dice.choice([r.sliding_skyline] * 4 + [r.upsert_skyline])
    return race, kind, width, *dice.window(1_500_000 // width**2)


def _dominating(dice):
    (kind, width), k = dice.shape(), dice.size(2, 50)
    if dice.random() < 0.5:
        race = dice.choice([r.static_skyband, r.static_dominating])
        return race, kind, dice.size(2000, 800_000 // width**2), width, k
    return dice.choice([r.sliding_skyband, r.sliding_dominating]), kind, width, k, *dice.window(400_000 // width**2)


def _top_k(dice):
    (kind, width), k = dice.shape(UNTIED), dice.size(1, 100)
    if dice.random() < 0.2:
        return r.grouped_top_k, kind, width, dice.size(20, 3000), k, *dice.window(200_000)
    signs = dice.choice(["positive", "mixed"])
    return r.many_top_k, kind, width, dice.size(100, min(20_000, 100_000 // k)), k, *dice.window(100_000), signs


def _match(dice):
    count, hits = dice.size(1000, 100_000), dice.size(1, 100)
    if dice.random() < 0.5:
        return r.stab, count, 1_000_000, (0, 2_000_000 * hits // count), min(300_000, 3_000_000 // hits)
    columns, slide = dice.randint(1, 3), dice.size(200, 5000)
    width = round(200_000 * (hits / count) ** (1 / columns))
    return r.match, columns, count, width, slide, 3 + 30_000 // slide


DRAWS = {"skyline": _skyline, "sliding": _sliding, "dominating": _dominating, "top-k": _top_k, "match": _match}


def families(seed, cases=10):
    dice = Dice(seed)
    return with_cases({name: [draw(dice) for _ in range(cases)] for name, draw in DRAWS.items()})
