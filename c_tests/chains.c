/* Continuations, all-of and any-of. */
#include "probe.h"

static int add_one(void *ctx, void *input, void **result) { return (void)ctx, echo(NUMBER((intptr_t)input + 1), result); }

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
        if (way == NEXT_CANCELLED) CHECK(future_cancel(next, false) && after.drops == 1);
        if (way == CANCEL) CHECK(future_cancel(first, false));
        if (way != BROKEN) OK(future_run(first));
        OK(future_release(first));
        open_gate(&plug.gate);
        void *result;
        EQUAL(future_get(next, &result), way == VALUE ? POOL_OK : way == FAILURE ? POOL_FAILED : POOL_CANCELLED);
        CHECK(result == (way == VALUE ? &after : way == FAILURE ? &before : NULL) && future_error(next) == before.error);
        finish(next);
        if (way != POOL_FREED) OK(pool_free(pool));
        CHECK(after.runs == (way == VALUE) && after.drops == 1 && after.result_drops == after.runs && before.result_drops == before.runs);
    }
}

TEST(a_chain_of_a_million_links_runs_or_is_cancelled) {
    pool_t *pool = pool_new(1);
    long links = scaled(1000000);
    for (int cancel = 0; cancel < 2; cancel++) {
        future_t *first = future_new_promise(NULL), *last = first, *next;
        OK(future_retain(first));
        for (long i = 0; i < links; i++, last = next) OK(future_then(last, pool, add_one, NULL, NULL, NULL, &next) || future_release(last));
        CHECK(cancel ? future_cancel(first, false) : future_complete(first, NULL));
        void *result;
        EQUAL(future_get(last, &result), cancel ? POOL_CANCELLED : POOL_OK);
        EQUAL((intptr_t)result, cancel ? 0 : links);
        OK(future_release(first) || future_release(last));
    }
    OK(pool_free(pool));
}

TEST(all_of_and_any_of_end_as_their_inputs_do) {
    for (int ending = 0; ending < 3; ending++) {
        future_t *inputs[3], *all, *any;
        void *index;
        for (int i = 0; i < 3; i++) inputs[i] = future_new_promise(NULL);
        OK(future_all_of(inputs, 3, &all) || future_any_of(inputs, 3, &any));
        CHECK(!future_is_done(any));
        CHECK(ending == 0 ? future_complete(inputs[2], NULL) : ending == 1 ? future_fail(inputs[2], 5, NULL) : future_cancel(inputs[2], false));
        pool_status expected = ending == 0 ? POOL_OK : ending == 1 ? POOL_FAILED : POOL_CANCELLED;
        CHECK(future_get_timeout(any, 0, &index) == expected && index == NUMBER(ending < 2 ? 2 : 0));
        CHECK(future_complete(inputs[0], NULL) && future_is_done(all) == (ending > 0) && future_complete(inputs[1], NULL));
        CHECK(future_get_timeout(all, 0, &index) == expected && index == NUMBER(ending == 1 ? 2 : 0));
        EQUAL(future_error(all), ending == 1 ? 5 : 0);
        for (int i = 0; i < 3; i++) OK(future_release(inputs[i]));
        OK(future_release(all) || future_release(any));
        EQUAL(future_all_of(inputs, 3, &all), POOL_INVALID);
    }
    future_t *none;
    OK(future_all_of(NULL, 0, &none) || finish(none));
    EQUAL(future_any_of(NULL, 0, &none), POOL_INVALID);
}

static future_t *then(future_t *first, pool_t *pool, future_continuation function, void *ctx) {
    future_t *next;
    OK(future_then(first, pool, function, ctx, NULL, NULL, &next) || future_release(first));
    return next;
}

static future_t *retained(future_t *future) {
    OK(future_retain(future));
    return future;
}

static intptr_t value_of(future_t *future) {
    void *value;
    OK(future_get(future, &value) || future_release(future));
    return (intptr_t)value;
}

static int continue_probe(void *probe, void *input, void **result) { return (void)input, probe_call(probe, result); }

