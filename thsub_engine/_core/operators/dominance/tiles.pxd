# Up to 32 rows, prepared together for searches of a `BitmapIndex` so that their cache misses and binary searches
# overlap. Gain: 1.3x to 1.5x for a skyline of 4 to 6 columns.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libcpp.algorithm cimport copy_n

from thsub_engine._core.operators.dominance.bitmap_index cimport (
    BitmapIndex, IndexSearch, bitmap_at, prepare_search, rebuild_index,
)
from thsub_engine._core.operators.dominance.workspace cimport Workspace, read_rows
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, dominates
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.sorting cimport key_of, search_keys

cdef enum:
    TILE = 32


cdef struct RowTile:
    slot_t slots[TILE]
    Py_ssize_t count
    uint32_t version                   # of the index, when `buckets` was filled
    uint8_t buckets[TILE * MAX_WIDTH]  # by row, then column
    double values[TILE * MAX_WIDTH]    # likewise


cdef inline Py_ssize_t load_tile(
    RowTile* tile, const Workspace* space, BitmapIndex* index, const slot_t* slots, Py_ssize_t count
) except -1 nogil:
    """Read the first of these rows into the tile, and return how many."""
    if index.miss_budget < 0:
        rebuild_index(index)
    tile.count, tile.version = min(count, <Py_ssize_t>TILE), index.version - 1  # the buckets are found on first use
    copy_n(slots, tile.count, &tile.slots[0])
    read_rows(space, slots, tile.count, tile.values)
    return tile.count


cdef inline Py_ssize_t take_dominated(RowTile* tile, const double* point, int width, slot_t* taken) noexcept nogil:
    """Move the rows that the point dominates to `taken`, and return how many. No search may have begun."""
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


cdef inline void _find_buckets(RowTile* tile, BitmapIndex* index) noexcept nogil:
    cdef Py_ssize_t i, j, count = tile.count, width = index.width
    cdef uint64_t keys[TILE]
    cdef uint64_t found[TILE]
    tile.version = index.version
    if not index.buckets:
        return
    for j in range(width):
        for i in range(count):
            keys[i] = key_of(tile.values[i * width + j])
        search_keys(index.cuts.data() + j * index.buckets, index.buckets, keys, count, found)
        for i in range(count):
            tile.buckets[i * width + j] = found[i]


cdef inline void search_from_tile(
    IndexSearch* search, RowTile* tile, Py_ssize_t row, BitmapIndex* index, bint only_marked, int64_t* tests
) noexcept nogil:
    """Start a search for the dominators of one of the tile's rows."""
    cdef int j
    if tile.version != index.version:
        _find_buckets(tile, index)
    prepare_search(search, index, tile.values + row * index.width, True, only_marked, tests)
    if index.buckets:
        for j in range(index.width):
            search.bitmaps[j] = bitmap_at(index, j, tile.buckets[row * index.width + j] + 1)
