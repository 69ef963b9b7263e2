/* One future: its outcomes, waiters, cancels and callbacks. */
#include "probe.h"

TEST(a_value_can_be_read_again_and_is_dropped_at_the_last_release) {
    pool_t *pool = pool_new(2);
    probe_t probe = {0};
    future_t *future = submit(pool, &probe);
    for (int i = 0; i < 3; i++) {
        void *result;
        OK(future_get(future, &result));
        CHECK(result == &probe);
        EQUAL(probe.runs, 1);
        EQUAL(probe.drops, 1);
    }
    CHECK(future_is_done(future));
    CHECK(!future_is_cancelled(future));
    CHECK(!future_cancel(future, true));
    CHECK(!future_interrupt(future));
    EQUAL(future_error(future), 0);
    EQUAL(pool_last_error(), POOL_OK);
    CHECK(!pthread_equal(probe.thread, pthread_self()));
    OK(pool_free(pool));
    OK(future_retain(future));
    OK(future_release(future));
    EQUAL(probe.result_drops, 0);
    OK(future_release(future));
    EQUAL(probe.result_drops, 1);
}

TEST(a_failure_gives_its_code_and_detail) {
    pool_t *pool = pool_new(1);
    probe_t probe = {.error = -7};
    future_t *future = submit(pool, &probe);
    void *detail;
    EQUAL(future_get(future, &detail), POOL_FAILED);
    CHECK(detail == &probe);
    CHECK(strstr(pool_last_message(), "error -7"));
    EQUAL(future_error(future), -7);
    EQUAL(future_state(future), FUTURE_FAILED);
    OK(future_release(future));
    EQUAL(probe.result_drops, 1);
    OK(pool_free(pool));
}

TEST(take_moves_the_result_out_and_null_is_never_dropped) {
    pool_t *pool = pool_new(1);
    probe_t probe = {0};
    future_t *future = submit(pool, &probe);
    void *result;
    OK(future_take(future, &result));
    CHECK(result == &probe);
    OK(future_get(future, &result));
    CHECK(result == NULL);
    OK(future_release(future));
    EQUAL(probe.result_drops, 0);
    OK(pool_free(pool));
}

TEST(every_waiter_wakes_however_the_future_ends) {
    for (int cancel = 0; cancel < 2; cancel++) {
        pool_t *pool = pool_new(1);
        gate_t gate = 0;
        probe_t probe = {.gate = &gate};
        future_t *future = submit_and_start(pool, &probe);
        pthread_t waiters[16];
        for (size_t i = 0; i < COUNT(waiters); i++) waiters[i] = start_thread(get_on_thread, future);
        EQUAL(future_get_timeout(future, 5 * POOL_MILLISECOND, NULL), POOL_TIMEOUT);
        if (cancel) CHECK(future_cancel(future, false));
        else open_gate(&gate);
        for (size_t i = 0; i < COUNT(waiters); i++) EQUAL(join_thread(waiters[i]), cancel ? POOL_CANCELLED : POOL_OK);
        open_gate(&gate);
        finish(future);
        OK(pool_free(pool));
    }
}

TEST(a_timeout_is_never_early_and_cancels_nothing) {
    pool_t *pool = pool_new(1);
    gate_t gate = 0;
    probe_t probe = {.gate = &gate};
    future_t *future = submit(pool, &probe);
    int64_t timeouts[] = {INT64_MIN, -1, 0, 1, POOL_MICROSECOND, 3 * POOL_MILLISECOND};
    for (size_t i = 0; i < COUNT(timeouts); i++) {
        void *result = &probe;
        int64_t began = now_ns();
        EQUAL(future_get_timeout(future, timeouts[i], &result), POOL_TIMEOUT);
        CHECK(now_ns() - began >= timeouts[i]);
        CHECK(result == NULL);
        EQUAL(future_join(future, timeouts[i]), POOL_TIMEOUT);
    }
    open_gate(&gate);
    OK(finish(future));
    OK(pool_free(pool));
}

static int nap(void *ctx, void **result) {
    OK(pool_sleep(2 * POOL_MILLISECOND));
    return echo(ctx, result);
}

TEST(huge_timeouts_do_not_overflow) {
    pool_t *pool = pool_new(1);
    for (int64_t less = 0; less < 3; less++) {
        future_t *future = pool_submit(pool, nap, NULL);
        OK(future_get_timeout(future, POOL_FOREVER - less * less, NULL));
        OK(future_release(future));
        OK(future_release(pool_submit(pool, nap, NULL)));
        OK(pool_wait_idle(pool, POOL_FOREVER - less));
    }
    OK(pool_free(pool));
}