TEST(a_failures_detail_is_lent_all_along_a_chain_and_dropped_once) {
    pool_t *pool = pool_new(1);
    probe_t failing = {.error = 3};
    future_t *middle = then(submit(pool, &failing), pool, add_one, NULL), *last = then(retained(middle), pool, add_one, NULL);
    void *detail;
    CHECK(future_take(last, &detail) == POOL_FAILED && detail == NULL);
    OK(pool_free(pool) || future_release(middle));
    CHECK(future_get(last, &detail) == POOL_FAILED && detail == &failing && failing.result_drops == 0);
    CHECK(future_release(last) == POOL_OK && failing.result_drops == 1);
}

TEST(a_continuation_cannot_be_started_before_it_has_its_input) {
    pool_t *pool = pool_new(1);
    future_t *first = future_new_promise(NULL), *next = then(retained(first), pool, add_one, NULL);
    CHECK(future_run(next) == POOL_INVALID && strstr(pool_last_message(), "no input yet"));
    CHECK(pool_execute_future(pool, next) == POOL_INVALID && future_state(next) == FUTURE_NEW);
    CHECK(future_complete(first, NUMBER(4)) && value_of(next) == 5);
    OK(future_release(first) || pool_free(pool));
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
            CHECK(stats(pool).queued == 1 && next.runs == 0 && pool_resume(pool) == POOL_OK);
        }
        EQUAL(finish(tail), way == SHUT_DOWN ? POOL_CANCELLED : POOL_OK);
        if (way == BEHIND_ANOTHER) CHECK(queued.runs && queued.order < next.order);
        if (way == ON_ANOTHER_POOL) CHECK(!pthread_equal(first.thread, next.thread));
        OK(pool_wait_idle(pool, POOL_FOREVER));
        uint64_t expected = 2 + (way == BEHIND_ANOTHER) - (way == SHUT_DOWN || way == ON_ANOTHER_POOL);
        CHECK(stats(pool).submitted == expected && stats(pool).completed == expected);
        OK(future_release(head) || pool_free(pool) || pool_free(other));
    }
}

static pool_t *lone, *elsewhere;

static future_t *both(future_t *one, future_t *other, bool either) {
    future_t *pair[] = {one, other}, *combined;
    OK((either ? future_any_of : future_all_of)(pair, 2, &combined) || future_release(one) || future_release(other));
    return combined;
}

static future_t *later(pool_t *pool, intptr_t value) {
    future_t *future;
    OK(pool_schedule(pool, &(pool_task_t){echo, NUMBER(value), NULL, NULL}, 2 * POOL_MILLISECOND, &future));
    return future;
}

static int complete_with_seven(void *future, void **result) { return !future_complete(future, NUMBER(7)) || echo(NULL, result); }
static int hand_over(void *future, void **result) { return pool_execute_future(lone, future) || echo(NULL, result); }

static void do_later(pool_callable action, future_t *future) {
    OK(pool_schedule(elsewhere, &(pool_task_t){action, future, NULL, NULL}, 2 * POOL_MILLISECOND, NULL));
}

static int fail_third_time(void *runs, void **result) { return ++*(atomic_int *)runs == 3 || echo(NULL, result); }

