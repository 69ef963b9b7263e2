/* A forked child can use the pools that it inherits. */
#include "crowd.h"
#include <sys/wait.h>

static void await_success(pid_t child) {
    int status;
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(status, 0);
}

#define IN_CHILD(code)                                                                                                 \
    do {                                                                                                               \
        pid_t child = fork();                                                                                          \
        if (child == 0) {                                                                                              \
            alarm(60);                                                                                                 \
            code;                                                                                                      \
            _exit(0);                                                                                                  \
        }                                                                                                              \
        await_success(child);                                                                                          \
    } while (0)

static void check_left_behind(future_t *future) {
    CHECK(future_is_done(future));
    CHECK(!future_cancel(future, true));
    CHECK(!future_is_cancelled(future));
    EQUAL(future_state(future), FUTURE_FORKED);
    CHECK(!future_complete(future, NULL));
    EQUAL(future_get(future, NULL), POOL_FORKED);
    EQUAL(future_join(future, POOL_FOREVER), POOL_FORKED);
    EQUAL(future_run(future), POOL_FORKED);
    OK(future_release(future));
}

static void check_as_new(pool_t *pool) {
    pool_stats_t figures = stats(pool);
    EQUAL(figures.threads, 0);
    EQUAL(figures.queued, 0);
    EQUAL(figures.max_threads, 1);
    EQUAL(figures.queue_capacity, 7);
    OK(run_on(pool, echo, NULL));
}

TEST(unfinished_futures_stay_behind_and_finished_ones_come_along) {
    pool_t *pool = pool_new(1), *closed = pool_new(1);
    pool_completions_t *completions = pool_completions_new();
    gate_t gate = 0;
    probe_t done = {0}, running = {.gate = &gate}, queued = {0}, loose = {0};
    future_t *finished = submit(pool, &done);
    future_t *unfinished[] = {submit_and_start(pool, &running), submit(pool, &queued), free_standing(&loose)};
    OK(pool_set_queue_capacity(pool, 7));
    OK(pool_shutdown(closed));
    IN_CHILD({
        EQUAL(pool_execute_future(pool, unfinished[2]), POOL_FORKED);
        EQUAL(pool_completions_take(completions, POOL_FOREVER, NULL, NULL), POOL_FORKED);
        for (int i = 0; i < 3; i++) check_left_behind(unfinished[i]);
        OK(finish(finished));
        check_as_new(pool);
        IN_CHILD({
            check_as_new(pool);
            OK(pool_free(pool));
        });
        EQUAL(pool_execute(closed, nothing, NULL), POOL_SHUTDOWN);
        OK(pool_free(pool));
        OK(pool_free(closed));
        OK(pool_completions_free(completions));
        EQUAL(done.result_drops, 1);
        EQUAL(running.drops, 0);
        EQUAL(queued.runs, 0);
        EQUAL(queued.drops, 0);
        EQUAL(loose.drops, 0);
    });
    open_gate(&gate);
    OK(future_run(unfinished[2]));
    OK(finish(finished));
    for (int i = 0; i < 3; i++) OK(finish(unfinished[i]));
    OK(pool_free(pool));
    OK(pool_free(closed));
    OK(pool_completions_free(completions));
}

static int fork_in_task(void *pool, void **result) {
    IN_CHILD({
        EQUAL(pool_worker_index(), -1);
        OK(run_on(pool, echo, NULL));
        OK(pool_wait_idle(pool, POOL_FOREVER));
        OK(pool_free(pool));
    });
    return echo(NULL, result);
}

TEST(a_child_forked_inside_a_task_is_no_worker) {
    pool_t *pool = pool_new(1);
    OK(run_on(pool, fork_in_task, pool));
    OK(pool_free(pool));
}

static pool_t *hosts_pool;

static void renew_hosts_pool(void) {
    if (!hosts_pool) return;
    OK(run_on(hosts_pool, echo, NULL));
    OK(pool_free(hosts_pool));
    hosts_pool = pool_new(1);
    CHECK(hosts_pool);
}

__attribute__((constructor)) static void register_hosts_handlers(void) {
    pthread_atfork(renew_hosts_pool, NULL, renew_hosts_pool);
}

TEST(the_hosts_own_fork_handlers_can_use_the_library) {
    hosts_pool = pool_new(1);
    IN_CHILD(OK(run_on(hosts_pool, echo, NULL)));
    OK(pool_free(hosts_pool));
    hosts_pool = NULL;
}

