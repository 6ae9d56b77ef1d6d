cdef extern from * nogil:
    """
    #include <type_traits>
    template <class T> static inline void thsub_reset(T& value) { value = std::decay_t<T>(); }
    """
    # Frees what a C++ value owns, and zeroes the rest.
    void reset "thsub_reset"[T](T& value) noexcept
