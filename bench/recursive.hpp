// Workloads whose tasks fork subtasks and wait for them.
//
// They fork through a `Forker`, which for most peers is the pool itself. Its `fork_join(first, second)` runs `first` on
// the caller and offers `second` to other workers. Its `fork_all(count, body)` offers `body(i)` for each index. Both
// return when all their parts have run.
#pragma once
#include "meeting.hpp"
#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

namespace bench {

// Runs the root of a recursion on a worker, or with `outside=1` on this thread, and returns its result.
template <class Pool> long run_root(Pool &pool, std::function<long()> root) {
    if (argument("outside")) return root();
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

// A chessboard with queens in its first rows. Each mask has a bit for each square of the next row that they attack.
struct Board {
    static constexpr uint32_t ROW = (1 << 12) - 1;
    uint32_t columns, leftwards, rightwards;

    uint32_t safe_squares() const { return ROW & ~(columns | leftwards | rightwards); }
    Board with(uint32_t queen) const { return {columns | queen, (leftwards | queen) << 1, (rightwards | queen) >> 1}; }
};

// Counts the solutions whose next queen is on one of `squares`, by forking between the first square and the rest.
template <class Forker> long queens(Forker &forker, Board board, uint32_t squares) {
    if (squares == 0) return board.columns == Board::ROW;
    uint32_t first = squares & -squares;
    Board next = board.with(first);
    if (squares == first) return queens(forker, next, next.safe_squares());
    long on_first, on_rest;
    forker.fork_join([&] { on_first = queens(forker, next, next.safe_squares()); },
                     [&] { on_rest = queens(forker, board, squares ^ first); });
    return on_first + on_rest;
}

// Measures the time for one node of the search for 12 queens. A node is a board with no queen under attack.
template <class Pool, class Forker> void measure_queens(Pool &pool, Forker &forker) {
    constexpr long NODES = 856'189;
    auto root = [&] { return queens(forker, Board{}, Board::ROW); };
    measure(NODES, [&] { require(run_root(pool, root) == 14'200, "the number of solutions"); });
}

// Calls `leaf` once for each number from `begin` up to `end`, and returns their sum. A range is cut at a random place,
// which is the same for every pool.
template <class Forker, class Leaf> long split(Forker &forker, long begin, long end, Leaf &leaf) {
    if (end - begin == 1) {
        leaf();
        return begin;
    }
    uint64_t random = churn(begin << 32 | end, 2) >> 32;
    long cut = begin + 1 + (random * (end - begin - 1) >> 32);
    long lower, upper;
    forker.fork_join([&] { lower = split(forker, begin, cut, leaf); }, [&] { upper = split(forker, cut, end, leaf); });
    return lower + upper;
}

template <class Pool, class Forker, class Leaf> void run_splits(Pool &pool, Forker &forker, long leaves, Leaf leaf) {
    long sum = run_root(pool, [&] { return split(forker, 1, leaves + 1, leaf); });
    require(sum == leaves * (leaves + 1) / 2, "the sum of the leaves");
}

// Measures the time for one leaf of busy work under random splits.
template <class Pool, class Forker> void measure_splits(Pool &pool, Forker &forker) {
    long leaves = argument("leaves");
    measure(leaves, [&] { run_splits(pool, forker, leaves, [] { work(); }); });
}

// Measures how well recursion keeps many workers busy. The leaves sleep, so each worker acts as a core on any machine.
// The figure is the time taken, as a percentage of the least possible: the time slept, shared evenly by the workers.
template <class Pool, class Forker> void measure_wide(Pool &pool, Forker &forker) {
    long workers = argument("workers", 2);
    start_workers(pool, workers);
    measure_laps([&] {
        std::atomic<int64_t> slept = 0;
        auto leaf = [&] {
            int64_t began = now();
            sleep_until(began + 2'000'000);
            slept += now() - began;
        };
        Stopwatch stopwatch;
        run_splits(pool, forker, 100 * workers, leaf);
        Times times = stopwatch.read();
        double least = double(slept) / workers;
        return Lap{times, least / 100};
    });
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
        if (name == "queens") measure_queens(pool, forker);
        if (name == "splits") measure_splits(pool, forker);
        if (name == "wide") measure_wide(pool, forker);
        if (name == "quicksort") measure_quicksort(pool, forker);
    }
    if constexpr (requires { forker.fork_all(8, [](int) {}); })
        if (name == "walk") measure_walk(pool, forker);
}

}  // namespace bench
