// Workloads for calls that no native peer has. Jdk.java has its own form of those that the JDK can do.
#pragma once
#include "calls.hpp"
#include <vector>

namespace bench {

// Tasks whose results are 1 to `count`.
inline std::vector<pool_task_t> successors(long count) {
    std::vector<pool_task_t> tasks;
    for (long i = 0; i < count; i++) tasks.push_back(task_of(call_successor, (void *)i));
    return tasks;
}

// Submits a round of futures, reads them all, and only then releases them all, as a vector of C++ futures does.
inline void held_rounds(pool_t *pool, long count) {
    std::vector<future_t *> futures(count);
    measure(count, [&] {
        for (long i = 0; i < count; i++) futures[i] = pool_submit(pool, call_successor, (void *)i);
        for (long i = 0; i < count; i++) {
            void *result;
            ok(future_get(futures[i], &result));
            require(intptr_t(result) == i + 1, "a future's value");
        }
        for (future_t *future : futures) ok(future_release(future));
    });
}

// Submits tasks with priorities spread over the whole range, and keeps no futures.
inline void random_priorities(pool_t *pool, long count) {
    auto counted = [](void *ctx, void **) {
        counted_task(ctx);
        return 0;
    };
    pool_task_t task = task_of(counted, nullptr);
    measure(count, [&] {
        for (long i = 0; i < count; i++) {
            int priority = int(churn(i + 1, 2) >> 57) - 64;
            ok(pool_submit_with_priority(pool, &task, priority, nullptr));
        }
        Finished::await(count);
    });
}

inline void batch(pool_t *pool, long count) {
    std::vector<void *> contexts(count);
    measure(count, [&] {
        ok(pool_execute_batch(pool, counted_task, contexts.data(), count, nullptr));
        Finished::await(count);
    });
}

inline void invoke_all(pool_t *pool, long count) {
    std::vector<pool_task_t> tasks = successors(count);
    std::vector<future_t *> futures(count);
    measure(count, [&] {
        ok(pool_invoke_all(pool, tasks.data(), count, POOL_FOREVER, futures.data()));
        for (long i = 0; i < count; i++) require(consume(futures[i]) == i + 1, "a future's value");
    });
}

inline void invoke_any(pool_t *pool, long count) {
    std::vector<pool_task_t> tasks = successors(count);
    measure(1, [&] {
        size_t index;
        future_t *winner;
        ok(pool_invoke_any(pool, tasks.data(), count, POOL_FOREVER, &index, &winner));
        require(consume(winner) == intptr_t(index) + 1, "the winner's value");
    });
}

inline void completions(pool_t *pool, long count) {
    std::vector<pool_task_t> tasks = successors(count);
    pool_completions_t *queue = pool_completions_new();
    measure(count, [&] {
        for (auto &task : tasks) ok(pool_completions_submit(queue, pool, &task, nullptr, nullptr));
        long sum = 0;
        for (long i = 0; i < count; i++) {
            future_t *future;
            ok(pool_completions_take(queue, POOL_FOREVER, &future, nullptr));
            sum += consume(future);
        }
        require(sum == count * (count + 1) / 2, "the sum of the completions");
    });
}

// Submits and cancels tasks while both workers wait at a gate.
inline void cancel(pool_t *pool, long count) {
    std::vector<future_t *> futures(count);
    auto wait_at = [](void *gate) { ok(future_get(static_cast<future_t *>(gate), nullptr)); };
    measure(count, [&] {
        future_t *gate = future_new_promise(nullptr);
        for (int i = 0; i < 2; i++) ok(pool_execute(pool, wait_at, gate));
        for (auto &future : futures) future = pool_submit(pool, call_successor, nullptr);
        for (auto future : futures) {
            require(future_cancel(future, false), "a cancel");
            ok(future_release(future));
        }
        require(future_complete(gate, nullptr), "opening the gate");
        ok(pool_wait_idle(pool, POOL_FOREVER));
        ok(future_release(gate));
    });
}

inline void services(pool_t *pool, const std::string &name) {
    long count = argument("tasks");
    if (name == "held_rounds") held_rounds(pool, count);
    if (name == "random_priorities") random_priorities(pool, count);
    if (name == "batch") batch(pool, count);
    if (name == "invoke_all") invoke_all(pool, count);
    if (name == "invoke_any") invoke_any(pool, count);
    if (name == "completions") completions(pool, count);
    if (name == "cancel") cancel(pool, count);
}

}  // namespace bench
