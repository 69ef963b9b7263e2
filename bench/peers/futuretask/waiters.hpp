// Workloads with many blocked threads. Each is set beside itself with few, to show whether a cost grows with them.
#pragma once
#include "../../meeting.hpp"
#include "calls.hpp"
#include <barrier>

namespace bench {

// Measures a submission to a bounded, blocking pool. Each round begins with every submitter blocked on the full queue.
inline void blocked_submitters(pool_t *pool, long submitters) {
    // A submitter's share is the same at any size, so that its own waking and sleeping weigh the same.
    constexpr long EACH = 10;
    require(argument("block") && argument("capacity") < EACH, "a queue that blocks every submitter");
    std::barrier start(submitters + 1);
    std::atomic<long> started = 0;
    // The main thread sleeps on this count, since polling would add to the CPU that is measured.
    std::atomic<int> unfinished = 0;
    auto count_down = [](void *ctx) {
        auto *unfinished = static_cast<std::atomic<int> *>(ctx);
        int before = unfinished->fetch_sub(1);
        require(before > 0, "a task ran twice");
        if (before == 1) unfinished->notify_one();
    };
    for (long i = 0; i < submitters; i++)
        std::thread([&] {
            for (;;) {
                start.arrive_and_wait();
                started++;
                for (long sent = 0; sent < EACH; sent++) ok(pool_execute(pool, count_down, &unfinished));
            }
        }).detach();

    measure_laps([&] {
        ok(pool_pause(pool));
        started = 0;
        unfinished = submitters * EACH;
        start.arrive_and_wait();
        do sleep_for(SETTLING_TIME);
        while (started < submitters);

        Stopwatch stopwatch;
        ok(pool_resume(pool));
        while (int left = unfinished) unfinished.wait(left);
        return Lap{stopwatch.read(), double(submitters * EACH)};
    });
}

// Measures one completion at a time, while all the takers wait for it.
inline void blocked_takers(pool_t *pool, long takers) {
    pool_completions_t *queue = pool_completions_new();
    std::atomic<long> started = 0;
    // The value of the last completion that was taken.
    std::atomic<int> taken = 0;
    for (long i = 0; i < takers; i++)
        std::thread([&] {
            started++;
            for (;;) {
                future_t *future;
                ok(pool_completions_take(queue, POOL_FOREVER, &future, nullptr));
                int value = consume(future);
                int previous = taken.exchange(value);
                require(value == previous + 1, "a completion's value");
                taken.notify_one();
            }
        }).detach();
    do sleep_for(SETTLING_TIME);
    while (started < takers);

    measure(1, [&] {
        int previous = taken;
        pool_task_t task = task_of(call_successor, (void *)intptr_t(previous));
        ok(pool_completions_submit(queue, pool, &task, nullptr, nullptr));
        taken.wait(previous);
    });
}

inline void waiters(pool_t *pool, const std::string &name) {
    if (name == "blocked_submitters") blocked_submitters(pool, argument("submitters"));
    if (name == "blocked_takers") blocked_takers(pool, argument("takers"));
}

}  // namespace bench
