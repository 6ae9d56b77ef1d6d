# Giving memory back, for values of any C++ type.

cdef extern from * nogil:
    """
    #include <type_traits>
    template <class T> static inline void thsub_reset(T& value) { value = std::decay_t<T>(); }
    template <class T> static inline void thsub_trim(T& list, size_t most) { if (list.capacity() > most) list = T(); }
    """
    # Frees what a value owns, and zeroes the rest.
    void reset "thsub_reset"[T](T& value) noexcept
    # The same for a vector, if it has room for more than `most`.
    void trim "thsub_trim"[T](T& list, size_t most) noexcept
