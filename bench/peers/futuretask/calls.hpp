// What every use of the C API needs: the status check, tasks, and reading a future.
#pragma once
#include "../../harness.hpp"
#include <futuretask.h>

namespace bench {

[[noreturn, gnu::cold, gnu::noinline]] inline void fail() {
    std::fprintf(stderr, "a call failed: %s\n", pool_last_message());
    std::_Exit(1);
}

inline void ok(pool_status status) {
    if (status) fail();
}

inline pool_task_t task_of(pool_callable function, void *ctx) {
    pool_task_t task{};
    task.function = function;
    task.ctx = ctx;
    return task;
}

inline int call_successor(void *n, void **result) {
    *result = (void *)successor(intptr_t(n));
    return 0;
}

// Waits for a future's value, and releases the future.
inline intptr_t consume(future_t *future) {
    void *result;
    ok(future_get(future, &result));
    ok(future_release(future));
    return intptr_t(result);
}

}  // namespace bench
