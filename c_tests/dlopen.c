/* The library loaded at run time, by a host that has functions of the same names. */
#include "probe.h"
#include <dlfcn.h>

/* The host's functions. The library must call its own, never these. */
pool_t *pool_new(size_t threads) {
    (void)threads;
    abort();
}

pool_status pool_new_with(const pool_config_t *config, pool_t **pool) {
    (void)config;
    (void)pool;
    abort();
}

pool_status pool_shutdown(pool_t *pool) {
    (void)pool;
    abort();
}

pool_status future_release(future_t *future) {
    (void)future;
    abort();
}

pool_status future_get_timeout(future_t *future, int64_t ns, void **out) {
    (void)future;
    (void)ns;
    (void)out;
    abort();
}

static void *library;
static gate_t used, closed;

#define LOADED(name) (__extension__(__typeof__(&name)) dlsym(library, #name))

static void *use_and_outlive(void *unused) {
    pool_t *pool = LOADED(pool_new_single)();
    future_t *future = LOADED(pool_submit)(pool, echo, &pool);
    void *result;
    OK(LOADED(future_get)(future, &result));
    CHECK(result == &pool);
    OK(LOADED(future_release)(future));
    OK(LOADED(pool_free)(pool));
    OK(LOADED(pool_free)(LOADED(pool_new)(2)));
    open_gate(&used);
    pass_gate(&closed);
    return unused;
}

TEST(it_starts_nothing_at_load_and_a_thread_that_used_it_may_exit_after_dlclose) {
    for (int round = 0; round < 3; round++) {
        used = 0;
        closed = 0;
        long threads = process_figure("Threads:");
        library = dlopen("libfuturetask.so", RTLD_NOW | RTLD_GLOBAL);
        CHECK(library);
        CHECK(process_figure("Threads:") <= threads);
        pthread_t user = start_thread(use_and_outlive, NULL);
        pass_gate(&used);
        EQUAL(dlclose(library), 0);
        open_gate(&closed);
        join_thread(user);
    }
}