static int wait_through_every_shape(void *stranger, void **result) {
    OK(try_submit(lone, stranger, NULL));
    long links = scaled(200000), hops = scaled(2000);
    future_t *future = pool_submit(lone, echo, NULL), *never = future_new_promise(NULL);
    for (long i = 0; i < links; i++) future = then(future, lone, add_one, NULL);
    for (long i = 0; i < hops; i++) future = then(future, i % 2 ? lone : elsewhere, add_one, NULL);
    EQUAL(value_of(future), links + hops);

    static future_t *wide[3000];
    for (size_t i = 0; i < COUNT(wide); i++) wide[i] = then(pool_submit(lone, echo, NULL), lone, add_one, NULL);
    OK(future_all_of(wide, COUNT(wide), &future) || value_of(future) || future_release_batch(wide, COUNT(wide)));

    /* There are 2^60 paths through this. */
    future = pool_submit(lone, echo, NULL);
    for (int i = 0; i < 60; i++) {
        future_t *left = then(retained(future), lone, add_one, NULL);
        future = both(left, then(future, lone, add_one, NULL), false);
    }
    EQUAL(value_of(future), 0);

    EQUAL(value_of(then(later(lone, 1), lone, add_one, NULL)), 2);
    future = both(then(retained(never), lone, add_one, NULL), then(later(elsewhere, 0), lone, add_one, NULL), true);
    EQUAL(value_of(then(future, lone, add_one, NULL)), 2);

    future_t *middle = then(retained(never), lone, add_one, NULL);
    do_later(complete_with_seven, middle);
    EQUAL(value_of(then(then(retained(middle), lone, add_one, NULL), lone, add_one, NULL)), 9);

    for (int is_direct = 0; is_direct < 2; is_direct++) {
        atomic_int runs = 0;
        OK(pool_schedule_at_fixed_rate(lone, &(pool_task_t){fail_third_time, &runs, NULL, NULL}, 0, 1000, &future));
        CHECK(finish(is_direct ? future : then(future, lone, add_one, NULL)) == POOL_FAILED && runs == 3);
    }

    pool_completions_t *completions = pool_completions_new();
    future_t *loose = future_new(&(pool_task_t){echo, NUMBER(20), NULL, NULL}), *next = then(later(lone, 10), lone, add_one, NULL);
    OK(pool_completions_add(completions, loose, NULL) || pool_completions_add(completions, next, NULL) || future_release(next));
    do_later(hand_over, loose);
    OK(pool_completions_take(completions, POOL_FOREVER, &future, NULL) || pool_completions_take(completions, POOL_FOREVER, &next, NULL));
    EQUAL(value_of(future) + value_of(next), 31);

    EQUAL(((probe_t *)stranger)->runs, 0);
    OK(pool_wait_idle(elsewhere, POOL_FOREVER) || pool_completions_free(completions));
    OK(future_release(never) || future_release(middle) || future_release(loose));
    return echo(NULL, result);
}

TEST(a_lone_worker_runs_all_that_its_wait_depends_on_and_nothing_else) {
    probe_t stranger = {0};
    lone = pool_new(1), elsewhere = pool_new(1);
    OK(run_on(lone, wait_through_every_shape, &stranger) || pool_free(lone) || pool_free(elsewhere));
    EQUAL(stranger.runs, 1);
}

static int outrun_a_loser(void *loser, void **result) {
    future_t *winner = pool_submit(lone, echo, NULL), *sleeper = submit(lone, loser);
    future_t *race = both(winner, then(then(retained(sleeper), lone, add_one, NULL), lone, add_one, NULL), true);
    EQUAL(value_of(then(both(race, later(elsewhere, 0), false), lone, add_one, NULL)), 1);
    CHECK(future_cancel(sleeper, true) && future_release(sleeper) == POOL_OK);
    return echo(NULL, result);
}

static int hedge(void *slow, void **result) {
    future_t *sleeper = submit(lone, slow);
    EQUAL(value_of(both(retained(sleeper), later(elsewhere, 0), true)), 1);
    CHECK(future_cancel(sleeper, true) && finish(sleeper) == POOL_CANCELLED);
    return echo(NULL, result);
}

TEST(a_waiting_worker_leaves_alone_what_has_lost_a_race_or_has_a_free_worker) {
    probe_t loser = {.sleeps = true};
    lone = pool_new(1), elsewhere = pool_new(1);
    OK(run_on(lone, outrun_a_loser, &loser) || pool_set_threads(lone, 2, 2) || pool_prestart(lone, 1, NULL));
    EQUAL(loser.runs, 0);
    for (int round = 0; round < 20; round++) OK(pool_wait_idle(lone, POOL_FOREVER) || run_on(lone, hedge, &(probe_t){.sleeps = true}));
    OK(pool_free(lone) || pool_free(elsewhere));
}

