"""Two shorter spans beside the whole window."""

from benchmarks.versus.spans import QUERIES, batches, engine_with

SPANS = {"whole slides": (2000, 10_000), "uneven": (2300, 10_700)}


class Spans:
    params = (list(QUERIES), list(SPANS))
    param_names = ("query", "spans")
    number = 1

    def setup(self, query, spans):
        self.engine, self.batches = engine_with(query, 40_000, SPANS[spans]), list(batches(100_000))

    def time_push(self, query, spans):
        for batch in self.batches:
            self.engine.push(batch)
