/* Very many continuations and workers, fairness between queues, and spare threads. */
#include "probe.h"

static const int64_t an_hour = 3600 * POOL_SECOND;

/* Large numbers */

static int count_continuation(void *counter, void *input, void **result) {
    increment(counter);
    return echo(input, result);
}

/* That is more than the references that a user may hold to one future. */
TEST(over_two_million_continuations_of_one_task_all_run) {
    long count = scaled(2200000);
    atomic_int runs_and_drops = 0;
    gate_t gate = 0;
    probe_t source = {.gate = &gate};
    pool_t *pool = pool_new(1);
    future_t *future = submit(pool, &source);
    for (long i = 0; i < count; i++)
        OK(future_then(future, pool, count_continuation, &runs_and_drops, increment, NULL, NULL));
    open_gate(&gate);
    OK(pool_wait_idle(pool, POOL_FOREVER));
    EQUAL(runs_and_drops, 2 * count);
    OK(finish(future));
    OK(pool_free(pool));
    EQUAL(source.result_drops, 1);
}

static void count_worker(void *counter, size_t index) {
    CHECK(index != SIZE_MAX);
    increment(counter);
}

static pool_t *build_counted(size_t workers, atomic_int *starts, atomic_int *stops) {
    pool_config_t *config = configure(workers, workers, POOL_UNBOUNDED, POOL_REJECT_ERROR);
    OK(pool_config_on_worker_start(config, count_worker, starts, NULL));
    OK(pool_config_on_worker_stop(config, count_worker, stops, NULL));
    return build(config);
}

TEST(thousands_of_workers_start_in_one_call_and_are_freed) {
    size_t workers = scaled(3000), started;
    atomic_int starts = 0, stops = 0, runs = 0;
    pool_t *pool = build_counted(workers, &starts, &stops);
    OK(pool_prestart(pool, workers, &started));
    EQUAL(started, workers);
    EQUAL(stats(pool).threads, workers);
    for (size_t i = 0; i < workers; i++) OK(pool_execute(pool, increment, &runs));
    OK(pool_free(pool));
    EQUAL(runs, workers);
    EQUAL(starts, workers);
    EQUAL(stops, workers);
}

/* Thousands of threads that polled a barrier would leave no CPU for the rest. */
static void sleep_at_barrier(void *barrier) {
    pthread_barrier_wait(barrier);
}

TEST(thousands_of_tasks_that_wait_for_each_other_all_get_a_worker) {
    size_t workers = scaled(2000);
    pool_t *pool = pool_new(workers);
    pthread_barrier_t barrier;
    EQUAL(pthread_barrier_init(&barrier, NULL, workers), 0);
    /* The first round starts the workers, and the second wakes them. */
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < workers; i++) OK(pool_execute(pool, sleep_at_barrier, &barrier));
        OK(pool_wait_idle(pool, POOL_FOREVER));
    }
    OK(pool_free(pool));
    EQUAL(pthread_barrier_destroy(&barrier), 0);
}

/* A queued task never waits while a worker is free */

enum { PARTY = 16 };

static int meet_in_task(void *barrier, void **result) {
    pass_barrier(barrier);
    return echo(NULL, result);
}

static int meet_in_continuation(void *barrier, void *input, void **result) {
    pass_barrier(barrier);
    return echo(input, result);
}

static void resume_once_all_are_queued(pool_t *pool) {
    EVENTUALLY(stats(pool).queued == PARTY);
    OK(pool_resume(pool));
    OK(pool_wait_idle(pool, POOL_FOREVER));
}

TEST(resuming_a_cached_pool_starts_a_worker_for_each_due_timer) {
    pool_t *pool = pool_new_cached();
    barrier_t barrier = PARTY;
    OK(pool_pause(pool));
    for (int i = 0; i < PARTY; i++)
        OK(pool_schedule(pool, &(pool_task_t){meet_in_task, &barrier, NULL, NULL}, 1, NULL));
    resume_once_all_are_queued(pool);
    EQUAL(barrier, 0);
    OK(pool_free(pool));
}

