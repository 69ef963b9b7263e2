/* Delayed and periodic tasks, and deadlines. */
#include "probe.h"

#define HOUR (3600 * POOL_SECOND)

static future_t *schedule(pool_t *pool, probe_t *probe, int64_t delay) {
    pool_task_t task = probe_task(probe);
    future_t *future;
    OK(pool_schedule(pool, &task, delay, &future));
    return future;
}

static future_t *repeat(pool_t *pool, probe_t *probe, int64_t delay, int64_t period) {
    pool_task_t task = probe_task(probe);
    future_t *future;
    OK(pool_schedule_at_fixed_rate(pool, &task, delay, period, &future));
    return future;
}

TEST(delayed_tasks_run_in_order_never_early_and_past_a_full_queue) {
    pool_t *pool = build(configure(1, 1, 0, POOL_REJECT_ERROR));
    plug_t plug = {0};
    probe_t probes[4] = {{0}}, never = {0};
    plug_workers(pool, &plug, 1);
    int64_t began = now_ns();
    future_t *distant = schedule(pool, &never, POOL_FOREVER);
    future_t *futures[] = {schedule(pool, &probes[0], INT64_MIN), schedule(pool, &probes[1], 0),
                           schedule(pool, &probes[2], 5 * POOL_MILLISECOND),
                           schedule(pool, &probes[3], 5 * POOL_MILLISECOND)};
    EVENTUALLY(stats(pool).queued >= 3);
    CHECK(now_ns() - began >= 5 * POOL_MILLISECOND);
    open_gate(&plug.gate);
    for (int i = 0; i < 4; i++) {
        OK(finish(futures[i]));
        EQUAL(probes[i].order, probes[0].order + i);
    }
    CHECK(future_cancel(distant, false));
    EQUAL(never.drops, 1);
    EQUAL(finish(distant), POOL_CANCELLED);
    OK(pool_free(pool));
}

typedef struct {
    int runs;
    int64_t starts[6], ends[6];
} log_t;

static int stall_once_and_fail_at_last(void *ctx, void **result) {
    log_t *log = ctx;
    log->starts[log->runs] = now_ns();
    if (log->runs == 0) pool_sleep(10 * POOL_MILLISECOND);
    log->ends[log->runs] = now_ns();
    log->runs++;
    if (log->runs == 6) return 3;
    return echo(NULL, result);
}

TEST(periodic_runs_keep_their_times_and_end_at_the_first_failure) {
    pool_t *pool = pool_new(3);
    for (int with_delay = 0; with_delay < 2; with_delay++) {
        log_t log = {0};
        pool_task_t task = {stall_once_and_fail_at_last, &log, NULL, NULL};
        future_t *future;
        int64_t began = now_ns(), period = 3 * POOL_MILLISECOND;
        EQUAL(pool_schedule_at_fixed_rate(pool, &task, 0, 0, &future), POOL_INVALID);
        CHECK(strstr(pool_last_message(), "period_ns (0)"));
        if (with_delay) OK(pool_schedule_with_fixed_delay(pool, &task, 0, period, &future));
        else OK(pool_schedule_at_fixed_rate(pool, &task, 0, period, &future));
        EQUAL(finish(future), POOL_FAILED);
        EQUAL(log.runs, 6);
        for (int i = 1; i < 6; i++) {
            CHECK(log.starts[i] >= began + i * period);
            CHECK(log.starts[i] >= log.ends[i - 1] + with_delay * period);
        }
    }
    OK(pool_free(pool));
}

TEST(each_way_of_ending_a_pool_deals_with_its_timers) {
    enum { CANCEL, SHUTDOWN, STOP, FREE, WAYS };

    for (long round = WAYS * scaled(20); round--;) {
        int way = round % WAYS;
        pool_t *pool = pool_new(2);
        probe_t busy = {0}, idle = {0}, distant = {0}, soon = {0}, late = {0};
        future_t *futures[] = {repeat(pool, &busy, 0, 1000), repeat(pool, &idle, HOUR, HOUR),
                               schedule(pool, &distant, HOUR)};
        EVENTUALLY(busy.runs > 3);
        future_t *due = schedule(pool, &soon, way == SHUTDOWN ? 2 * POOL_MILLISECOND : 0);
        if (way == CANCEL) {
            for (int i = 0; i < 3; i++) CHECK(future_cancel(futures[i], true));
        }
        if (way == STOP) OK(pool_shutdown_now(pool));
        if (way == SHUTDOWN) {
            pool_task_t task = probe_task(&late);
            OK(pool_shutdown(pool));
            OK(future_get(due, NULL));
            EQUAL(pool_schedule(pool, &task, 0, NULL), POOL_SHUTDOWN);
            EQUAL(pool_await_termination(pool, POOL_MILLISECOND), POOL_TIMEOUT);
            CHECK(future_cancel(futures[2], false));
            OK(pool_await_termination(pool, POOL_FOREVER));
        }
        OK(pool_free(pool));
        for (int i = 0; i < 3; i++) EQUAL(finish(futures[i]), POOL_CANCELLED);
        pool_status due_status = finish(due);
        if (way != STOP) EQUAL(due_status, POOL_OK);
        EQUAL(busy.drops, 1);
        EQUAL(busy.result_drops, busy.runs);
        EQUAL(idle.drops, 1);
        EQUAL(distant.drops, 1);
        EQUAL(soon.drops, 1);
        EQUAL(idle.runs, 0);
        EQUAL(distant.runs, 0);
        EQUAL(late.drops, 0);
    }
}

