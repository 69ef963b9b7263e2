// Workloads with many workers, which show costs that grow with their number.
#pragma once
#include "flat.hpp"
#include "meeting.hpp"

namespace bench {

// Measures the time for one thread of a pool that is made, has all its workers busy at once, and is freed.
template <class Pool> void threads() {
    if constexpr (requires { Pool::is_global; }) unsupported();
    long workers = argument("workers", 2);
    measure(workers, [&] {
        Pool pool(workers);
        occupy_workers(pool, workers);
    });
}

// Measures a round trip while all the other workers are idle.
template <class Pool> void idle_workers(Pool &pool) {
    start_workers(pool, argument("workers", 2));
    measure(1, [&] { gather(pool, successor, 1, [](long i, intptr_t result) { return result == i + 1; }); });
}

// Measures the time until sleeping workers have all started on one `execute_batch(function, contexts)`.
template <class Pool> void wake(Pool &pool) {
    long workers = argument("workers", 2);
    occupy_workers(pool, workers);
    std::vector<void *> contexts(workers);
    measure_laps([&] {
        sleep_for(SETTLING_TIME);
        Meeting meeting(workers);
        std::ranges::fill(contexts, &meeting);
        pool.execute_batch(Meeting::attend, contexts);
        return Lap{meeting.wait(), 1};
    });
}

template <class Pool> void scale(Pool &pool, const std::string &name) {
    if (name == "idle_workers") idle_workers(pool);
    if constexpr (requires { pool.execute_batch(counted_task, {}); })
        if (name == "wake") wake(pool);
}

}  // namespace bench