TEST(resuming_a_cached_pool_starts_a_worker_for_each_continuation) {
    pool_t *pool = pool_new_cached();
    future_t *promise = future_new_promise(NULL);
    barrier_t barrier = PARTY;
    OK(pool_pause(pool));
    for (int i = 0; i < PARTY; i++) OK(future_then(promise, pool, meet_in_continuation, &barrier, NULL, NULL, NULL));
    CHECK(future_complete(promise, NULL));
    resume_once_all_are_queued(pool);
    EQUAL(barrier, 0);
    OK(future_release(promise));
    OK(pool_free(pool));
}

typedef struct {
    pool_t *pool;
    barrier_t barrier;
} party_t;

static void invite_one_by_one(void *ctx) {
    party_t *party = ctx;
    for (int i = 1; i < PARTY; i++) OK(pool_execute(party->pool, pass_barrier, &party->barrier));
    pass_barrier(&party->barrier);
}

static void invite_in_a_batch(void *ctx) {
    party_t *party = ctx;
    void *contexts[PARTY - 1];
    for (size_t i = 0; i < COUNT(contexts); i++) contexts[i] = &party->barrier;
    OK(pool_execute_batch(party->pool, pass_barrier, contexts, COUNT(contexts), NULL));
    pass_barrier(&party->barrier);
}

/* Each guest invites the next. */
static void invite_in_a_chain(void *ctx) {
    party_t *party = ctx;
    if (--party->barrier > 0) OK(pool_execute(party->pool, invite_in_a_chain, party));
    EVENTUALLY(party->barrier == 0);
}

static void check_all_meet(pool_runnable invite) {
    pool_t *elastic = build(configure(1, PARTY, POOL_UNBOUNDED, POOL_REJECT_ERROR));
    pool_t *pools[] = {pool_new(PARTY), elastic, pool_new_cached()};
    for (size_t i = 0; i < COUNT(pools); i++) {
        for (long round = scaled(100); round--;) {
            party_t party = {pools[i], PARTY};
            OK(pool_execute(party.pool, invite, &party));
            OK(pool_wait_idle(party.pool, POOL_FOREVER));
            EQUAL(party.barrier, 0);
        }
        OK(pool_free(pools[i]));
    }
}

TEST(tasks_that_a_task_submits_one_by_one_meet_it_at_a_barrier) {
    check_all_meet(invite_one_by_one);
}

TEST(tasks_that_a_task_submits_in_a_batch_meet_it_at_a_barrier) {
    check_all_meet(invite_in_a_batch);
}

TEST(tasks_that_each_submit_the_next_meet_at_a_barrier) {
    check_all_meet(invite_in_a_chain);
}

/* Fairness and order */

typedef struct {
    pool_t *pool;
    gate_t rival_has_run;
    atomic_int submitted, started;
} stream_t;

static void resubmit_until_rival_has_run(void *ctx) {
    stream_t *stream = ctx;
    stream->started++;
    if (!stream->rival_has_run) OK(pool_execute(stream->pool, resubmit_until_rival_has_run, stream));
}

TEST(tasks_that_resubmit_themselves_do_not_starve_one_from_outside) {
    for (int workers = 1; workers <= 4; workers++) {
        stream_t stream = {.pool = pool_new(workers)};
        for (int i = 0; i < 4 * workers; i++) OK(pool_execute(stream.pool, resubmit_until_rival_has_run, &stream));
        EVENTUALLY(stream.started > 1000);
        OK(pool_execute(stream.pool, increment, &stream.rival_has_run));
        OK(pool_wait_idle(stream.pool, POOL_FOREVER));
        OK(pool_free(stream.pool));
    }
}

