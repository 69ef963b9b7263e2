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
        CHECK(result == (way == VALUE ? &after : NULL) && future_error(next) == before.error);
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
