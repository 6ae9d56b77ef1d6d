# Visits the stretches of a list from the last one, each once, in an order that jumps about. A trend in the list then
# cannot make every row a new best. In a long list it makes only so many jumps, since each costs cache misses.

cdef struct Tour:
    Py_ssize_t start    # the current stretch
    Py_ssize_t stop
    Py_ssize_t length
    Py_ssize_t stretch
    Py_ssize_t turn
    Py_ssize_t turns    # a power of two, so that any odd stride visits every stretch
    int shift           # 2 ** shift stretches are visited between two jumps


cdef enum:
    STRETCH = 64
    JUMP_BITS = 7


cdef inline Tour tour_of(Py_ssize_t length, Py_ssize_t stretch) noexcept nogil:
    cdef int bits = 0
    while stretch << bits < length:
        bits += 1
    return Tour(0, 0, length, stretch, 0, <Py_ssize_t>1 << bits, max(bits - JUMP_BITS, 0))


cdef inline bint advance(Tour* tour) noexcept nogil:
    cdef Py_ssize_t within, number, stride = ((tour.turns >> tour.shift) * 633 >> 10) | 1  # near the golden section
    while tour.turn < tour.turns:
        within = tour.turn & ((1 << tour.shift) - 1)
        number = (tour.turn - within) * stride + within
        tour.stop = tour.length - (number & (tour.turns - 1)) * tour.stretch
        tour.start = max(tour.stop - tour.stretch, 0)
        tour.turn += 1
        if tour.stop > 0:
            return True
    return False