/* It returns only when another task from outside is queued, so the worker always has one to choose. */
static void await_successor(void *ctx) {
    stream_t *stream = ctx;
    int number = ++stream->started;
    EVENTUALLY(stream->submitted > number || stream->rival_has_run);
    if (number == 1) OK(pool_execute(stream->pool, increment, &stream->rival_has_run));
}

TEST(a_stream_from_outside_does_not_starve_what_a_task_submitted) {
    for (int workers = 1; workers <= 4; workers++) {
        stream_t stream = {.pool = pool_new(workers)};
        plug_t plug = {0};
        plug_workers(stream.pool, &plug, workers - 1);
        while (!stream.rival_has_run) {
            OK(pool_execute(stream.pool, await_successor, &stream));
            stream.submitted++;
            EVENTUALLY(stream.submitted - stream.started < 10 || stream.rival_has_run);
        }
        open_gate(&plug.gate);
        OK(pool_free(stream.pool));
    }
}

static void submit_rival_and_block(void *ctx) {
    stream_t *stream = ctx;
    EVENTUALLY(stream->started > 1000);
    OK(pool_execute(stream->pool, increment, &stream->rival_has_run));
    pass_gate(&stream->rival_has_run);
}

TEST(a_task_that_resubmits_itself_does_not_starve_what_a_blocked_task_submitted) {
    stream_t stream = {.pool = pool_new(2)};
    OK(pool_execute(stream.pool, submit_rival_and_block, &stream));
    OK(pool_execute(stream.pool, resubmit_until_rival_has_run, &stream));
    OK(pool_wait_idle(stream.pool, POOL_FOREVER));
    OK(pool_free(stream.pool));
}

enum { IN_LINE = 3000 };

static atomic_int turn;

static void take_turn(void *number) {
    EQUAL(turn++, (intptr_t)number);
}

static int take_turn_with_future(void *number, void **result) {
    take_turn(number);
    return echo(NULL, result);
}

static void submit_in_line(void *pool) {
    for (int i = 0; i < IN_LINE; i++) {
        if (i % 3) OK(pool_execute(pool, take_turn, NUMBER(i)));
        else OK(future_release(pool_submit(pool, take_turn_with_future, NUMBER(i))));
    }
}

static void submit_in_line_and_block(void *pool) {
    submit_in_line(pool);
    EVENTUALLY(turn == IN_LINE);
}

/* In each of these only one worker can take the tasks, so the order of their starts can be seen. */
TEST(a_tasks_submissions_start_in_order_on_its_own_worker) {
    pool_t *pool = pool_new(2);
    plug_t plug = {0};
    turn = 0;
    plug_workers(pool, &plug, 1);
    OK(pool_execute(pool, submit_in_line, pool));
    EVENTUALLY(turn == IN_LINE);
    open_gate(&plug.gate);
    OK(pool_free(pool));
}

TEST(a_tasks_submissions_start_in_order_on_another_worker) {
    pool_t *pool = pool_new(2);
    turn = 0;
    OK(pool_prestart(pool, 2, NULL));
    OK(pool_execute(pool, submit_in_line_and_block, pool));
    OK(pool_free(pool));
    EQUAL(turn, IN_LINE);
}

static atomic_int next_in_line;

static void submit_every_other(pool_t *pool, int first) {
    for (int i = first; i < 200; i += 2) {
        EVENTUALLY(next_in_line == i);
        OK(pool_execute(pool, take_turn, NUMBER(i)));
        next_in_line++;
    }
}

static void submit_the_odd_ones(void *pool) {
    submit_every_other(pool, 1);
}

TEST(a_pool_of_one_keeps_one_order_for_tasks_from_inside_and_outside) {
    pool_t *pool = pool_new(1);
    turn = 0;
    OK(pool_execute(pool, submit_the_odd_ones, pool));
    submit_every_other(pool, 0);
    OK(pool_free(pool));
    EQUAL(turn, 200);
}

/* Spares */

