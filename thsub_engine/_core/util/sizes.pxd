# For `__sizeof__`, which `stats().bytes` and `explain` add up. A class counts the C++ memory that it owns, and the
# objects that only it refers to.

cdef extern from *:
    """
    #include <type_traits>
    namespace thsub {
    template <class T, class = void> constexpr bool is_array = false;
    template <class T> constexpr bool is_array<T, std::void_t<decltype(std::declval<T&>().capacity())>> = true;

    template <class T> static size_t bytes_of_one(T& items) {
        if constexpr (is_array<T>) {
            size_t bytes = items.capacity() * sizeof(items[0]);
            if constexpr (is_array<std::remove_reference_t<decltype(items[0])>>)
                for (auto& item : items) bytes += bytes_of_one(item);
            return bytes;
        } else {
            return items.size() * (sizeof(*items.begin()) + 4 * sizeof(void*));  // a node and its links
        }
    }
    template <class... T> static size_t bytes_of(T&... all) { return (bytes_of_one(all) + ...); }
    }
    """
    # The room of any number of vectors, `Array`s, maps and sets, with that of vectors directly within vectors.
    size_t bytes_of "thsub::bytes_of"(...) noexcept nogil