TEST(timers_and_groups_stay_behind_and_new_ones_work) {
    pool_t *pool = pool_new(2);
    pool_group_t *group = pool_group_new(pool, false);
    probe_t timed = {0}, member = {.sleeps = true};
    pool_task_t tasks[] = {probe_task(&timed), probe_task(&member), {echo, NULL, NULL, NULL}};
    future_t *timer, *all;
    OK(pool_schedule(pool, &tasks[0], POOL_FOREVER, &timer));
    OK(pool_group_submit(group, &tasks[1]));
    IN_CHILD({
        atomic_int count = 0;
        EQUAL(pool_group_wait(group, POOL_FOREVER, NULL), POOL_FORKED);
        EQUAL(future_all_of(&timer, 1, &all), POOL_FORKED);
        check_left_behind(timer);
        OK(pool_group_free(group));
        OK(pool_schedule(pool, &tasks[2], POOL_MILLISECOND, &timer));
        OK(finish(timer));
        OK(pool_parallel_for(pool, 0, 1000, 1, count_indices, &count, NULL));
        OK(pool_free(pool));
        EQUAL(count, 1000);
        EQUAL(timed.drops, 0);
        EQUAL(member.drops, 0);
    });
    OK(pool_group_cancel(group));
    OK(pool_group_free(group));
    OK(future_release(timer));
    OK(pool_free(pool));
    EQUAL(timed.drops, 1);
    EQUAL(member.drops, 1);
}

static gate_t enough;
static pool_config_t *shared_config;

static void *contend(void *pool) {
    for (int round = 0; !enough; round++) {
        future_t *futures[300];
        for (int i = 0; i < 300; i++) futures[i] = pool_submit(pool, echo, NULL);
        for (int i = 0; i < 300; i++) {
            future_cancel(futures[i], i % 2);
            finish(futures[i]);
        }
        pool_t *brief;
        OK(pool_set_threads(pool, 2, 2 + round % 2));
        OK(pool_new_with(shared_config, &brief));
        OK(run_on(brief, echo, NULL));
        OK(pool_free(brief));
    }
    return NULL;
}

static void use_both_pools(pool_t *inherited) {
    pool_t *pools[2] = {inherited};
    OK(pool_new_with(shared_config, &pools[1]));
    for (int i = 0; i < 2; i++) {
        atomic_int ran = 0;
        for (int task = 0; task < 20; task++) OK(pool_execute_full(pools[i], increment, &ran, increment));
        OK(run_on(pools[i], echo, NULL));
        OK(pool_free(pools[i]));
        EQUAL(ran, 40);
    }
}

TEST(a_thousand_forks_of_a_busy_contended_pool) {
    pool_t *pool = pool_new(2);
    shared_config = pool_config_new();
    pthread_t rivals[] = {start_thread(contend, pool), start_thread(contend, pool)};
    for (long round = scaled(1000); round--;) IN_CHILD(use_both_pools(pool));
    open_gate(&enough);
    for (int i = 0; i < 2; i++) join_thread(rivals[i]);
    OK(pool_free(pool));
    OK(pool_config_free(shared_config));
}

static future_t *_Atomic latest;

static void *keep_locking(void *unused) {
    while (!enough) {
        future_t *promise = future_new_promise(NULL);
        OK(future_release(atomic_exchange(&latest, promise)));
        for (int i = 0; i < 1000; i++) OK(future_on_done(promise, ignore_future, NULL, NULL));
    }
    return unused;
}

TEST(a_future_that_another_thread_had_locked_can_be_released) {
    enough = 0;
    pthread_t rival = start_thread(keep_locking, NULL);
    EVENTUALLY(latest);
    for (long round = scaled(300); round--;) {
        IN_CHILD({
            OK(future_retain(latest));
            OK(future_release(latest));
            OK(future_release(latest));
        });
    }
    open_gate(&enough);
    OK(join_thread(rival));
    OK(future_release(latest));
}

static void *submit_and_fork_join(void *pool) {
    for (int round = 0; round < 50; round++) {
        atomic_int halves = 0;
        OK(run_on(pool, echo, NULL));
        OK(pool_fork_join(pool, increment, &halves, increment, &halves));
        EQUAL(halves, 2);
    }
    return NULL;
}

static void contend_in_child(pool_t *pool) {
    pthread_t submitters[4];
    gather_crowd(pool, 4);
    open_gate(&crowd.started);
    jam_the_lock();
    for (size_t i = 0; i < COUNT(submitters); i++) submitters[i] = start_thread(submit_and_fork_join, pool);
    end_stall();
    dismiss_crowd();
    for (size_t i = 0; i < COUNT(submitters); i++) join_thread(submitters[i]);
    EQUAL(stats(pool).completed, 50 * COUNT(submitters));
    OK(pool_free(pool));
}

TEST(a_child_forked_while_threads_sleep_in_a_pools_lock_can_contend_for_it) {
    pool_t *pool = pool_new(2);
    gather_crowd(pool, 12);
    open_gate(&crowd.started);
    for (long round = scaled(2); round--;) {
        jam_the_lock();
        IN_CHILD(contend_in_child(pool));
        end_stall();
    }
    dismiss_crowd();
    OK(pool_free(pool));
}

TEST(a_child_forked_while_threads_wake_from_a_pools_lock_can_contend_for_it) {
    pool_t *pool = pool_new(2);
    gather_crowd(pool, 12);
    open_gate(&crowd.started);
    for (long round = scaled(2); round--;) {
        jam_the_lock();
        crowd.should_stall = false;
        EVENTUALLY(!crowd.is_stalled);
        IN_CHILD(contend_in_child(pool));
    }
    dismiss_crowd();
    OK(pool_free(pool));
}