typedef struct scene_t {
    pool_t *pool;
    void (*wait)(struct scene_t *);
    gate_t stranger_is_queued;
    atomic_int spare_starts, spare_stops, served, strangers;
    int waiter;
} scene_t;

static void count_spare(void *counter, size_t index) {
    if (index == 0) return;
    CHECK(index == SIZE_MAX);
    EQUAL(pool_worker_index(), -1);
    increment(counter);
}

static void set_scene(scene_t *scene) {
    pool_config_t *config = configure(1, 1, POOL_UNBOUNDED, POOL_REJECT_ERROR);
    OK(pool_config_on_worker_start(config, count_spare, &scene->spare_starts, NULL));
    OK(pool_config_on_worker_stop(config, count_spare, &scene->spare_stops, NULL));
    scene->pool = build(config);
}

static int run_on_spare(void *ctx, void **result) {
    scene_t *scene = ctx;
    EQUAL(pool_worker_index(), -1);
    CHECK(thread_id() != scene->waiter);
    CHECK(scene->spare_starts > scene->spare_stops);
    scene->served++;
    return echo(NULL, result);
}

static int continue_on_spare(void *scene, void *input, void **result) {
    CHECK(input == NULL);
    return run_on_spare(scene, result);
}

static void stranger(void *ctx) {
    scene_t *scene = ctx;
    EQUAL(pool_worker_index(), 0);
    scene->strangers++;
}

/* Strangers from outside and inside are queued ahead of the awaited work, and stay queued until the spare has left. */
static int wait_among_strangers(void *ctx, void **result) {
    scene_t *scene = ctx;
    scene->waiter = thread_id();
    pass_gate(&scene->stranger_is_queued);
    OK(pool_execute(scene->pool, stranger, scene));
    scene->wait(scene);
    CHECK(scene->spare_starts > 0);
    EVENTUALLY(scene->spare_stops == scene->spare_starts);
    EQUAL(scene->strangers, 0);
    return echo(NULL, result);
}

static void check_served_by_a_spare(void (*wait)(scene_t *), int tasks) {
    scene_t scene = {.wait = wait};
    set_scene(&scene);
    future_t *waiter = pool_submit(scene.pool, wait_among_strangers, &scene);
    OK(pool_execute(scene.pool, stranger, &scene));
    open_gate(&scene.stranger_is_queued);
    OK(finish(waiter));
    EQUAL(stats(scene.pool).largest_threads, 1);
    OK(pool_free(scene.pool));
    EQUAL(scene.served, tasks);
    EQUAL(scene.strangers, 2);
}

static void wait_in_timed_get(scene_t *scene) {
    future_t *future = pool_submit(scene->pool, run_on_spare, scene);
    OK(future_get_timeout(future, an_hour, NULL));
    OK(future_release(future));
}

TEST(a_spare_serves_a_timed_get_and_nothing_else_and_leaves) {
    check_served_by_a_spare(wait_in_timed_get, 1);
}

static void wait_in_invoke_any(scene_t *scene) {
    OK(pool_invoke_any(scene->pool, &(pool_task_t){run_on_spare, scene, NULL, NULL}, 1, POOL_FOREVER, NULL, NULL));
}

TEST(a_spare_serves_an_invoke_any_and_nothing_else_and_leaves) {
    check_served_by_a_spare(wait_in_invoke_any, 1);
}

static void wait_for_chain(scene_t *scene) {
    future_t *last = pool_submit(scene->pool, run_on_spare, scene);
    for (int i = 0; i < 3; i++) {
        future_t *source = last;
        OK(future_then(source, scene->pool, continue_on_spare, scene, NULL, NULL, &last));
        OK(future_release(source));
    }
    OK(finish(last));
}

TEST(a_spare_serves_every_stage_of_a_chain_and_nothing_else_and_leaves) {
    check_served_by_a_spare(wait_for_chain, 4);
}

