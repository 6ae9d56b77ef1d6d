# A few rows made ready together for upward searches of a point set, so that their cache misses and their searches for
# buckets overlap.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libcpp.algorithm cimport copy_n

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, dominates
from thsub_engine._core.util.sorting cimport key_of, search_keys
from thsub_engine._core.operators.dominance.pointset cimport PointSet, Search, aim_search, find_bucket, fit, line_at
from thsub_engine._core.operators.dominance.workspace cimport Workspace, read_rows
from thsub_engine._core.types cimport slot_t

cdef enum:
    TILE = 32


cdef struct Tile:
    slot_t slots[TILE]
    Py_ssize_t count
    uint32_t fits                      # of the point set, if the buckets are good for it
    uint8_t buckets[TILE * MAX_WIDTH]  # by row, then column
    double values[TILE * MAX_WIDTH]


cdef inline Py_ssize_t load_tile(
    Tile* tile, const Workspace* space, PointSet* points, const slot_t* slots, Py_ssize_t count
) except -1 nogil:
    """Take the first of these rows, and return how many."""
    if points.patience < 0:
        fit(points)
    tile.count, tile.fits = min(count, <Py_ssize_t>TILE), points.fits - 1
    copy_n(slots, tile.count, &tile.slots[0])
    read_rows(space, slots, tile.count, tile.values)
    return tile.count


cdef inline Py_ssize_t take_dominated(Tile* tile, const double* point, int width, slot_t* taken) noexcept nogil:
    """Move out the rows that the point dominates, and return how many. No search may have begun."""
    cdef Py_ssize_t i, count = tile.count, left = 0
    cdef bint is_dominated
    cdef int j
    for i in range(count):
        is_dominated = dominates(point, tile.values + i * width, width)
        taken[i - left] = tile.slots[left] = tile.slots[i]
        for j in range(width):
            tile.values[left * width + j] = tile.values[i * width + j]
        left += not is_dominated
    tile.count = left
    return count - left


cdef inline void find_buckets(Tile* tile, PointSet* points) noexcept nogil:
    cdef Py_ssize_t i, j, count = tile.count, width = points.width
    cdef uint64_t keys[TILE]
    cdef uint64_t found[TILE]
    tile.fits = points.fits
    if not points.buckets:
        return
    if count < 8:
        for i in range(count):
            for j in range(width):
                tile.buckets[i * width + j] = find_bucket(points, j, tile.values[i * width + j])
        return
    for j in range(width):
        for i in range(count):
            keys[i] = key_of(tile.values[i * width + j])
        search_keys(points.cuts.data() + j * points.buckets, points.buckets, keys, count, found)
        for i in range(count):
            tile.buckets[i * width + j] = found[i]


cdef inline void search_from_tile(
    Search* search, Tile* tile, Py_ssize_t row, PointSet* points, bint only_marked, int64_t* tests
) noexcept nogil:
    cdef int j
    if tile.fits != points.fits:
        find_buckets(tile, points)
    aim_search(search, points, tile.values + row * points.width, True, only_marked, tests)
    if points.buckets:
        for j in range(points.width):
            search.lines[j] = line_at(points, j, tile.buckets[row * points.width + j] + 1)
