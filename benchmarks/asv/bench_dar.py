"""The steps of Dominance Analyses Reduction."""

from benchmarks.papers.dar import run_nested, stream, train


class Reduction:
    params = ((2, 10),)
    param_names = ("columns",)

    def setup(self, columns):
        self.points, self.times = stream("correlated", 50_000, columns)
        _, self.pairs = train(self.points)

    def time_log_and_mine(self, columns):
        train(self.points)

    def time_conventional(self, columns):
        run_nested(self.points, self.times, None)

    def time_with_frequent_pairs(self, columns):
        run_nested(self.points, self.times, self.pairs)
