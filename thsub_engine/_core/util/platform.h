// What Cython cannot spell, other than vector instructions (simd.h). The .pxd files beside this one describe each name.
#pragma once
#include <cstdint>
#include <stdexcept>
#include <sys/mman.h>
#include <type_traits>
#include <vector>

namespace thsub {

static inline void prefetch(const void* address) {
    __builtin_prefetch(address);
    __asm__ volatile("");  // without it, GCC drops calls to a function that only prefetches
}

template <class T> static inline void reset(T& value) { value = std::decay_t<T>(); }

template <class T> static inline void release(std::vector<T>& items) { std::vector<T>().swap(items); }

template <class T> static inline void clear_and_cap(std::vector<T>& items, size_t kept) {
    if (items.capacity() > kept) release(items);
    items.clear();
}

template <class T> struct Uninitialized : std::allocator<T> {
    template <class U> struct rebind { typedef Uninitialized<U> other; };
    template <class U> void construct(U* at) { ::new (at) U; }
    T* allocate(size_t count) {
        T* start = std::allocator<T>::allocate(count);
#ifdef MADV_HUGEPAGE
        constexpr size_t PAGE = 4096, HUGE_PAGES_FROM = 4 << 20;
        size_t bytes = count * sizeof(T);
        if (bytes >= HUGE_PAGES_FROM) madvise((void*)((uintptr_t)start & -PAGE), bytes, MADV_HUGEPAGE);
#endif
        return start;
    }
};

template <class T> using Buffer = std::vector<T, Uninitialized<T>>;

// The rest is for threads.pyx. As templates they spare every other module the time to compile <thread>.

template <class T> static inline T* per_thread() {
    static thread_local T value;
    return &value;
}

template <class Threads> static inline bool try_start(Threads& threads, void (*work)(void*), void* argument) {
    try {
        threads.emplace_back(work, argument);
        return true;
    } catch (const std::runtime_error&) {
        return false;
    }
}

}  // namespace thsub
