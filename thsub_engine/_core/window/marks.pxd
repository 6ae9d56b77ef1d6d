# A mark is a version or an expiry time as one 128-bit integer that orders as the value does, exactly.
#
# A date-time's mark is twice its nanoseconds. A number's has the ordered bits of its nearest float64 in the upper half,
# plus twice what that float lost. So every mark is even, and the odd integer after it lies before the next.

from libcpp.algorithm cimport pop_heap, push_heap
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.scalars cimport Family, wide
from thsub_engine._core.types cimport code_t
from thsub_engine._core.util.array cimport Array

cdef extern from *:
    const wide LAST_MARK "((__int128)(~(unsigned __int128)0 >> 1))"    # after every mark
    const wide NO_MARK "(-(__int128)(~(unsigned __int128)0 >> 1) - 1)"  # before every mark

# A heap of key codes or slots, with the least mark on top. Marks are stored negated.
ctypedef pair[wide, code_t] Marked
ctypedef Array[Marked] MarkHeap


cdef Py_ssize_t read_marks(Cells cells, Py_ssize_t size, Family* family, vector[wide]& marks) except -1
cdef wide mark_at(Cells cells, Py_ssize_t i, Family* family) except? -1
cdef wide mark_of(value, Family* family, str call) except? -1
cdef str why_no_mark(Cells cells, Py_ssize_t i, Family family)


cdef inline int reserve_marks(MarkHeap& heap, size_t more) except -1:
    if heap.size() + more > heap.capacity():
        heap.reserve(2 * heap.size() + more)
    return 0


cdef inline void push_mark(MarkHeap& heap, wide mark, code_t item) noexcept:
    """Add an item, for which `reserve_marks` has made room."""
    heap.push_back(Marked(-mark, item))
    push_heap(heap.begin(), heap.end())


cdef inline wide least_mark(MarkHeap& heap) noexcept:
    return LAST_MARK if heap.empty() else -heap[0].first


cdef inline code_t pop_mark(MarkHeap& heap) noexcept:
    cdef code_t item = heap[0].second
    pop_heap(heap.begin(), heap.end())
    heap.pop_back()
    return item
