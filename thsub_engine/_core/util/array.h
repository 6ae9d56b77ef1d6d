// `Array`, which array.pxd describes.
#pragma once
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace thsub {

// The untyped part: a block of the heap, or else a mapping of its own.
class ArrayMemory {
  protected:
    char *start = nullptr, *stop = nullptr, *limit = nullptr;
    bool is_mapped = false;

#if defined(MREMAP_MAYMOVE) && !defined(__SANITIZE_ADDRESS__)
    // Copying less takes a fraction of a millisecond. A new array may be larger, since the heap reuses its pages.
    static constexpr size_t MOST_COPIED = 512 << 10, MOST_FROM_HEAP = 8 << 20;
    static void* remap(void* page, size_t old, size_t bytes) { return mremap(page, old, bytes, MREMAP_MAYMOVE); }
#else
    static constexpr size_t MOST_COPIED = SIZE_MAX, MOST_FROM_HEAP = SIZE_MAX;
    static void* remap(void*, size_t, size_t) { return MAP_FAILED; }
#endif
    static constexpr size_t MOST_SHIFTED = 4 << 20;  // by `drop_bytes`; new pages cost more than a move within old ones

    static char* page_of(char* address) { return (char*)((uintptr_t)address & -(uintptr_t)getpagesize()); }

    static char* mapped(void* address) {
        if (address == MAP_FAILED) throw std::bad_alloc();
        return (char*)address;
    }

    __attribute__((noinline)) void set_room(size_t bytes, bool prefers_mapping = false) {
        size_t used = stop - start;
        bool maps = bytes > MOST_FROM_HEAP || (prefers_mapping ? bytes : used) > MOST_COPIED;
        char* moved;
        if (is_mapped && maps) {
            char* page = page_of(start);
            moved = mapped(remap(page, limit - page, start - page + bytes)) + (start - page);
        } else {
            moved = maps ? mapped(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
                         : (char*)::operator new(bytes);
            if (used) std::memcpy(moved, start, used);
            free_memory();
        }
        start = moved, stop = moved + used, limit = moved + bytes, is_mapped = maps;
    }

    void free_memory() {
        if (is_mapped) munmap(page_of(start), limit - page_of(start));
        else if (start) ::operator delete(start);
        start = stop = limit = nullptr, is_mapped = false;
    }

    void drop_bytes(size_t bytes) {
        size_t kept = stop - start - bytes;
        if (is_mapped && kept > MOST_SHIFTED) {
            char* page = page_of(start);
            start += bytes;
            if (page_of(start) != page) munmap(page, page_of(start) - page);
        } else if (bytes) {
            std::memmove(start, start + bytes, kept);
            stop = start + kept;
        }
    }
};

template <class T> class Array : ArrayMemory {
  public:
    Array() = default;
    Array(Array&& other) noexcept { swap(other); }
    Array& operator=(Array&& other) noexcept { return swap(other), *this; }
    ~Array() { release(); }

    T* data() const { return (T*)start; }
    T* begin() const { return (T*)start; }
    T* end() const { return (T*)stop; }
    size_t size() const { return end() - begin(); }
    size_t capacity() const { return (T*)limit - begin(); }
    bool empty() const { return stop == start; }
    T& back() const { return (*this)[size() - 1]; }
    T& operator[](size_t i) const {
#ifdef _GLIBCXX_ASSERTIONS
        if (i >= size()) __builtin_abort();
#endif
        return data()[i];
    }

    void set_capacity(size_t count) { set_room(count * sizeof(T)); }
    void reserve(size_t count) { if (count > capacity()) set_capacity(count); }
    void resize(size_t count) {
        if (count > size()) make_room(count), std::uninitialized_value_construct(end(), begin() + count);
        end_at(count);
    }
    void resize(size_t count, T value) {
        if (count > size()) make_room(count), std::uninitialized_fill(end(), begin() + count, value);
        end_at(count);
    }
    void push_back(T value) {
        if (stop == limit) make_room(size() + 1);
        ::new (stop) T(std::move(value));
        stop += sizeof(T);
    }
    void append(const T* first, const T* last) {
        make_room(size() + (last - first));
        stop = (char*)std::uninitialized_copy(first, last, end());
    }
    void assign(const T* first, const T* last) { clear(), append(first, last); }
    void assign_zeros(size_t count) {
        release();
        set_room(count * sizeof(T), true);
        if (!is_mapped) std::memset(start, 0, count * sizeof(T));
        stop = limit;
    }

    void pop_back() { end_at(size() - 1); }
    void drop_front(size_t count) { std::destroy_n(begin(), count), drop_bytes(count * sizeof(T)); }
    void clear() { end_at(0); }
    void release() { clear(), free_memory(); }
    void swap(Array& other) { std::swap<ArrayMemory>(*this, other); }

  private:
    void make_room(size_t count) { if (count > capacity()) set_capacity(std::max(count, 2 * size())); }
    void end_at(size_t count) {
        if (count < size()) std::destroy(begin() + count, end());
        stop = start + count * sizeof(T);
    }
};

static inline void trim_heap() {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

}  // namespace thsub