TEST(a_queued_task_that_is_cancelled_never_runs_and_is_dropped_at_once) {
    pool_t *pool = pool_new(1);
    plug_t plug = {0};
    plug_workers(pool, &plug, 1);

    enum { WITHOUT_INTERRUPT, WITH_INTERRUPT, IF_UNSTARTED, WAYS };

    probe_t probes[WAYS] = {{0}};
    for (int way = 0; way < WAYS; way++) {
        future_t *future = submit(pool, &probes[way]);
        EQUAL(future_state(future), FUTURE_QUEUED);
        if (way == IF_UNSTARTED) CHECK(future_cancel_if_unstarted(future));
        else CHECK(future_cancel(future, way == WITH_INTERRUPT));
        EQUAL(probes[way].drops, 1);
        CHECK(future_is_cancelled(future));
        CHECK(future_is_done(future));
        CHECK(!future_cancel(future, true));
        CHECK(!future_interrupt(future));
        OK(future_join(future, 0));
        EQUAL(finish(future), POOL_CANCELLED);
    }
    EQUAL(stats(pool).queued, 0);
    open_gate(&plug.gate);
    OK(pool_free(pool));
    for (int way = 0; way < WAYS; way++) EQUAL(probes[way].runs, 0);
}

TEST(a_running_task_is_done_at_its_cancel_but_joined_only_when_it_stops) {
    pool_t *pool = pool_new(1);
    gate_t gate = 0;
    probe_t probe = {.gate = &gate};
    future_t *future = submit_and_start(pool, &probe);
    CHECK(!strcmp(future_state_name(future_state(future)), "running"));
    CHECK(!future_cancel_if_unstarted(future));
    CHECK(!future_interrupt(future));
    CHECK(future_cancel(future, false));
    CHECK(!future_cancel(future, true));
    EQUAL(future_get(future, NULL), POOL_CANCELLED);
    EQUAL(future_join(future, POOL_MILLISECOND), POOL_TIMEOUT);
    EQUAL(probe.drops, 0);
    open_gate(&gate);
    OK(future_join(future, POOL_FOREVER));
    EQUAL(probe.drops, 1);
    EQUAL(probe.result_drops, 1);
    CHECK(probe.saw_stop);
    CHECK(!probe.was_interrupted);
    EQUAL(stats(pool).cancelled, 1);
    OK(future_release(future));
    EQUAL(probe.result_drops, 1);
    OK(pool_free(pool));
}

TEST(a_runnable_gives_its_preset_result) {
    pool_t *pool = pool_new(1);
    probe_t ran = {0}, unrun = {0};
    future_t *future;
    void *result;
    OK(pool_submit_runnable(pool, probe_run, &ran, probe_drop, &ran, probe_drop_result, &future));
    OK(future_get(future, &result));
    CHECK(result == &ran);
    EQUAL(ran.runs, 1);
    EQUAL(ran.drops, 1);
    EQUAL(ran.result_drops, 0);
    OK(future_release(future));
    EQUAL(ran.result_drops, 1);
    OK(pool_shutdown(pool));
    EQUAL(pool_submit_runnable(pool, probe_run, &unrun, probe_drop, &unrun, probe_drop_result, &future), POOL_SHUTDOWN);
    EQUAL(unrun.drops, 0);
    EQUAL(unrun.result_drops, 0);
    OK(future_release(future_new_runnable(probe_run, &unrun, probe_drop, &unrun, probe_drop_result)));
    EQUAL(unrun.runs, 0);
    EQUAL(unrun.drops, 1);
    EQUAL(unrun.result_drops, 1);
    OK(pool_free(pool));
}

static void *run_on_thread(void *future) {
    return NUMBER(future_run(future));
}

TEST(a_free_standing_task_runs_once_whoever_tries) {
    pool_t *pool = pool_new(2);
    for (long round = scaled(300); round--;) {
        probe_t probe = {0};
        future_t *future = free_standing(&probe);
        EQUAL(future_state(future), FUTURE_NEW);
        pthread_t rival = start_thread(run_on_thread, future);
        OK(pool_execute_future(pool, future));
        OK(future_run(future));
        OK(join_thread(rival));
        OK(finish(future));
        EQUAL(probe.runs, 1);
        EQUAL(probe.drops, 1);
        OK(pool_wait_idle(pool, POOL_FOREVER));
    }
    pool_stats_t figures = stats(pool);
    EQUAL(figures.submitted, figures.completed + figures.returned);
    OK(pool_free(pool));
}

TEST(a_future_goes_to_one_pool_but_survives_a_refusal) {
    pool_t *closed = pool_new(1), *pool = pool_new(1);
    plug_t plug = {0};
    probe_t probe = {0};
    future_t *future = free_standing(&probe);
    OK(pool_shutdown(closed));
    EQUAL(pool_execute_future(closed, future), POOL_SHUTDOWN);
    plug_workers(pool, &plug, 1);
    OK(pool_execute_future(pool, future));
    EQUAL(pool_execute_future(pool, future), POOL_INVALID);
    CHECK(!future_run_and_reset(future));
    EQUAL(pool_last_error(), POOL_INVALID);
    OK(future_run(future));
    CHECK(pthread_equal(probe.thread, pthread_self()));
    EQUAL(stats(pool).queued, 0);
    EQUAL(stats(pool).returned, 1);
    OK(finish(future));
    open_gate(&plug.gate);
    OK(pool_free(pool));
    OK(pool_free(closed));
}

