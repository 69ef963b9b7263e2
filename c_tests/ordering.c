/* Priorities, and pausing. */
#include "probe.h"

static pool_status rank(pool_t *pool, probe_t *probe, int priority, future_t **future) {
    pool_task_t task = probe_task(probe);
    return pool_submit_with_priority(pool, &task, priority, future);
}

static pool_t *paused_with_priorities(size_t capacity) {
    pool_config_t *config = configure(1, 1, capacity, POOL_REJECT_DISCARD_OLDEST);
    OK(pool_config_set_priorities(config, true));
    pool_t *pool = build(config);
    OK(pool_pause(pool));
    return pool;
}

TEST(higher_priorities_go_first_and_equal_ones_in_order) {
    enum { TASKS = 4000 };

    static probe_t probes[TASKS];
    static int priorities[TASKS];
    static future_t *futures[TASKS];
    pool_t *pool = paused_with_priorities(POOL_UNBOUNDED);
    uint64_t seed = 3;
    for (int i = 0; i < TASKS; i++) {
        priorities[i] = (int)(next_random(&seed) % 128) - 64;
        OK(rank(pool, &probes[i], priorities[i], &futures[i]));
    }
    for (int i = 0; i < TASKS; i++) {
        if (i % 5 != 0) CHECK(future_cancel(futures[i], false));
        OK(future_release(futures[i]));
    }
    EQUAL(rank(pool, probes, 64, NULL), POOL_INVALID);
    CHECK(strstr(pool_last_message(), "priority (64)"));
    EQUAL(stats(pool).queued, TASKS / 5);
    OK(pool_free(pool));
    for (int i = 0; i < TASKS; i += 5)
        for (int later = i + 5; later < TASKS; later += 5)
            EQUAL(probes[i].order < probes[later].order, priorities[i] >= priorities[later]);
}

TEST(a_pool_without_priorities_refuses_one) {
    pool_t *pool = pool_new(1);
    probe_t probe = {0};
    EQUAL(rank(pool, &probe, 1, NULL), POOL_INVALID);
    OK(pool_free(pool));
}

TEST(discard_oldest_drops_the_least_urgent) {
    pool_t *pool = paused_with_priorities(3);
    int priorities[] = {5, 1, 1, 9, 0, 1}, runs[] = {1, 0, 0, 1, 0, 1};
    probe_t probes[6] = {{0}};
    for (int i = 0; i < 6; i++) OK(rank(pool, &probes[i], priorities[i], NULL));
    OK(pool_free(pool));
    for (int i = 0; i < 6; i++) {
        EQUAL(probes[i].runs, runs[i]);
        EQUAL(probes[i].drops, 1);
    }
}

TEST(a_paused_pool_finishes_what_runs_and_starts_nothing) {
    pool_config_t *config = configure(0, 3, 2, POOL_REJECT_ERROR);
    OK(pool_config_set_keep_alive(config, 0));
    pool_t *pool = build(config);
    gate_t gate = 0;
    probe_t running = {.gate = &gate};
    atomic_int ran = 0;
    future_t *future = submit_and_start(pool, &running);
    OK(pool_pause(pool));
    OK(pool_pause(pool));
    OK(pool_execute(pool, increment, &ran));
    OK(pool_execute(pool, increment, &ran));
    open_gate(&gate);
    OK(finish(future));
    EQUAL(pool_wait_idle(pool, 5 * POOL_MILLISECOND), POOL_TIMEOUT);
    EQUAL(pool_execute(pool, increment, &ran), POOL_FULL);
    OK(pool_shutdown(pool));
    EQUAL(pool_await_termination(pool, POOL_MILLISECOND), POOL_TIMEOUT);
    EQUAL(ran, 0);
    EQUAL(stats(pool).threads, 1);
    OK(pool_resume(pool));
    OK(pool_await_termination(pool, POOL_FOREVER));
    OK(pool_free(pool));
    EQUAL(ran, 2);
}
