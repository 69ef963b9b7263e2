/* Callbacks that call back into the library, and calls that come at awkward moments. */
#include "probe.h"

static pool_t *pool;
static pool_completions_t *completions;

static void wait_during_stop(void *ctx) {
    CHECK(!ctx);
    CHECK(pool_stop_requested());
    EQUAL(pool_wait_idle(pool, POOL_FOREVER), POOL_DEADLOCK);
    OK(pool_completions_take(completions, POOL_FOREVER, NULL, NULL));
}

TEST(a_drop_run_by_shutdown_now_never_waits_for_itself) {
    pool = pool_new(1);
    completions = pool_completions_new();
    OK(pool_pause(pool));
    OK(pool_execute_full(pool, nothing, NULL, wait_during_stop));
    OK(pool_completions_submit(completions, pool, &(pool_task_t){echo, NULL, NULL, NULL}, NULL, NULL));
    OK(pool_shutdown_now(pool));
    OK(pool_free(pool));
    OK(pool_completions_free(completions));
}

static void poll_and_run(void *last, pool_job_t *job) {
    CHECK(!pool_stop_requested());
    EQUAL(future_get_timeout(last, 0, NULL), POOL_TIMEOUT);
    OK(pool_job_run(job));
}

TEST(a_poll_during_a_drain_cancels_nothing) {
    pool = pool_new(1);
    OK(pool_pause(pool));
    OK(pool_execute(pool, nothing, NULL));
    future_t *last = pool_submit(pool, echo, NULL);
    OK(pool_shutdown_and_drain(pool, poll_and_run, last));
    OK(finish(last));
    OK(pool_free(pool));
}

static int get_it(void *future, void **result) {
    return future_get(future, result);
}

TEST(a_worker_helps_with_a_task_that_is_queued_after_it_began_to_wait) {
    pool = pool_new(1);
    for (long round = scaled(200); round--;) {
        probe_t probe = {0};
        future_t *late = free_standing(&probe), *waiter = pool_submit(pool, get_it, late);
        OK(pool_sleep(round * POOL_MICROSECOND));
        OK(pool_execute_future(pool, late));
        OK(finish(waiter));
        OK(finish(late));
    }
    OK(pool_free(pool));
}

TEST(a_timed_invoke_does_not_wait_for_room_past_its_deadline) {
    pool = build(configure(1, 1, 0, POOL_REJECT_BLOCK));
    for (int any = 0; any < 2; any++) {
        probe_t probes[2] = {{.sleeps = true}, {.sleeps = true}};
        pool_task_t tasks[] = {probe_task(&probes[0]), probe_task(&probes[1])};
        if (any) EQUAL(pool_invoke_any(pool, tasks, 2, 2 * POOL_MILLISECOND, NULL, NULL), POOL_TIMEOUT);
        else OK(pool_invoke_all(pool, tasks, 2, 2 * POOL_MILLISECOND, NULL));
        EQUAL(probes[0].drops, 1);
        EQUAL(probes[1].drops, 1);
    }
    OK(pool_free(pool));
}

static void free_pool(void *ctx, future_t *future) {
    (void)future;
    OK(pool_free(ctx));
}

TEST(the_done_callback_of_a_running_task_can_free_its_pool) {
    gate_t gone = 0;
    gate_t gate = 0;
    probe_t probe = {.gate = &gate};
    pool_config_t *config = configure(1, 1, 1, POOL_REJECT_ERROR);
    OK(pool_config_on_terminated(config, nothing, &gone, increment));
    pool = build(config);
    future_t *future = submit_and_start(pool, &probe);
    OK(future_on_done(future, free_pool, pool, NULL));
    CHECK(future_cancel(future, false));
    open_gate(&gate);
    EQUAL(finish(future), POOL_CANCELLED);
    pass_gate(&gone);
}

static pool_status keep(void *slot, pool_job_t *job) {
    *(pool_job_t **)slot = job;
    return POOL_OK;
}

static int submit_self(void *future, void **result) {
    EQUAL(pool_execute_future(pool, *(future_t **)future), POOL_INVALID);
    return echo(NULL, result);
}

TEST(a_future_cannot_be_given_out_twice) {
    pool_job_t *job;
    pool_t *keeper = pool_wrap_executor(keep, &job, NULL);
    future_t *future = future_new(&(pool_task_t){submit_self, &future, NULL, NULL});
    pool = pool_new(1);
    CHECK(future_run_and_reset(future));
    OK(pool_execute_future(keeper, future));
    EQUAL(pool_execute_future(keeper, future), POOL_INVALID);
    OK(pool_job_cancel(job));
    OK(future_release(future));
    OK(pool_free(keeper));
    OK(pool_free(pool));
}

static void *interrupt(void *thread) {
    return NUMBER(pool_thread_interrupt(thread));
}

static int have_thread_interrupted(void *thread, void **result) {
    OK(join_thread(start_thread(interrupt, thread)));
    CHECK(pool_is_interrupted());
    return echo(NULL, result);
}

TEST(a_thread_interrupt_ends_with_the_task_that_it_hit) {
    pool_thread_t *self = pool_thread_current();
    future_t *future = future_new(&(pool_task_t){have_thread_interrupted, self, NULL, NULL});
    OK(future_run(future));
    OK(finish(future));
    CHECK(!pool_interrupted());
    OK(join_thread(start_thread(interrupt, self)));
    future = future_new(&(pool_task_t){echo, NULL, NULL, NULL});
    OK(future_run(future));
    OK(finish(future));
    OK(pool_thread_free(self));
    CHECK(pool_interrupted());
}
