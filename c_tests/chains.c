/* Continuations, all-of and any-of. */
#include "probe.h"

static int add_one(void *ctx, void *input, void **result) {
    (void)ctx;
    return echo(NUMBER((intptr_t)input + 1), result);
}

static int borrow(void *probe, void *input, void **result) {
    EQUAL(((probe_t *)input)->result_drops, 0);
    return probe_call(probe, result);
}

static probe_t *lender;

static void drop_borrower(void *probe) {
    if (((probe_t *)probe)->runs) EQUAL(lender->result_drops, 0);
    probe_drop(probe);
}

TEST(a_continuation_borrows_a_value_and_passes_on_everything_else) {
    enum { VALUE, FAILURE, CANCEL, BROKEN, NEXT_CANCELLED, POOL_FREED, WAYS };

    for (int way = 0; way < WAYS; way++) {
        pool_t *pool = build(configure(1, 1, 0, POOL_REJECT_ERROR));
        plug_t plug = {0};
        probe_t before = {.error = way == FAILURE ? 8 : 0}, after = {0};
        future_t *first = free_standing(&before), *next;
        lender = &before;
        OK(future_then(first, pool, borrow, &after, drop_borrower, probe_drop_result, &next));
        if (way == POOL_FREED) OK(pool_free(pool));
        else plug_workers(pool, &plug, 1);
        if (way == NEXT_CANCELLED) {
            CHECK(future_cancel(next, false));
            EQUAL(after.drops, 1);
        }
        if (way == CANCEL) CHECK(future_cancel(first, false));
        if (way != BROKEN) OK(future_run(first));
        OK(future_release(first));
        open_gate(&plug.gate);
        void *result;
        pool_status status = future_get(next, &result);
        if (way == VALUE) {
            EQUAL(status, POOL_OK);
            CHECK(result == &after);
        } else if (way == FAILURE) {
            EQUAL(status, POOL_FAILED);
            CHECK(result == &before);
        } else {
            EQUAL(status, POOL_CANCELLED);
            CHECK(result == NULL);
        }
        EQUAL(future_error(next), before.error);
        finish(next);
        if (way != POOL_FREED) OK(pool_free(pool));
        EQUAL(after.runs, way == VALUE);
        EQUAL(after.drops, 1);
        EQUAL(after.result_drops, after.runs);
        EQUAL(before.result_drops, before.runs);
    }
}

TEST(a_chain_of_a_million_links_runs_or_is_cancelled) {
    pool_t *pool = pool_new(1);
    long links = scaled(1000000);
    for (int cancel = 0; cancel < 2; cancel++) {
        future_t *first = future_new_promise(NULL), *last = first;
        OK(future_retain(first));
        for (long i = 0; i < links; i++) {
            future_t *next;
            OK(future_then(last, pool, add_one, NULL, NULL, NULL, &next));
            OK(future_release(last));
            last = next;
        }
        if (cancel) CHECK(future_cancel(first, false));
        else CHECK(future_complete(first, NULL));
        void *result;
        EQUAL(future_get(last, &result), cancel ? POOL_CANCELLED : POOL_OK);
        EQUAL((intptr_t)result, cancel ? 0 : links);
        OK(future_release(first));
        OK(future_release(last));
    }
    OK(pool_free(pool));
}

TEST(all_of_and_any_of_end_as_their_inputs_do) {
    enum { VALUE, FAILURE, CANCEL, ENDINGS };

    const pool_status statuses[] = {[VALUE] = POOL_OK, [FAILURE] = POOL_FAILED, [CANCEL] = POOL_CANCELLED};
    for (int ending = 0; ending < ENDINGS; ending++) {
        future_t *inputs[3], *all, *any;
        void *index;
        for (int i = 0; i < 3; i++) inputs[i] = future_new_promise(NULL);
        OK(future_all_of(inputs, 3, &all));
        OK(future_any_of(inputs, 3, &any));
        CHECK(!future_is_done(any));
        if (ending == VALUE) CHECK(future_complete(inputs[2], NULL));
        if (ending == FAILURE) CHECK(future_fail(inputs[2], 5, NULL));
        if (ending == CANCEL) CHECK(future_cancel(inputs[2], false));
        EQUAL(future_get_timeout(any, 0, &index), statuses[ending]);
        CHECK(index == NUMBER(ending == CANCEL ? 0 : 2));
        CHECK(future_complete(inputs[0], NULL));
        EQUAL(future_is_done(all), ending != VALUE);
        CHECK(future_complete(inputs[1], NULL));
        EQUAL(future_get_timeout(all, 0, &index), statuses[ending]);
        CHECK(index == NUMBER(ending == FAILURE ? 2 : 0));
        EQUAL(future_error(all), ending == FAILURE ? 5 : 0);
        for (int i = 0; i < 3; i++) OK(future_release(inputs[i]));
        OK(future_release(all));
        OK(future_release(any));
        EQUAL(future_all_of(inputs, 3, &all), POOL_INVALID);
    }
}

