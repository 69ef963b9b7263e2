/* Races that other pools have been known to lose. */
#include "probe.h"

static struct {
    pool_t *pool;
    atomic_int attempts, refused, ran, dropped, succeeded, cancelled;
} race;

static int count_run(void *ctx, void **result) {
    race.ran++;
    return echo(ctx, result);
}

static void count_drop(void *ctx) {
    (void)ctx;
    race.dropped++;
}

static void count_end(void *ctx, future_t *future) {
    (void)ctx;
    if (future_is_cancelled(future)) race.cancelled++;
    else race.succeeded++;
}

static void cancel_job(void *ctx, pool_job_t *job) {
    CHECK(ctx == NULL);
    OK(pool_job_cancel(job));
}

static void *submit_until_shut_down(void *unused) {
    for (pool_status status = POOL_OK; status != POOL_SHUTDOWN;) {
        future_t *future;
        race.attempts++;
        status = pool_submit_full(race.pool, count_run, NULL, count_drop, NULL, &future);
        if (status == POOL_OK) {
            OK(future_on_done(future, count_end, NULL, NULL));
            OK(future_release(future));
        } else {
            race.refused++;
        }
        CHECK(status == POOL_OK || status == POOL_FULL || status == POOL_SHUTDOWN);
        if (race.attempts % 16 == 0) sched_yield();
    }
    return unused;
}

TEST(a_task_submitted_during_a_shutdown_is_run_refused_or_cancelled) {
    enum { SHUTDOWN, STOP, DRAIN, WAYS };

    size_t capacities[] = {0, 4, POOL_UNBOUNDED};
    for (long round = 45 * scaled(10); round--;) {
        memset(&race, 0, sizeof race);
        size_t core = round % 2;
        int32_t policy = round % (POOL_REJECT_BLOCK + 1);
        race.pool = build(configure(core, 3, capacities[round % 3], policy));
        pthread_t submitters[4];
        for (int i = 0; i < 4; i++) submitters[i] = start_thread(submit_until_shut_down, NULL);
        EVENTUALLY(race.attempts > round % 100);
        /* The way changes once every capacity has met every policy. */
        int way = round / 15 % WAYS;
        if (way == SHUTDOWN) OK(pool_shutdown(race.pool));
        if (way == STOP) OK(pool_shutdown_now(race.pool));
        if (way == DRAIN) OK(pool_shutdown_and_drain(race.pool, cancel_job, NULL));
        for (int i = 0; i < 4; i++) join_thread(submitters[i]);
        OK(pool_await_termination(race.pool, POOL_FOREVER));
        pool_stats_t figures = stats(race.pool);
        EQUAL(figures.submitted, figures.completed + figures.cancelled + figures.returned);
        OK(pool_free(race.pool));
        EQUAL(race.attempts, race.refused + race.succeeded + race.cancelled);
        EQUAL(race.ran, race.succeeded);
        EQUAL(race.dropped, race.attempts - race.refused);
    }
}

TEST(twenty_thousand_pools_are_made_used_and_freed) {
    uint64_t seed = 1;
    for (long round = scaled(20000); round--;) {
        /* Mostly small, since starting threads is what takes the time. */
        int workers = 1 + next_random(&seed) % (round % 16 ? 4 : 64);
        atomic_int ran = 0;
        pool_t *pool = pool_new(workers);
        for (int i = 0; i < workers + 2; i++) OK(pool_execute(pool, increment, &ran));
        if (round % 4 == 1) OK(pool_wait_idle(pool, POOL_FOREVER));
        if (round % 4 == 2) OK(pool_shutdown(pool));
        OK(pool_free(pool));
        EQUAL(ran, workers + 2);
    }
}

static void meet(void *ctx) {
    atomic_int *missing = ctx;
    --*missing;
    EVENTUALLY(*missing == 0);
}

static pool_t *meeting_pool;

static void invite_and_meet(void *missing) {
    for (int i = *(atomic_int *)missing; --i;) OK(pool_execute(meeting_pool, meet, missing));
    meet(missing);
}

TEST(tasks_that_meet_all_start_whatever_the_workers_were_doing) {
    /* A flood of empty tasks leaves some workers searching, and a pause leaves them spinning or asleep. */
    enum { FLOOD, PAUSE, NO_PRELUDE, PRELUDES };

    for (int workers = 2; workers <= 16; workers *= 2) {
        meeting_pool = pool_new(workers);
        for (long round = scaled(300); round--;) {
            atomic_int missing = workers;
            if (round % PRELUDES == FLOOD) {
                for (int i = 0; i < 5000; i++) OK(pool_execute(meeting_pool, nothing, NULL));
            }
            if (round % PRELUDES == PAUSE) OK(pool_sleep(round % 100 * POOL_MICROSECOND));
            if (round % 2) {
                OK(pool_execute(meeting_pool, invite_and_meet, &missing));
            } else {
                for (int i = 0; i < workers; i++) OK(pool_execute(meeting_pool, meet, &missing));
            }
            OK(pool_wait_idle(meeting_pool, POOL_FOREVER));
            EQUAL(missing, 0);
        }
        OK(pool_free(meeting_pool));
    }
}

TEST(sweeping_cancelled_entries_keeps_the_rest_in_order) {
    enum { TASKS = 6000 };

    static probe_t probes[TASKS];
    static future_t *futures[TASKS];
    pool_t *pool = pool_new(1);
    plug_t plug = {0};
    plug_workers(pool, &plug, 1);
    for (int i = 0; i < TASKS; i++) futures[i] = submit(pool, &probes[i]);
    for (int i = 0; i < TASKS; i++) {
        if (i % 10 != 0) CHECK(future_cancel(futures[i], false));
    }
    EQUAL(stats(pool).queued, TASKS / 10);
    open_gate(&plug.gate);
    for (int i = 0; i < TASKS; i++) EQUAL(finish(futures[i]), i % 10 ? POOL_CANCELLED : POOL_OK);
    for (int i = 10; i < TASKS; i += 10) EQUAL(probes[i].order, probes[i - 10].order + 1);
    OK(pool_free(pool));
}
