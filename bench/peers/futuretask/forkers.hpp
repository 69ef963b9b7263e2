// The ways in which a task can fork with this library. Each is a `Forker` of recursive.hpp, and a type of its own so
// that no fork pays for the choice.
#pragma once
#include "calls.hpp"

namespace bench {

// A task that calls `lambda`, which must outlive it.
template <class F> pool_task_t task_of(F &lambda) {
    auto function = [](void *lambda, void **) {
        call<F>(lambda);
        return 0;
    };
    return task_of(function, &lambda);
}

// A call of `body(index)`, for a task to point to.
template <class F> struct IndexedCall {
    F *body;
    int index;

    void operator()() { (*body)(index); }
};

// The most parts that a `fork_all` may have.
constexpr int MOST_PARTS = 8;

struct ByForkJoin {
    pool_t *pool;

    template <class F, class G> void fork_join(F first, G second) {
        ok(pool_fork_join(pool, call<F>, &first, call<G>, &second));
    }
};

struct ByLoops {
    pool_t *pool;

    template <class F, class G> void fork_join(F first, G second) {
        auto half = [&](size_t index) {
            if (index == 0) first();
            else second();
        };
        auto chunk = [](void *ctx, size_t begin, size_t end) {
            for (size_t i = begin; i < end; i++) (*static_cast<decltype(half) *>(ctx))(i);
            return 0;
        };
        ok(pool_parallel_for(pool, 0, 2, 1, chunk, &half, nullptr));
    }
};

struct ByFutures {
    pool_t *pool;

    template <class F, class G> void fork_join(F first, G second) {
        pool_task_t task = task_of(second);
        future_t *future = pool_submit(pool, task.function, task.ctx);
        first();
        consume(future);
    }
};

struct ByGroups {
    pool_t *pool;

    template <class F, class G> void fork_join(F first, G second) {
        pool_task_t task = task_of(second);
        pool_group_t *group = pool_group_new(pool, false);
        ok(pool_group_submit(group, &task));
        first();
        ok(pool_group_free(group));
    }

    template <class F> void fork_all(int count, F body) {
        IndexedCall<F> calls[MOST_PARTS];
        pool_group_t *group = pool_group_new(pool, false);
        for (int i = 0; i < count; i++) {
            calls[i] = {&body, i};
            pool_task_t task = task_of(calls[i]);
            ok(pool_group_submit(group, &task));
        }
        ok(pool_group_free(group));
    }
};

struct ByInvokeAll {
    pool_t *pool;

    template <class F, class G> void fork_join(F first, G second) {
        pool_task_t tasks[] = {task_of(first), task_of(second)};
        ok(pool_invoke_all(pool, tasks, 2, POOL_FOREVER, nullptr));
    }

    template <class F> void fork_all(int count, F body) {
        IndexedCall<F> calls[MOST_PARTS];
        pool_task_t tasks[MOST_PARTS];
        for (int i = 0; i < count; i++) {
            calls[i] = {&body, i};
            tasks[i] = task_of(calls[i]);
        }
        ok(pool_invoke_all(pool, tasks, count, POOL_FOREVER, nullptr));
    }
};

}  // namespace bench
