// Workloads for groups, loops, continuations and timers. A peer takes part by having the member that each asks for.
#pragma once
#include "harness.hpp"
#include <algorithm>
#include <vector>

namespace bench {

template <class Pool> void composed(Pool &pool, const std::string &name) {
    long count = argument("tasks");

    // `group(count, function)` submits that many calls and waits for them as one.
    if constexpr (requires { pool.group(count, counted_task); })
        if (name == "group")
            measure(count, [&] {
                pool.group(count, counted_task);
                Finished::await(count);
            });

    // `loop(count, body)` calls `body(begin, end)` for chunks that cover the range, on one thread for each worker.
    if constexpr (requires { pool.loop(count, [](long, long) {}); })
        if (name == "loop") {
            std::vector<uint32_t> visits(count);
            long steps = steps_per_task, slope = argument("uneven"), rounds = 0;
            measure(count, [&] {
                pool.loop(count, [&](long begin, long end) {
                    for (long i = begin; i < end; i++) {
                        work(slope ? 2 * steps * i / count : steps);
                        visits[i]++;
                    }
                });
                rounds++;
                // Checking every index in every round would take longer than the loop.
                if (rounds % 64 == 1) require(std::ranges::count(visits, rounds) == count, "the loop's visits");
            });
        }

    // `chain(count)` adds 1 that many times, each in a continuation on the pool.
    if constexpr (requires { pool.chain(count); })
        if (name == "chain") measure(count, [&] { require(pool.chain(count) == count, "the chain's value"); });

    // `timers(count)` sets that many at `delay_of(i)`, cancels them all, and returns how many cancels succeeded.
    if constexpr (requires { pool.timers(count); })
        if (name == "timers") measure(count, [&] { require(pool.timers(count) == count, "the timers' cancels"); });
}

// The delay of timer `i`: an hour and a random part of a second.
inline int64_t delay_of(long i) { return 3'600'000'000'000 + (churn(i + 1, 2) >> 34); }

}  // namespace bench
