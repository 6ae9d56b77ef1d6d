# `Array`: a vector for what grows with the rows, the codes or the groups, and so must grow without a pause.
#
# On Linux a long one is a mapping of its own. It grows by `mremap`, which moves no data, and its memory goes back to
# the system as soon as it is freed. Elements are moved as bytes: one may own a vector, but may not point into itself.

cdef extern from "util/array.h" namespace "thsub" nogil:
    cdef cppclass Array[T]:
        # These are as in `vector`.
        T& operator[](size_t)
        T& back()
        T* data()
        T* begin()
        T* end()
        size_t size() const
        size_t capacity() const
        bint empty() const
        void reserve(size_t count) except +
        void resize(size_t count) except +
        void resize(size_t count, T value) except +
        void push_back(T value) except +
        void assign(const T* first, const T* last) except +
        void pop_back()
        void clear()
        void swap(Array[T]& other)

        void append(const T* first, const T* last) except +
        void assign_zeros(size_t count) except +    # a long array's pages are not touched
        void set_capacity(size_t count) except +    # to more or less than it was, but not less than the size
        void drop_front(size_t count)               # a long array gives up those pages, and moves nothing
        void release()                              # clears, and frees the memory

    # Gives the heap's free pages back to the system.
    void trim_heap()