static void wait_for_completion(scene_t *scene) {
    pool_completions_t *completions = pool_completions_new();
    future_t *future;
    OK(pool_completions_submit(completions, scene->pool, &(pool_task_t){run_on_spare, scene, NULL, NULL}, NULL, NULL));
    OK(pool_completions_take(completions, POOL_FOREVER, &future, NULL));
    OK(finish(future));
    OK(pool_completions_free(completions));
}

TEST(a_spare_serves_a_completion_queue_and_nothing_else_and_leaves) {
    check_served_by_a_spare(wait_for_completion, 1);
}

static void wait_on_paused_pool(scene_t *scene) {
    OK(pool_pause(scene->pool));
    wait_in_timed_get(scene);
    OK(pool_resume(scene->pool));
}

TEST(a_spare_serves_a_wait_on_a_paused_pool) {
    check_served_by_a_spare(wait_on_paused_pool, 1);
}

static int poll_own_work(void *pool, void **result) {
    pool_task_t task = {echo, NULL, NULL, NULL};
    pool_completions_t *completions = pool_completions_new();
    future_t *future, *taken;
    OK(pool_completions_submit(completions, pool, &task, NULL, &future));
    EQUAL(future_get_timeout(future, 0, NULL), POOL_TIMEOUT);
    EQUAL(future_join(future, 0), POOL_TIMEOUT);
    EQUAL(pool_completions_take(completions, 0, &taken, NULL), POOL_TIMEOUT);
    EQUAL(pool_invoke_any(pool, &task, 1, 0, NULL, NULL), POOL_TIMEOUT);
    OK(future_release(future));
    OK(pool_completions_free(completions));
    return echo(NULL, result);
}

TEST(a_timeout_of_zero_starts_no_spare) {
    scene_t scene = {0};
    set_scene(&scene);
    OK(run_on(scene.pool, poll_own_work, scene.pool));
    OK(pool_free(scene.pool));
    EQUAL(scene.spare_starts, 0);
}

static int wait_again_after_a_timeout(void *pool, void **result) {
    gate_t gate = 0;
    probe_t slow = {.gate = &gate};
    future_t *abandoned = submit(pool, &slow);
    while (!slow.runs) EQUAL(future_get_timeout(abandoned, POOL_MILLISECOND, NULL), POOL_TIMEOUT);
    future_t *quick = pool_submit(pool, echo, NULL);
    OK(future_get_timeout(quick, 1000 * POOL_SECOND, NULL));
    OK(future_release(quick));
    open_gate(&gate);
    OK(finish(abandoned));
    return echo(NULL, result);
}

TEST(a_spare_that_outlasts_its_wait_does_not_keep_the_next_wait_from_having_one) {
    pool_t *pool = pool_new(1);
    OK(run_on(pool, wait_again_after_a_timeout, pool));
    OK(pool_free(pool));
}

typedef struct {
    pool_t *pool;
    gate_t is_second_started, may_second_start;
    plug_t stranger;
} late_worker_t;

static void hold_second_worker(void *ctx, size_t index) {
    late_worker_t *scene = ctx;
    if (index != 1) return;
    open_gate(&scene->is_second_started);
    pass_gate(&scene->may_second_start);
}

static int wait_behind_a_stranger(void *ctx, void **result) {
    late_worker_t *scene = ctx;
    OK(pool_prestart(scene->pool, 1, NULL));
    pass_gate(&scene->is_second_started);
    OK(pool_execute(scene->pool, plug_run, &scene->stranger));
    future_t *wanted = pool_submit(scene->pool, echo, NULL);
    open_gate(&scene->may_second_start);
    OK(future_get_timeout(wanted, 1000 * POOL_SECOND, NULL));
    OK(future_release(wanted));
    return echo(NULL, result);
}

