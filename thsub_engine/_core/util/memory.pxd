# Giving memory back. Vectors that are used again from call to call must not keep what one huge call needed.

from libcpp.vector cimport vector

cdef extern from * nogil:
    """
    #include <type_traits>
    template <class T> static inline void thsub_reset(T& value) { value = std::decay_t<T>(); }
    template <class T> static inline void thsub_release(std::vector<T>& items) { std::vector<T>().swap(items); }
    template <class T> static inline void thsub_clear_and_cap(std::vector<T>& items, size_t kept) {
        if (items.capacity() > kept) thsub_release(items);
        items.clear();
    }
    """
    # Frees what a C++ value owns, and zeroes the rest.
    void reset "thsub_reset"[T](T& value) noexcept
    void release "thsub_release"[T](vector[T]& items)
    # Clears, and frees the memory too if there is room for more than `kept`.
    void clear_and_cap "thsub_clear_and_cap"[T](vector[T]& items, size_t kept)
