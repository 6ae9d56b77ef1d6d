# `Buffer`: a vector whose `resize` leaves new elements uninitialised.
#
# The threads that fill a long one are then the first to touch its pages. Like NumPy, it asks for huge pages from
# 4 MiB up, which makes page faults and random reads cheaper.

cdef extern from "util/platform.h" nogil:
    cdef cppclass Buffer "thsub::Buffer" [T]:
        T& operator[](size_t)
        T* data()
        size_t size() const
        void resize(size_t) except +
        void swap(Buffer&)
