// Workloads whose tasks fork subtasks and wait for them.
//
// They fork through a `Forker`, which for most peers is the pool itself. Its `fork_join(first, second)` runs `first` on
// the caller and offers `second` to other workers. Its `fork_all(count, body)` offers `body(i)` for each index. Both
// return when all their parts have run.
#pragma once
#include "harness.hpp"
#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

namespace bench {

// Runs the root of a recursion on a worker, and returns its result.
template <class Pool> long run_root(Pool &pool, std::function<long()> root) {
    static std::function<long()> current;
    current = std::move(root);
    auto future = pool.submit([](intptr_t) -> intptr_t { return current(); }, 0);
    return pool.get(future);
}

template <class Forker> long fibonacci(Forker &forker, int n) {
    if (n < 2) return n;
    long larger, smaller;
    forker.fork_join([&] { larger = fibonacci(forker, n - 1); }, [&] { smaller = fibonacci(forker, n - 2); });
    return larger + smaller;
}

// Measures the time for one fork of fibonacci(27).
template <class Pool, class Forker> void measure_fibonacci(Pool &pool, Forker &forker) {
    constexpr long FORKS = 317'810;
    auto root = [&] { return fibonacci(forker, 27); };
    measure(FORKS, [&] { require(run_root(pool, root) == 196'418, "the Fibonacci number"); });
}

inline uint32_t median(uint32_t a, uint32_t b, uint32_t c) { return std::clamp(c, std::min(a, b), std::max(a, b)); }

template <class Forker> void quicksort(Forker &forker, uint32_t *first, uint32_t *last) {
    if (last - first < 256) return std::sort(first, last);
    uint32_t pivot = median(*first, last[-1], first[(last - first) / 2]);
    uint32_t *equal = std::partition(first, last, [=](uint32_t n) { return n < pivot; });
    uint32_t *above = std::partition(equal, last, [=](uint32_t n) { return n == pivot; });
    forker.fork_join([&] { quicksort(forker, above, last); }, [&] { quicksort(forker, first, equal); });
}

// Measures the time for one item of a quicksort, with making and checking it.
template <class Pool, class Forker> void measure_quicksort(Pool &pool, Forker &forker) {
    std::vector<uint32_t> numbers(1 << 18);
    uint64_t seed = 0;
    auto root = [&] {
        quicksort(forker, numbers.data(), numbers.data() + numbers.size());
        return 0;
    };
    measure(numbers.size(), [&] {
        for (auto &number : numbers) number = churn(++seed, 2) >> 33;
        run_root(pool, root);
        require(std::ranges::is_sorted(numbers), "the sorted order");
    });
}

// Counts a tree of folders, eight in each, with some work to list each one.
template <class Forker> long walk(Forker &forker, int depth) {
    work();
    long below[8] = {};
    if (depth > 0) forker.fork_all(8, [&](int i) { below[i] = walk(forker, depth - 1); });
    return std::accumulate(below, below + 8, 1L);
}

// Measures the time for one folder of a walk.
template <class Pool, class Forker> void measure_walk(Pool &pool, Forker &forker) {
    constexpr long FOLDERS = 37'449;
    auto root = [&] { return walk(forker, 5); };
    measure(FOLDERS, [&] { require(run_root(pool, root) == FOLDERS, "the number of folders"); });
}

template <class Pool, class Forker> void recursive(Pool &pool, Forker &forker, const std::string &name) {
    if constexpr (requires { forker.fork_join([] {}, [] {}); }) {
        if (name == "fibonacci") measure_fibonacci(pool, forker);
        if (name == "quicksort") measure_quicksort(pool, forker);
    }
    if constexpr (requires { forker.fork_all(8, [](int) {}); })
        if (name == "walk") measure_walk(pool, forker);
}

}  // namespace bench
