"""The one-shot kernels. Each case is sized and shaped to spend its time in the kernel that it is named after."""

import numpy as np

from benchmarks.support.shapes import points
from thsub_engine import representatives, skyband, skyline, skyline_layers, top_k_dominating
from thsub_engine._core.pareto import arrays
from thsub_engine._core.util import threads

BANDS = {  # data, rows, columns, k
    "peeling": ("independent", 500, 3, 1),
    "lead pivot": ("correlated", 1_000_000, 4, 1),
    "pivot masks": ("anti", 1_000_000, 3, 1),
    "ties": ("ties", 500_000, 5, 1),
    "grid": ("independent", 200_000, 4, 10),
    "2-D sweep": ("front", 200_000, 2, 1),
    "3-D sweep": ("front", 100_000, 3, 1),
    "binned index": ("anti", 50_000, 6, 1),
    "rank index": ("front", 200_000, 4, 1),
    "32 columns": ("independent", 10_000, 32, 1),
    "constant": ("constant", 200_000, 5, 3),
    "large k": ("independent", 200_000, 3, 1000),
}


class Skyband:
    params = (list(BANDS), [1, 2])
    param_names = ("kernel", "threads")

    def setup(self, kernel, count):
        *shape, self.k = BANDS[kernel]
        self.points = points(*shape, seed=1)
        threads.set_thread_count(count)

    def time_skyband(self, kernel, count):
        skyband(self.points, self.k)


class OnOneThread:
    def setup(self, *_):
        threads.set_thread_count(1)


class Methods(OnOneThread):
    params = (["auto", "bnl", "sfs"], ["independent", "anti", "falling"])
    param_names = ("method", "data")

    def setup(self, method, kind):
        super().setup()
        self.points = points(kind, 30_000, 4, seed=1)

    def time_skyline(self, method, kind):
        skyline(self.points, method=method)


class Dominating(OnOneThread):
    params = (["independent", "anti", "front", "ties", "rising"],)
    param_names = ("data",)

    def setup(self, kind):
        super().setup()
        self.points = points(kind, 100_000, 3, seed=1)

    def time_top_10(self, kind):
        top_k_dominating(self.points, 10)


LAYERS = {  # data, rows, columns
    "one block": ("independent", 500, 3),
    "2-D scan": ("independent", 200_000, 2),
    "sweep": ("independent", 100_000, 3),
    "bitsets": ("anti", 20_000, 6),
    "wide front": ("front", 100_000, 4),
    "chain": ("rising", 200_000, 4),
    "copies": ("ties", 200_000, 3),
}


class Layers(OnOneThread):
    params = (list(LAYERS),)
    param_names = ("kernel",)

    def setup(self, kernel):
        super().setup()
        self.points = points(*LAYERS[kernel], seed=1)

    def time_skyline_layers(self, kernel):
        skyline_layers(self.points)


class Representatives(OnOneThread):
    params = ([10, 10_000],)
    param_names = ("k",)

    def setup(self, k):
        super().setup()
        self.points = points("front", 100_000, 3, seed=1)

    def time_representatives(self, k):
        representatives(self.points, k)


class Counts(OnOneThread):
    params = ([8, 500, 20_000],)
    param_names = ("probes",)

    def setup(self, probes):
        super().setup()
        self.points = points("independent", 50_000, 4, seed=1)

    def time_count_dominated(self, probes):
        arrays.count_dominated(self.points[:probes], self.points)


LAYOUTS = {
    "by columns": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    "float32": lambda rows: rows.astype("f4"),
    "integers": lambda rows: (rows * 1e9).astype(int),
    "lists": np.ndarray.tolist,
}


class Layouts(OnOneThread):
    params = (list(LAYOUTS),)
    param_names = ("layout",)

    def setup(self, layout):
        super().setup()
        self.points = LAYOUTS[layout](points("independent", 200_000, 3, seed=1))

    def time_skyline(self, layout):
        skyline(self.points, maximize=[True, False, True])