TEST(all_of_nothing_succeeds_and_any_of_nothing_is_refused) {
    future_t *none;
    OK(future_all_of(NULL, 0, &none));
    OK(finish(none));
    EQUAL(future_any_of(NULL, 0, &none), POOL_INVALID);
}

static future_t *then(future_t *first, pool_t *pool, future_continuation function, void *ctx) {
    future_t *next;
    OK(future_then(first, pool, function, ctx, NULL, NULL, &next));
    OK(future_release(first));
    return next;
}

static future_t *retained(future_t *future) {
    OK(future_retain(future));
    return future;
}

static intptr_t value_of(future_t *future) {
    void *value;
    OK(future_get(future, &value));
    OK(future_release(future));
    return (intptr_t)value;
}

static int continue_probe(void *probe, void *input, void **result) {
    (void)input;
    return probe_call(probe, result);
}

TEST(a_failures_detail_is_lent_all_along_a_chain_and_dropped_once) {
    pool_t *pool = pool_new(1);
    probe_t failing = {.error = 3};
    future_t *middle = then(submit(pool, &failing), pool, add_one, NULL);
    future_t *last = then(retained(middle), pool, add_one, NULL);
    void *detail;
    EQUAL(future_take(last, &detail), POOL_FAILED);
    CHECK(detail == NULL);
    OK(pool_free(pool));
    OK(future_release(middle));
    EQUAL(future_get(last, &detail), POOL_FAILED);
    CHECK(detail == &failing);
    EQUAL(failing.result_drops, 0);
    OK(future_release(last));
    EQUAL(failing.result_drops, 1);
}

TEST(a_continuation_cannot_be_started_before_it_has_its_input) {
    pool_t *pool = pool_new(1);
    future_t *first = future_new_promise(NULL), *next = then(retained(first), pool, add_one, NULL);
    EQUAL(future_run(next), POOL_INVALID);
    CHECK(strstr(pool_last_message(), "no input yet"));
    EQUAL(pool_execute_future(pool, next), POOL_INVALID);
    EQUAL(future_state(next), FUTURE_NEW);
    CHECK(future_complete(first, NUMBER(4)));
    EQUAL(value_of(next), 5);
    OK(future_release(first));
    OK(pool_free(pool));
}

static void await_probe(void *probe, future_t *future) {
    (void)future;
    EVENTUALLY(((probe_t *)probe)->runs);
}

TEST(a_continuation_takes_its_turn_like_any_other_task) {
    enum { ALONE, BEHIND_ANOTHER, PAUSED, SHUT_DOWN, BESIDE_A_CALLBACK, ON_ANOTHER_POOL, WAYS };

    for (int way = 0; way < WAYS; way++) {
        pool_t *pool = pool_new(way == BESIDE_A_CALLBACK ? 2 : 1), *other = pool_new(1);
        gate_t gate = 0;
        probe_t first = {.gate = &gate}, next = {0}, queued = {0};
        future_t *head = submit_and_start(pool, &first);
        future_t *tail = then(retained(head), way == ON_ANOTHER_POOL ? other : pool, continue_probe, &next);
        if (way == BEHIND_ANOTHER) OK(try_submit(pool, &queued, NULL));
        if (way == PAUSED) OK(pool_pause(pool));
        if (way == SHUT_DOWN) OK(pool_shutdown(pool));
        if (way == BESIDE_A_CALLBACK) OK(future_on_done(head, await_probe, &next, NULL));
        open_gate(&gate);
        if (way == PAUSED) {
            EVENTUALLY(future_state(tail) != FUTURE_NEW);
            EQUAL(stats(pool).queued, 1);
            EQUAL(next.runs, 0);
            OK(pool_resume(pool));
        }
        EQUAL(finish(tail), way == SHUT_DOWN ? POOL_CANCELLED : POOL_OK);
        if (way == BEHIND_ANOTHER) {
            CHECK(queued.runs);
            CHECK(queued.order < next.order);
        }
        if (way == ON_ANOTHER_POOL) CHECK(!pthread_equal(first.thread, next.thread));
        OK(pool_wait_idle(pool, POOL_FOREVER));
        uint64_t expected = 2 + (way == BEHIND_ANOTHER) - (way == SHUT_DOWN || way == ON_ANOTHER_POOL);
        EQUAL(stats(pool).submitted, expected);
        EQUAL(stats(pool).completed, expected);
        OK(future_release(head));
        OK(pool_free(pool));
        OK(pool_free(other));
    }
}

