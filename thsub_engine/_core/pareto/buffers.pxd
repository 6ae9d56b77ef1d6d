# A vector whose `resize` leaves new elements unset. So a long one is first touched, and its pages mapped, by the
# threads that fill it. Like NumPy, it asks for huge pages, which cut the cost of that mapping and of random reads.

cdef extern from * nogil:
    """
    #include <cstdint>
    #include <sys/mman.h>
    #include <vector>
    namespace thsub {
    template <class T> struct Unset : std::allocator<T> {
        template <class U> struct rebind { typedef Unset<U> other; };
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
    template <class T> using Buffer = std::vector<T, Unset<T>>;
    }
    """
    cdef cppclass Buffer "thsub::Buffer" [T]:
        T& operator[](size_t)
        T* data()
        size_t size() const
        bint clear_and_cap() const
        void resize(size_t) except +
        void swap(Buffer&)