static int expect_to_give_up(void *future, void **result) {
    pool_status status = future_get(future, NULL);
    *result = NUMBER(status);
    return 0;
}

TEST(a_worker_that_waits_on_a_chain_learns_of_a_broken_promise_a_cancel_and_a_stop) {
    for (int way = 0; way < 3; way++) {
        pool_t *pool = pool_new(1);
        future_t *first = future_new_promise(NULL), *last = then(then(retained(first), pool, add_one, NULL), pool, add_one, NULL);
        future_t *waiter = pool_submit(pool, expect_to_give_up, last);
        EVENTUALLY(future_state(waiter) == FUTURE_RUNNING);
        OK(pool_sleep(POOL_MILLISECOND));
        OK(way == 0 ? future_release(first) : way == 1 ? !future_cancel(last, false) : pool_shutdown_now(pool));
        EQUAL(value_of(waiter), way == 2 ? POOL_INTERRUPTED : POOL_CANCELLED);
        OK((way > 0 && future_release(first)) || future_release(last) || pool_free(pool));
    }
}

static int await_own_continuation(void *own, void **result) {
    future_t *next = then(then(retained(*(future_t **)own), lone, add_one, NULL), lone, add_one, NULL);
    return future_get(next, NULL) != POOL_DEADLOCK || future_release(next) || echo(NULL, result);
}

static int interrupt_the_taker(void *taker, void **result) { return !future_cancel(*(future_t **)taker, true) || echo(NULL, result); }

static int take_until_interrupted(void *own, void **result) {
    static probe_t after;
    pool_completions_t *completions = pool_completions_new();
    future_t *first = pool_submit(lone, interrupt_the_taker, own), *all = both(first, submit(lone, &after), false);
    OK(pool_completions_add(completions, all, NULL) || future_release(all));
    CHECK(pool_completions_take(completions, POOL_FOREVER, NULL, NULL) == POOL_INTERRUPTED && after.runs == 0);
    return pool_completions_free(completions) || echo(NULL, result);
}

TEST(a_wait_through_other_futures_reports_a_deadlock_and_an_interrupt) {
    lone = pool_new(1);
    for (int interrupts = 0; interrupts < 2; interrupts++) {
        future_t *own = future_new(&(pool_task_t){interrupts ? take_until_interrupted : await_own_continuation, &own, NULL, NULL});
        OK(pool_execute_future(lone, own));
        EQUAL(finish(own), interrupts ? POOL_CANCELLED : POOL_OK);
    }
    OK(pool_free(lone));
}

static void expect_cancel(void *other, future_t *future) { (void)future; EQUAL(future_get(other, NULL), POOL_CANCELLED); }
static void expect_cancelled_group(void *group, future_t *future) { (void)future; EQUAL(pool_group_wait(group, POOL_FOREVER, NULL), POOL_CANCELLED); }
static int stop_pool(void *pool, void **result) { return pool_shutdown_now(pool) || echo(NULL, result); }

TEST(a_callback_can_wait_for_later_tasks_of_a_pool_that_another_pools_worker_is_stopping) {
    pool_t *stopped = pool_new(1), *other = pool_new(2);
    plug_t plug = {0};
    plug_workers(stopped, &plug, 1);
    future_t *first = pool_submit(stopped, echo, NULL), *second = pool_submit(stopped, echo, NULL);
    future_t *third = then(pool_submit(stopped, echo, NULL), other, add_one, NULL);
    pool_group_t *group = pool_group_new(stopped, false);
    for (int i = 0; i < 2; i++) OK(pool_group_submit(group, &(pool_task_t){echo, NULL, NULL, NULL}));
    OK(future_on_done(first, expect_cancel, second, NULL) || future_on_done(first, expect_cancel, third, NULL));
    OK(future_on_done(first, expect_cancelled_group, group, NULL) || run_on(other, stop_pool, stopped));
    open_gate(&plug.gate);
    OK(future_release(first) || future_release(second) || future_release(third) || pool_group_free(group));
    OK(pool_free(stopped) || pool_free(other));
}