static pool_t *lone, *elsewhere;

/* `both` and `either` release their inputs. */
static future_t *both(future_t *one, future_t *other) {
    future_t *pair[] = {one, other}, *combined;
    OK(future_all_of(pair, 2, &combined));
    OK(future_release(one));
    OK(future_release(other));
    return combined;
}

static future_t *either(future_t *one, future_t *other) {
    future_t *pair[] = {one, other}, *combined;
    OK(future_any_of(pair, 2, &combined));
    OK(future_release(one));
    OK(future_release(other));
    return combined;
}

static future_t *later(pool_t *pool, intptr_t value) {
    future_t *future;
    OK(pool_schedule(pool, &(pool_task_t){echo, NUMBER(value), NULL, NULL}, 2 * POOL_MILLISECOND, &future));
    return future;
}

static int complete_with_seven(void *future, void **result) {
    CHECK(future_complete(future, NUMBER(7)));
    return echo(NULL, result);
}

static int hand_over(void *future, void **result) {
    OK(pool_execute_future(lone, future));
    return echo(NULL, result);
}

static void do_later(pool_callable action, future_t *future) {
    OK(pool_schedule(elsewhere, &(pool_task_t){action, future, NULL, NULL}, 2 * POOL_MILLISECOND, NULL));
}

static int fail_third_time(void *runs, void **result) {
    if (++*(atomic_int *)runs == 3) return 1;
    return echo(NULL, result);
}

static void wait_for_a_long_chain_over_two_pools(void) {
    long links = scaled(200000), hops = scaled(2000);
    future_t *future = pool_submit(lone, echo, NULL);
    for (long i = 0; i < links; i++) future = then(future, lone, add_one, NULL);
    for (long i = 0; i < hops; i++) future = then(future, i % 2 ? lone : elsewhere, add_one, NULL);
    EQUAL(value_of(future), links + hops);
}

static void wait_for_a_wide_all_of(void) {
    static future_t *wide[3000];
    for (size_t i = 0; i < COUNT(wide); i++) wide[i] = then(pool_submit(lone, echo, NULL), lone, add_one, NULL);
    future_t *all;
    OK(future_all_of(wide, COUNT(wide), &all));
    EQUAL(value_of(all), 0);
    OK(future_release_batch(wide, COUNT(wide)));
}

/* There are 2^60 paths through these diamonds. */
static void wait_for_a_row_of_diamonds(void) {
    future_t *future = pool_submit(lone, echo, NULL);
    for (int i = 0; i < 60; i++) {
        future_t *left = then(retained(future), lone, add_one, NULL);
        future = both(left, then(future, lone, add_one, NULL));
    }
    EQUAL(value_of(future), 0);
}

static void wait_for_delayed_tasks(future_t *never) {
    EQUAL(value_of(then(later(lone, 1), lone, add_one, NULL)), 2);
    future_t *loser = then(retained(never), lone, add_one, NULL);
    future_t *winner = then(later(elsewhere, 0), lone, add_one, NULL);
    EQUAL(value_of(then(either(loser, winner), lone, add_one, NULL)), 2);
}

static void wait_for_a_link_completed_from_outside(future_t *middle) {
    do_later(complete_with_seven, middle);
    EQUAL(value_of(then(then(retained(middle), lone, add_one, NULL), lone, add_one, NULL)), 9);
}

