// Preloaded by test_failures.py: once armed, the nth C++ allocation from then on fails.
#include <atomic>
#include <cstdlib>
#include <new>

static std::atomic<long> countdown{0};

extern "C" long arm(long nth) { return countdown.exchange(nth); }

void* operator new(std::size_t size) {
    if (countdown.load() > 0 && countdown.fetch_sub(1) == 1) throw std::bad_alloc();
    if (void* memory = std::malloc(size ? size : 1)) return memory;
    throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
