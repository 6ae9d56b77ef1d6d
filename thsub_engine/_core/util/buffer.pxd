# `Buffer`: a vector whose `resize` leaves new elements uninitialised.
#
# The threads that fill a long one are then the first to touch its pages. Like NumPy, it asks for huge pages from
# 4 MiB up, which makes page faults and random reads cheaper.

cdef extern from * nogil:
    """
    #include <cstdint>
    #include <sys/mman.h>
    #include <vector>
    namespace thsub {
    template <class T> struct Uninitialized : std::allocator<T> {
        template <class U> struct rebind { typedef Uninitialized<U> other; };
        template <class U> void construct(U* at) { ::new (at) U; }
        T* allocate(size_t count) {
            T* start = std::allocator<T>::allocate(count);
    #ifdef MADV_HUGEPAGE
            size_t bytes = count * sizeof(T);
            if (bytes >= 4 << 20) madvise((void*)((uintptr_t)start & -4096), bytes, MADV_HUGEPAGE);
    #endif
            return start;
        }
    };
    template <class T> using Buffer = std::vector<T, Uninitialized<T>>;
    }
    """
    cdef cppclass Buffer "thsub::Buffer" [T]:
        T& operator[](size_t)
        T* data()
        size_t size() const
        void resize(size_t) except +
        void swap(Buffer&)