static void wait_for_a_periodic_task(void) {
    for (int is_direct = 0; is_direct < 2; is_direct++) {
        atomic_int runs = 0;
        future_t *future;
        OK(pool_schedule_at_fixed_rate(lone, &(pool_task_t){fail_third_time, &runs, NULL, NULL}, 0, 1000, &future));
        EQUAL(finish(is_direct ? future : then(future, lone, add_one, NULL)), POOL_FAILED);
        EQUAL(runs, 3);
    }
}

static void wait_on_a_completion_queue(pool_completions_t *completions, future_t *loose) {
    future_t *next = then(later(lone, 10), lone, add_one, NULL);
    OK(pool_completions_add(completions, loose, NULL));
    OK(pool_completions_add(completions, next, NULL));
    OK(future_release(next));
    do_later(hand_over, loose);
    future_t *first, *second;
    OK(pool_completions_take(completions, POOL_FOREVER, &first, NULL));
    OK(pool_completions_take(completions, POOL_FOREVER, &second, NULL));
    EQUAL(value_of(first) + value_of(second), 31);
}

static int wait_through_every_shape(void *stranger, void **result) {
    OK(try_submit(lone, stranger, NULL));
    wait_for_a_long_chain_over_two_pools();
    wait_for_a_wide_all_of();
    wait_for_a_row_of_diamonds();
    future_t *never = future_new_promise(NULL);
    wait_for_delayed_tasks(never);
    future_t *middle = then(retained(never), lone, add_one, NULL);
    wait_for_a_link_completed_from_outside(middle);
    wait_for_a_periodic_task();
    pool_completions_t *completions = pool_completions_new();
    future_t *loose = future_new(&(pool_task_t){echo, NUMBER(20), NULL, NULL});
    wait_on_a_completion_queue(completions, loose);

    EQUAL(((probe_t *)stranger)->runs, 0);
    OK(pool_wait_idle(elsewhere, POOL_FOREVER));
    OK(pool_completions_free(completions));
    OK(future_release(never));
    OK(future_release(middle));
    OK(future_release(loose));
    return echo(NULL, result);
}

TEST(a_lone_worker_runs_all_that_its_wait_depends_on_and_nothing_else) {
    probe_t stranger = {0};
    lone = pool_new(1);
    elsewhere = pool_new(1);
    OK(run_on(lone, wait_through_every_shape, &stranger));
    OK(pool_free(lone));
    OK(pool_free(elsewhere));
    EQUAL(stranger.runs, 1);
}

static int outrun_a_loser(void *loser, void **result) {
    future_t *winner = pool_submit(lone, echo, NULL), *sleeper = submit(lone, loser);
    future_t *race = either(winner, then(then(retained(sleeper), lone, add_one, NULL), lone, add_one, NULL));
    EQUAL(value_of(then(both(race, later(elsewhere, 0)), lone, add_one, NULL)), 1);
    CHECK(future_cancel(sleeper, true));
    OK(future_release(sleeper));
    return echo(NULL, result);
}

static int hedge(void *slow, void **result) {
    future_t *sleeper = submit(lone, slow);
    EQUAL(value_of(either(retained(sleeper), later(elsewhere, 0))), 1);
    CHECK(future_cancel(sleeper, true));
    EQUAL(finish(sleeper), POOL_CANCELLED);
    return echo(NULL, result);
}

TEST(a_waiting_worker_leaves_alone_what_has_lost_a_race_or_has_a_free_worker) {
    probe_t loser = {.sleeps = true};
    lone = pool_new(1);
    elsewhere = pool_new(1);
    OK(run_on(lone, outrun_a_loser, &loser));
    OK(pool_set_threads(lone, 2, 2));
    OK(pool_prestart(lone, 1, NULL));
    EQUAL(loser.runs, 0);
    for (int round = 0; round < 20; round++) {
        OK(pool_wait_idle(lone, POOL_FOREVER));
        OK(run_on(lone, hedge, &(probe_t){.sleeps = true}));
    }
    OK(pool_free(lone));
    OK(pool_free(elsewhere));
}

static int expect_to_give_up(void *future, void **result) {
    pool_status status = future_get(future, NULL);
    *result = NUMBER(status);
    return 0;
}