TEST(run_and_reset_repeats_until_a_failure) {
    probe_t probe = {0};
    future_t *future = free_standing(&probe);
    CHECK(future_run_and_reset(future));
    CHECK(future_run_and_reset(future));
    CHECK(!future_is_done(future));
    EQUAL(probe.runs, 2);
    EQUAL(probe.result_drops, 2);
    EQUAL(probe.drops, 0);
    probe.error = 3;
    CHECK(!future_run_and_reset(future));
    CHECK(!future_run_and_reset(future));
    EQUAL(future_error(future), 3);
    EQUAL(probe.runs, 3);
    EQUAL(probe.drops, 1);
    OK(future_release(future));
}

TEST(run_and_reset_repeats_until_a_cancel) {
    probe_t cancelled = {0};
    future_t *future = free_standing(&cancelled);
    CHECK(future_run_and_reset(future));
    CHECK(future_cancel(future, false));
    CHECK(!future_run_and_reset(future));
    EQUAL(cancelled.runs, 1);
    EQUAL(cancelled.drops, 1);
    OK(future_release(future));
}

TEST(a_promise_takes_the_first_outcome_that_it_is_given) {
    probe_t first = {0}, second = {0};
    future_t *promise = future_new_promise(probe_drop_result);
    pthread_t waiter = start_thread(get_on_thread, promise);
    EQUAL(future_run(promise), POOL_INVALID);
    CHECK(!future_fail(promise, 0, NULL));
    EQUAL(pool_last_error(), POOL_INVALID);
    CHECK(future_fail(promise, 9, &first));
    CHECK(!future_complete(promise, &second));
    EQUAL(join_thread(waiter), POOL_FAILED);
    EQUAL(future_error(promise), 9);
    OK(future_release(promise));
    EQUAL(first.result_drops, 1);
    EQUAL(second.result_drops, 0);
}

TEST(an_outcome_from_outside_beats_the_body) {
    pool_t *pool = pool_new(1);
    gate_t gate = 0;
    probe_t running = {.gate = &gate, .error = 5}, queued = {0}, given = {0};
    future_t *futures[] = {submit_and_start(pool, &running), submit(pool, &queued)};
    for (int i = 0; i < 2; i++) CHECK(future_complete(futures[i], &given));
    open_gate(&gate);
    for (int i = 0; i < 2; i++) {
        void *result;
        OK(future_join(futures[i], POOL_FOREVER));
        OK(future_get(futures[i], &result));
        CHECK(result == &given);
        OK(future_release(futures[i]));
    }
    EQUAL(running.result_drops, 1);
    CHECK(!running.saw_stop);
    EQUAL(queued.runs, 0);
    EQUAL(queued.drops, 1);
    EQUAL(given.result_drops, 2);
    EQUAL(stats(pool).completed, 2);
    OK(pool_free(pool));
}

static struct {
    intptr_t order[8];
    atomic_int calls, drops;
    pool_status seen;
} heard;

static void hear(void *ctx, future_t *future) {
    heard.seen = future_get_timeout(future, 0, NULL);
    OK(future_join(future, 0));
    heard.order[heard.calls] = (intptr_t)ctx;
    heard.calls++;
}

static void drop_hearer(void *ctx) {
    (void)ctx;
    heard.drops++;
}

TEST(callbacks_run_once_in_order_whenever_they_were_added) {
    enum { RUN, CANCELLED, RELEASED, ENDINGS };

    for (int ending = 0; ending < ENDINGS; ending++) {
        probe_t probe = {0};
        heard.calls = 0;
        heard.drops = 0;
        future_t *future = free_standing(&probe);
        for (int i = 0; i < 4; i++) OK(future_on_done(future, hear, NUMBER(i), drop_hearer));
        EQUAL(heard.calls, 0);
        if (ending == RUN) OK(future_run(future));
        if (ending == CANCELLED) CHECK(future_cancel(future, true));
        if (ending != RELEASED) OK(future_on_done(future, hear, NUMBER(4), drop_hearer));
        OK(future_release(future));
        EQUAL(heard.calls, ending == RELEASED ? 4 : 5);
        EQUAL(heard.drops, heard.calls);
        EQUAL(probe.drops, 1);
        EQUAL(heard.seen, ending == RUN ? POOL_OK : POOL_CANCELLED);
        for (int i = 0; i < heard.calls; i++) EQUAL(heard.order[i], i);
    }
}

static void complete_next(void *next, future_t *future) {
    (void)future;
    CHECK(future_complete(next, NULL));
    OK(future_release(next));
}

TEST(a_long_chain_of_callbacks_needs_no_deep_stack) {
    future_t *last = future_new_promise(NULL), *first = last;
    OK(future_retain(last));
    for (long i = scaled(300000); i--;) {
        future_t *earlier = future_new_promise(NULL);
        OK(future_on_done(earlier, complete_next, first, NULL));
        first = earlier;
    }
    complete_next(first, NULL);
    OK(future_get_timeout(last, 0, NULL));
    OK(future_release(last));
}
