/* Hooks round workers, tasks and termination. */
#include "probe.h"

typedef struct {
    pool_t *pool;
    atomic_int starts, stops, befores, afters, terminations, drops, unread, in_seat[4];
    atomic_int outcomes[POOL_FAILED + 1], errors;
} log_t;

static void on_start(void *ctx, size_t index) {
    log_t *log = ctx;
    CHECK(index < 4);
    EQUAL(pool_worker_index(), (int)index);
    EQUAL(log->in_seat[index]++, 0);
    log->starts++;
}

static void on_stop(void *ctx, size_t index) {
    log_t *log = ctx;
    EQUAL(log->in_seat[index]--, 1);
    sched_yield();
    log->stops++;
}

static void before(void *ctx) {
    ((log_t *)ctx)->befores++;
}

static void after(void *ctx, pool_status outcome, int error) {
    log_t *log = ctx;
    log->outcomes[outcome]++;
    log->errors += error;
    CHECK(++log->afters <= log->befores);
}

static void on_terminated(void *ctx) {
    log_t *log = ctx;
    EQUAL(log->starts, log->stops);
    CHECK(pool_is_terminating(log->pool));
    EQUAL(stats(log->pool).threads, 0);
    EQUAL(pool_await_termination(log->pool, POOL_FOREVER), POOL_DEADLOCK);
    log->terminations++;
}

static void on_unread(void *ctx, int error, void *detail) {
    EQUAL(((probe_t *)detail)->error, error);
    EQUAL(((probe_t *)detail)->result_drops, 0);
    ((log_t *)ctx)->unread += error;
}

static void drop_log(void *ctx) {
    ((log_t *)ctx)->drops++;
}

static pool_t *build_logged(pool_config_t *config, log_t *log) {
    OK(pool_config_on_worker_start(config, on_start, log, drop_log));
    OK(pool_config_on_worker_stop(config, on_stop, log, drop_log));
    OK(pool_config_before_task(config, before, log, drop_log));
    OK(pool_config_after_task(config, after, log, drop_log));
    OK(pool_config_on_terminated(config, on_terminated, log, drop_log));
    OK(pool_config_on_unread_failure(config, on_unread, log, drop_log));
    log->pool = build(config);
    return log->pool;
}

TEST(hooks_surround_each_worker_and_task_and_are_dropped_with_the_pool) {
    log_t log = {0};
    pool_t *pool = build_logged(configure(2, 2, POOL_UNBOUNDED, POOL_REJECT_ERROR), &log);
    probe_t failing = {.error = 5}, cancelled = {.sleeps = true};
    OK(pool_execute(pool, nothing, NULL));
    OK(run_on(pool, echo, NULL));
    EQUAL(finish(submit(pool, &failing)), POOL_FAILED);
    future_t *future = submit_and_start(pool, &cancelled);
    CHECK(future_cancel(future, true));
    EQUAL(finish(future), POOL_CANCELLED);
    OK(pool_wait_idle(pool, POOL_FOREVER));
    EQUAL(log.starts, 2);
    EQUAL(log.befores, 4);
    EQUAL(log.afters, 4);
    EQUAL(log.errors, 5);
    EQUAL(log.drops, 0);
    EQUAL(log.outcomes[POOL_OK], 2);
    EQUAL(log.outcomes[POOL_FAILED], 1);
    EQUAL(log.outcomes[POOL_CANCELLED], 1);
    EQUAL(pool_worker_index(), -1);
    OK(pool_free(pool));
    EQUAL(log.stops, 2);
    EQUAL(log.terminations, 1);
    EQUAL(log.unread, 0);
    EQUAL(log.drops, 6);
}

TEST(a_failure_that_nobody_read_is_reported_at_its_last_release) {
    log_t log = {0};
    pool_t *pool = build_logged(configure(1, 1, POOL_UNBOUNDED, POOL_REJECT_ERROR), &log);
    probe_t ignored = {.error = 1}, joined = {.error = 10}, asked = {.error = 100};
    OK(try_submit(pool, &ignored, NULL));
    future_t *first = submit(pool, &joined), *second = submit(pool, &asked);
    OK(pool_free(pool));
    EQUAL(log.unread, 1);
    OK(future_join(first, 0));
    OK(future_release(first));
    EQUAL(future_error(second), 100);
    OK(future_release(second));
    EQUAL(log.unread, 11);
    EQUAL(log.drops, 6);
    EQUAL(joined.result_drops, 1);
}

TEST(a_failure_that_was_passed_on_is_reported_unless_it_was_read_there) {
    for (int reads = 0; reads < 2; reads++) {
        log_t log = {0};
        pool_t *pool = build_logged(configure(1, 1, POOL_UNBOUNDED, POOL_REJECT_ERROR), &log);
        probe_t failing = {.error = 6};
        future_t *first = submit(pool, &failing), *next;
        OK(future_then(first, pool, never_continue, NULL, NULL, NULL, &next));
        OK(future_release(first));
        OK(pool_free(pool));
        EQUAL(log.unread, 0);
        if (reads) EQUAL(future_error(next), 6);
        OK(future_release(next));
        EQUAL(log.unread, reads ? 0 : 6);
    }
}

TEST(an_unread_failure_of_a_task_that_its_caller_ran_is_reported_too) {
    log_t log = {0};
    pool_t *pool = build_logged(configure(1, 1, 0, POOL_REJECT_CALLER_RUNS), &log);
    plug_t plug = {0};
    probe_t ignored = {.error = 4};
    plug_workers(pool, &plug, 1);
    OK(try_submit(pool, &ignored, NULL));
    EQUAL(log.unread, 4);
    EQUAL(ignored.result_drops, 1);
    CHECK(pthread_equal(ignored.thread, pthread_self()));
    open_gate(&plug.gate);
    OK(pool_free(pool));
}

TEST(a_hand_off_worker_is_not_free_while_it_drops_a_result) {
    pool_t *pool = build(configure(1, 1, 0, POOL_REJECT_ERROR));
    plug_t running = {0}, dropping = {0};
    OK(pool_submit_runnable(pool, plug_run, &running, NULL, &dropping, plug_run, NULL));
    open_gate(&running.gate);
    EVENTUALLY(dropping.arrived);
    EQUAL(pool_execute(pool, nothing, NULL), POOL_FULL);
    EQUAL(pool_wait_idle(pool, 0), POOL_TIMEOUT);
    open_gate(&dropping.gate);
    OK(pool_free(pool));
}

static void meet(void *ctx) {
    atomic_int *arrived = ctx;
    ++*arrived;
    EVENTUALLY(*arrived == 4);
}

TEST(tasks_that_meet_all_start_while_workers_come_and_go) {
    for (int has_hooks = 0; has_hooks < 2; has_hooks++) {
        for (size_t core = 0; core <= 4; core += 4) {
            log_t log = {0};
            pool_config_t *config = configure(core, 4, POOL_UNBOUNDED, POOL_REJECT_ERROR);
            OK(pool_config_set_keep_alive(config, 20 * POOL_MICROSECOND));
            OK(pool_config_set_core_timeout(config, true));
            pool_t *pool = has_hooks ? build_logged(config, &log) : build(config);
            for (long round = scaled(500); round--;) {
                atomic_int arrived = 0;
                for (int i = 0; i < 4; i++) OK(pool_execute(pool, meet, &arrived));
                OK(pool_wait_idle(pool, POOL_FOREVER));
                EQUAL(arrived, 4);
                OK(pool_sleep(round % 50 * POOL_MICROSECOND));
            }
            OK(pool_free(pool));
            EQUAL(log.starts, log.stops);
        }
    }
}