TEST(a_worker_that_waits_on_a_chain_learns_of_a_broken_promise_a_cancel_and_a_stop) {
    enum { BROKEN_PROMISE, CANCEL, STOP, WAYS };

    for (int way = 0; way < WAYS; way++) {
        pool_t *pool = pool_new(1);
        future_t *first = future_new_promise(NULL);
        future_t *last = then(then(retained(first), pool, add_one, NULL), pool, add_one, NULL);
        future_t *waiter = pool_submit(pool, expect_to_give_up, last);
        EVENTUALLY(future_state(waiter) == FUTURE_RUNNING);
        OK(pool_sleep(POOL_MILLISECOND));
        if (way == BROKEN_PROMISE) OK(future_release(first));
        if (way == CANCEL) CHECK(future_cancel(last, false));
        if (way == STOP) OK(pool_shutdown_now(pool));
        EQUAL(value_of(waiter), way == STOP ? POOL_INTERRUPTED : POOL_CANCELLED);
        if (way != BROKEN_PROMISE) OK(future_release(first));
        OK(future_release(last));
        OK(pool_free(pool));
    }
}

static int await_own_continuation(void *own, void **result) {
    future_t *next = then(then(retained(*(future_t **)own), lone, add_one, NULL), lone, add_one, NULL);
    EQUAL(future_get(next, NULL), POOL_DEADLOCK);
    OK(future_release(next));
    return echo(NULL, result);
}

static int interrupt_the_taker(void *taker, void **result) {
    CHECK(future_cancel(*(future_t **)taker, true));
    return echo(NULL, result);
}

static int take_until_interrupted(void *own, void **result) {
    future_t *never = future_new_promise(NULL);
    pool_completions_t *completions = pool_completions_new();
    future_t *first = pool_submit(lone, interrupt_the_taker, own);
    future_t *all = both(first, retained(never));
    OK(pool_completions_add(completions, all, NULL));
    OK(future_release(all));
    EQUAL(pool_completions_take(completions, POOL_FOREVER, NULL, NULL), POOL_INTERRUPTED);
    OK(pool_completions_free(completions));
    OK(future_release(never));
    return echo(NULL, result);
}

TEST(a_wait_through_other_futures_reports_a_deadlock_and_an_interrupt) {
    lone = pool_new(1);
    for (int interrupts = 0; interrupts < 2; interrupts++) {
        pool_callable body = interrupts ? take_until_interrupted : await_own_continuation;
        future_t *own = future_new(&(pool_task_t){body, &own, NULL, NULL});
        OK(pool_execute_future(lone, own));
        EQUAL(finish(own), interrupts ? POOL_CANCELLED : POOL_OK);
    }
    OK(pool_free(lone));
}

static void expect_cancel(void *other, future_t *future) {
    (void)future;
    EQUAL(future_get(other, NULL), POOL_CANCELLED);
}

static void expect_cancelled_group(void *group, future_t *future) {
    (void)future;
    EQUAL(pool_group_wait(group, POOL_FOREVER, NULL), POOL_CANCELLED);
}

static int stop_pool(void *pool, void **result) {
    OK(pool_shutdown_now(pool));
    return echo(NULL, result);
}

TEST(a_callback_can_wait_for_later_tasks_of_a_pool_that_another_pools_worker_is_stopping) {
    pool_t *stopped = pool_new(1), *other = pool_new(2);
    plug_t plug = {0};
    plug_workers(stopped, &plug, 1);
    future_t *first = pool_submit(stopped, echo, NULL), *second = pool_submit(stopped, echo, NULL);
    future_t *third = then(pool_submit(stopped, echo, NULL), other, add_one, NULL);
    pool_group_t *group = pool_group_new(stopped, false);
    for (int i = 0; i < 2; i++) OK(pool_group_submit(group, &(pool_task_t){echo, NULL, NULL, NULL}));
    OK(future_on_done(first, expect_cancel, second, NULL));
    OK(future_on_done(first, expect_cancel, third, NULL));
    OK(future_on_done(first, expect_cancelled_group, group, NULL));
    OK(run_on(other, stop_pool, stopped));
    open_gate(&plug.gate);
    OK(future_release(first));
    OK(future_release(second));
    OK(future_release(third));
    OK(pool_group_free(group));
    OK(pool_free(stopped));
    OK(pool_free(other));
}