TEST(a_drain_hands_back_delayed_tasks_and_cancels_periodic_ones) {
    pool_t *pool = pool_new(1);
    probe_t once = {0}, often = {0};
    future_t *delayed = schedule(pool, &once, HOUR), *periodic = repeat(pool, &often, HOUR, HOUR);
    OK(pool_shutdown_and_drain(pool, run_job, NULL));
    OK(pool_await_termination(pool, POOL_FOREVER));
    OK(finish(delayed));
    EQUAL(finish(periodic), POOL_CANCELLED);
    OK(pool_free(pool));
}

TEST(a_deadline_rescues_a_stuck_worker_even_during_free) {
    pool_t *pool = pool_new(1);
    probe_t stuck = {.sleeps = true};
    future_t *quick = pool_submit(pool, echo, NULL), *unrelated = future_new_promise(NULL);
    OK(future_get(quick, NULL));
    OK(pool_cancel_after(pool, quick, 0));
    OK(pool_cancel_after(pool, unrelated, HOUR));
    future_t *future = submit_and_start(pool, &stuck);
    OK(pool_cancel_after(pool, future, 3 * POOL_MILLISECOND));
    OK(future_release(future));
    OK(pool_free(pool));
    CHECK(stuck.was_interrupted);
    CHECK(stuck.saw_stop);
    OK(finish(quick));
    CHECK(!future_is_done(unrelated));
    OK(future_release(unrelated));
}

TEST(the_timer_thread_starts_with_the_first_timer_and_ends_with_the_pool) {
    OK(pool_sleep(20 * POOL_MILLISECOND));
    long threads = process_figure("Threads:");
    pool_t *pool = pool_new(1);
    probe_t probe = {0};
    CHECK(process_figure("Threads:") <= threads);
    OK(future_release(schedule(pool, &probe, HOUR)));
    long with_timer = process_figure("Threads:");
    OK(pool_free(pool));
    EVENTUALLY(process_figure("Threads:") < with_timer);
    EQUAL(probe.drops, 1);
}

TEST(a_due_task_gets_a_new_worker_if_the_pool_can_grow) {
    pool_t *pool = pool_new_cached();
    plug_t plug = {0};
    probe_t probe = {0};
    plug_workers(pool, &plug, 1);
    OK(finish(schedule(pool, &probe, 0)));
    open_gate(&plug.gate);
    OK(pool_free(pool));
}

static void join_other(void *other, future_t *future) {
    (void)future;
    OK(future_join(other, POOL_FOREVER));
}

TEST(the_callback_of_a_dropped_timer_can_wait_for_another) {
    pool_t *pool = pool_new(1);
    probe_t probes[2] = {{0}};
    future_t *first = schedule(pool, &probes[0], HOUR), *second = schedule(pool, &probes[1], HOUR);
    OK(future_on_done(first, join_other, second, NULL));
    OK(pool_free(pool));
    EQUAL(finish(first), POOL_CANCELLED);
    EQUAL(finish(second), POOL_CANCELLED);
}

static atomic_int callback_stage;

static void outlast_termination(void *pool, future_t *future) {
    (void)future;
    callback_stage = 1;
    while (pool_execute(pool, nothing, NULL) == POOL_OK) OK(pool_sleep(POOL_MILLISECOND));
    for (int64_t end = now_ns() + 5 * POOL_MILLISECOND; now_ns() < end;) CHECK(pool_is_shutdown(pool));
    callback_stage = 2;
}

TEST(a_pools_handle_is_valid_until_the_callbacks_of_its_deadlines_have_returned) {
    pool_t *pool = pool_new(1);
    future_t *promise = future_new_promise(NULL);
    OK(future_on_done(promise, outlast_termination, pool, NULL));
    OK(pool_cancel_after(pool, promise, 0));
    EVENTUALLY(callback_stage);
    OK(pool_free(pool));
    OK(future_release(promise));
    EQUAL(callback_stage, 2);
}