TEST(a_wait_gets_a_spare_when_the_new_worker_that_it_relied_on_takes_other_work) {
    for (long round = scaled(200); round--;) {
        late_worker_t scene = {0};
        pool_config_t *config = configure(2, 2, POOL_UNBOUNDED, POOL_REJECT_ERROR);
        OK(pool_config_on_worker_start(config, hold_second_worker, &scene, NULL));
        scene.pool = build(config);
        OK(run_on(scene.pool, wait_behind_a_stranger, &scene));
        open_gate(&scene.stranger.gate);
        OK(pool_free(scene.pool));
    }
}

typedef struct {
    pool_t *pool;
    barrier_t outer_halves, inner_halves;
} stolen_back_t;

static void meet_and_get(void *ctx) {
    stolen_back_t *scene = ctx;
    pass_barrier(&scene->inner_halves);
    OK(run_on(scene->pool, echo, NULL));
}

static void meet_and_fork(void *ctx) {
    stolen_back_t *scene = ctx;
    pass_barrier(&scene->outer_halves);
    OK(pool_fork_join(scene->pool, pass_barrier, &scene->inner_halves, meet_and_get, scene));
}

/* The barriers put the outer second half on the worker, and the inner one back on this thread. */
TEST(a_half_on_an_outside_thread_can_wait_for_a_task_while_the_only_worker_waits_for_it) {
    stolen_back_t scene = {pool_new(1), 2, 2};
    OK(pool_fork_join(scene.pool, pass_barrier, &scene.outer_halves, meet_and_fork, &scene));
    OK(pool_free(scene.pool));
}

/* Leaving and freeing */

static void count_stop(void *stops, size_t index) {
    (void)index;
    increment(stops);
}

TEST(a_surplus_worker_of_a_paused_pool_leaves_once_though_a_task_is_queued) {
    atomic_int stops = 0;
    pool_config_t *config = configure(2, 2, POOL_UNBOUNDED, POOL_REJECT_ERROR);
    OK(pool_config_on_worker_stop(config, count_stop, &stops, NULL));
    OK(pool_config_set_prestart(config, true));
    pool_t *pool = build(config);
    OK(pool_pause(pool));
    OK(pool_execute(pool, nothing, NULL));
    OK(pool_set_keep_alive(pool, 0));
    OK(pool_set_threads(pool, 1, 2));
    EVENTUALLY(stats(pool).threads == 1);
    EQUAL(stops, 1);
    OK(pool_free(pool));
}

typedef struct {
    pool_t *outer, *inner;
    barrier_t both_halves;
} two_pools_t;

static void await_outer_pool(void *ctx) {
    two_pools_t *scene = ctx;
    pass_barrier(&scene->both_halves);
    EQUAL(pool_wait_idle(scene->outer, POOL_FOREVER), POOL_DEADLOCK);
    EQUAL(pool_await_termination(scene->outer, POOL_FOREVER), POOL_DEADLOCK);
}

static int fork_on_inner_pool(void *ctx, void **result) {
    two_pools_t *scene = ctx;
    OK(pool_fork_join(scene->inner, await_outer_pool, scene, await_outer_pool, scene));
    return echo(NULL, result);
}

TEST(a_half_on_another_pools_worker_cannot_wait_for_its_callers_pool) {
    two_pools_t scene = {pool_new(1), pool_new(1), 2};
    OK(run_on(scene.outer, fork_on_inner_pool, &scene));
    OK(pool_free(scene.outer));
    OK(pool_free(scene.inner));
}

static int free_completions(void *completions, void **result) {
    OK(pool_completions_free(completions));
    return echo(NULL, result);
}

static pool_status run_at_once(void *ctx, pool_job_t *job) {
    (void)ctx;
    return pool_job_run(job);
}

TEST(a_task_can_free_its_completion_queue_before_its_submit_has_returned) {
    pool_t *direct = pool_wrap_executor(run_at_once, NULL, NULL);
    pool_completions_t *completions = pool_completions_new();
    pool_task_t task = {free_completions, completions, NULL, NULL};
    future_t *future;
    OK(pool_completions_submit(completions, direct, &task, NULL, &future));
    OK(finish(future));
    OK(pool_free(direct));
}
