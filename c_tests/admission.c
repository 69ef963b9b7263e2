/* Sizes, queues, rejection policies and live changes. */
#include "probe.h"

TEST(core_threads_come_first_then_the_queue_then_extra_threads_then_refusal) {
    pool_t *pool = build(configure(2, 4, 3, POOL_REJECT_ERROR));
    plug_t plug = {0};
    atomic_int ran = 0;
    plug_workers(pool, &plug, 2);
    for (int i = 0; i < 3; i++) OK(pool_execute(pool, increment, &ran));
    EQUAL(stats(pool).threads, 2);
    EQUAL(stats(pool).queued, 3);
    plug_workers(pool, &plug, 2);
    EQUAL(pool_execute(pool, increment, &ran), POOL_FULL);
    CHECK(strstr(pool_last_message(), "the 4 threads"));
    EQUAL(ran, 0);
    EQUAL(stats(pool).active_threads, 4);
    open_gate(&plug.gate);
    OK(pool_wait_idle(pool, POOL_FOREVER));
    pool_stats_t figures = stats(pool);
    EQUAL(figures.submitted, 7);
    EQUAL(figures.completed, 7);
    EQUAL(figures.rejected, 1);
    EQUAL(figures.largest_threads, 4);
    EQUAL(ran, 3);
    EQUAL(figures.active_threads, 0);
    OK(pool_free(pool));
}

TEST(the_growth_order_decides_between_a_thread_and_the_queue) {
    for (int32_t order = POOL_GROW_AUTOMATIC; order <= POOL_GROW_THREADS_FIRST; order++) {
        for (int bounded = 0; bounded < 2; bounded++) {
            pool_config_t *config = configure(1, 3, bounded ? 10 : POOL_UNBOUNDED, POOL_REJECT_ERROR);
            OK(pool_config_set_growth(config, order));
            pool_t *pool = build(config);
            for (int i = 0; i < 200; i++) OK(run_on(pool, echo, NULL));
            EQUAL(stats(pool).threads, 1);
            plug_t plug = {0};
            for (int i = 0; i < 5; i++) OK(pool_execute(pool, plug_run, &plug));
            bool grows = order == POOL_GROW_THREADS_FIRST || (order == POOL_GROW_AUTOMATIC && !bounded);
            EQUAL(stats(pool).threads, grows ? 3 : 1);
            open_gate(&plug.gate);
            OK(pool_free(pool));
        }
    }
}

TEST(a_core_size_of_zero_still_gets_a_worker) {
    pool_config_t *config = configure(0, 4, 100, POOL_REJECT_ERROR);
    OK(pool_config_set_keep_alive(config, 0));
    pool_t *pool = build(config);
    for (int i = 0; i < 300; i++) OK(run_on(pool, echo, NULL));
    EVENTUALLY(stats(pool).threads == 0);
    EQUAL(stats(pool).largest_threads, 1);
    OK(pool_free(pool));
}

TEST(a_lone_caller_is_never_refused_by_a_hand_off_pool) {
    pool_t *pools[] = {build(configure(1, 1, 0, POOL_REJECT_ERROR)), pool_new_cached()};
    for (int i = 0; i < 2; i++) {
        for (long round = scaled(30000); round--;) {
            future_t *future = pool_submit(pools[i], echo, NULL);
            OK(future_get(future, NULL));
            OK(future_release(future));
        }
        EQUAL(stats(pools[i]).largest_threads, 1);
        EQUAL(stats(pools[i]).rejected, 0);
    }
    plug_t plug = {0};
    plug_workers(pools[0], &plug, 1);
    plug_workers(pools[1], &plug, 20);
    EQUAL(pool_execute(pools[0], nothing, NULL), POOL_FULL);
    open_gate(&plug.gate);
    OK(pool_free(pools[0]));
    OK(pool_free(pools[1]));
}

static void wait_in_callback(void *gate, future_t *future) {
    (void)future;
    pass_gate(gate);
}

TEST(a_worker_in_a_done_callback_is_not_counted_as_free) {
    pool_t *pool = pool_new_cached();
    gate_t body = 0, callback = 0;
    probe_t probe = {.gate = &body};
    future_t *future = submit(pool, &probe);
    OK(future_on_done(future, wait_in_callback, &callback, NULL));
    open_gate(&body);
    OK(finish(future));
    OK(run_on(pool, echo, NULL));
    EQUAL(pool_wait_idle(pool, 0), POOL_TIMEOUT);
    open_gate(&callback);
    OK(pool_free(pool));
}

TEST(each_policy_deals_with_the_task_that_does_not_fit) {
    for (int32_t policy = POOL_REJECT_ERROR; policy <= POOL_REJECT_BLOCK; policy++) {
        for (size_t capacity = 0; capacity < 3; capacity += 2) {
            pool_config_t *config = configure(1, 1, capacity, policy);
            OK(pool_config_set_block_timeout(config, POOL_MILLISECOND));
            pool_t *pool = build(config);
            plug_t plug = {0};
            probe_t old[2] = {{0}}, extra = {0}, late = {0};
            future_t *future;
            plug_workers(pool, &plug, 1);
            for (size_t i = 0; i < capacity; i++) OK(try_submit(pool, &old[i], NULL));
            pool_status status = try_submit(pool, &extra, &future);
            bool evicts = policy == POOL_REJECT_DISCARD_OLDEST && capacity;
            if (policy == POOL_REJECT_ERROR) EQUAL(status, POOL_FULL);
            else if (policy == POOL_REJECT_BLOCK) EQUAL(status, POOL_TIMEOUT);
            else EQUAL(status, POOL_OK);
            EQUAL(extra.runs, policy == POOL_REJECT_CALLER_RUNS);
            EQUAL(extra.drops, status == POOL_OK && !evicts);
            EQUAL(future_is_cancelled(future), extra.drops && !extra.runs);
            EQUAL(old[0].drops, evicts);
            EQUAL(old[1].drops, 0);
            EQUAL(stats(pool).rejected, 1);
            EQUAL(stats(pool).queued, capacity);
            EQUAL(stats(pool).cancelled, evicts);
            OK(pool_shutdown(pool));
            EQUAL(try_submit(pool, &late, NULL), POOL_SHUTDOWN);
            open_gate(&plug.gate);
            OK(pool_free(pool));
            EQUAL(old[0].runs, capacity && !evicts);
            EQUAL(extra.drops, status == POOL_OK);
            CHECK(!late.drops);
            OK(future_release(future));
        }
    }
}

static void *execute_on_thread(void *pool) {
    return NUMBER(pool_execute(pool, nothing, NULL));
}

TEST(blocked_submitters_wake_for_room_or_for_a_shutdown) {
    enum { WORKER_FREED, QUEUED_CANCELLED, CAPACITY_RAISED, MAXIMUM_RAISED, SHUT_DOWN, STOPPED, WAYS };

    for (int way = 0; way < WAYS; way++) {
        pool_t *pool = build(configure(1, 1, 3, POOL_REJECT_BLOCK));
        plug_t plug = {0};
        plug_workers(pool, &plug, 1);
        future_t *queued[3];
        pthread_t submitters[3];
        for (int i = 0; i < 3; i++) queued[i] = pool_submit(pool, echo, NULL);
        for (int i = 0; i < 3; i++) submitters[i] = start_thread(execute_on_thread, pool);
        pool_interrupt_self();
        EQUAL(pool_execute(pool, nothing, NULL), POOL_INTERRUPTED);
        OK(pool_sleep(3 * POOL_MILLISECOND));
        EQUAL(stats(pool).submitted, 4);
        if (way == WORKER_FREED) open_gate(&plug.gate);
        if (way == QUEUED_CANCELLED) {
            for (int i = 0; i < 3; i++) CHECK(future_cancel(queued[i], false));
        }
        if (way == CAPACITY_RAISED) OK(pool_set_queue_capacity(pool, 6));
        if (way == MAXIMUM_RAISED) OK(pool_set_threads(pool, 1, 2));
        if (way == SHUT_DOWN) OK(pool_shutdown(pool));
        if (way == STOPPED) OK(pool_shutdown_now(pool));
        pool_status expected = way == SHUT_DOWN || way == STOPPED ? POOL_SHUTDOWN : POOL_OK;
        for (int i = 0; i < 3; i++) EQUAL(join_thread(submitters[i]), expected);
        for (int i = 0; i < 3; i++) OK(future_release(queued[i]));
        open_gate(&plug.gate);
        OK(pool_free(pool));
    }
}

TEST(removing_a_task_cancels_it_and_frees_its_place) {
    pool_t *pool = build(configure(1, 1, 1, POOL_REJECT_ERROR)), *other = pool_new(1);
    plug_t plug = {0};
    plug_workers(pool, &plug, 1);
    for (int i = 0; i < 2000; i++) {
        probe_t probe = {0};
        future_t *future = submit(pool, &probe);
        EQUAL(pool_execute(pool, nothing, NULL), POOL_FULL);
        CHECK(!pool_remove(other, future));
        CHECK(pool_remove(pool, future));
        CHECK(!pool_remove(pool, future));
        EQUAL(probe.drops, 1);
        EQUAL(finish(future), POOL_CANCELLED);
    }
    open_gate(&plug.gate);
    OK(pool_free(pool));
    OK(pool_free(other));
}

TEST(a_raised_core_size_starts_threads_for_what_is_queued) {
    pool_t *pool = build(configure(1, 10, 100, POOL_REJECT_ERROR));
    plug_t plug = {0};
    plug_workers(pool, &plug, 1);
    for (int i = 0; i < 3; i++) OK(pool_execute(pool, plug_run, &plug));
    OK(pool_set_threads(pool, 3, 10));
    EQUAL(stats(pool).threads, 3);
    EVENTUALLY(plug.arrived == 3);
    OK(pool_set_threads(pool, 8, 10));
    EQUAL(stats(pool).threads, 4);
    open_gate(&plug.gate);
    OK(pool_free(pool));
}

TEST(a_lowered_maximum_retires_busy_workers_even_with_tasks_queued) {
    pool_t *pool = pool_new(4);
    plug_t first = {0}, second = {0};
    plug_workers(pool, &first, 4);
    for (int i = 0; i < 4; i++) OK(pool_execute(pool, plug_run, &second));
    OK(pool_set_threads(pool, 1, 1));
    open_gate(&first.gate);
    EVENTUALLY(stats(pool).threads == 1 && second.arrived == 1);
    EQUAL(stats(pool).queued, 3);
    open_gate(&second.gate);
    OK(pool_free(pool));
    EQUAL(second.arrived, 4);
}

TEST(idle_workers_leave_after_the_keep_alive_down_to_the_core_size) {
    pool_t *pool = build(configure(2, 6, 0, POOL_REJECT_ERROR));
    plug_t plug = {0};
    plug_workers(pool, &plug, 6);
    open_gate(&plug.gate);
    OK(pool_wait_idle(pool, POOL_FOREVER));
    OK(pool_sleep(5 * POOL_MILLISECOND));
    EQUAL(stats(pool).threads, 6);
    OK(pool_set_keep_alive(pool, POOL_MILLISECOND));
    EVENTUALLY(stats(pool).threads <= 2);
    OK(pool_sleep(5 * POOL_MILLISECOND));
    EQUAL(stats(pool).threads, 2);
    OK(pool_set_core_timeout(pool, true));
    EVENTUALLY(stats(pool).threads == 0);
    OK(run_on(pool, echo, NULL));
    OK(pool_free(pool));
}

TEST(a_lowered_capacity_and_a_new_policy_lose_nothing) {
    pool_t *pool = pool_new(1);
    plug_t plug = {0};
    atomic_int ran = 0;
    plug_workers(pool, &plug, 1);
    for (int i = 0; i < 10; i++) OK(pool_execute(pool, increment, &ran));
    OK(pool_set_queue_capacity(pool, 2));
    EQUAL(pool_execute(pool, increment, &ran), POOL_FULL);
    OK(pool_set_rejection(pool, POOL_REJECT_BLOCK));
    OK(pool_set_block_timeout(pool, 0));
    EQUAL(pool_execute(pool, increment, &ran), POOL_TIMEOUT);
    OK(pool_set_rejection(pool, POOL_REJECT_CALLER_RUNS));
    OK(pool_execute(pool, increment, &ran));
    EQUAL(ran, 1);
    open_gate(&plug.gate);
    OK(pool_free(pool));
    EQUAL(ran, 11);
}

TEST(core_workers_can_be_started_ahead) {
    pool_config_t *config = configure(3, 5, 1, POOL_REJECT_ERROR);
    pool_t *lazy;
    size_t started;
    OK(pool_new_with(config, &lazy));
    OK(pool_config_set_prestart(config, true));
    pool_t *eager = build(config);
    EQUAL(stats(eager).threads, 3);
    OK(pool_prestart(lazy, 1, &started));
    EQUAL(started, 1);
    OK(pool_prestart(lazy, POOL_UNBOUNDED, &started));
    EQUAL(started, 2);
    OK(pool_shutdown(lazy));
    OK(pool_await_termination(lazy, POOL_FOREVER));
    OK(pool_prestart(lazy, 1, &started));
    EQUAL(started, 0);
    OK(pool_free(lazy));
    OK(pool_free(eager));
}

TEST(a_batch_is_admitted_in_order_up_to_the_first_refusal) {
    static probe_t probes[1000];
    static pool_task_t tasks[1000];
    static future_t *futures[1000];
    static void *contexts[1000];
    for (int i = 0; i < 1000; i++) {
        contexts[i] = &probes[i];
        tasks[i] = probe_task(&probes[i]);
    }
    pool_t *pool = build(configure(1, 1, 700, POOL_REJECT_ERROR));
    plug_t plug = {0};
    size_t accepted;
    plug_workers(pool, &plug, 1);
    OK(pool_execute_batch(pool, probe_run, contexts, 300, &accepted));
    EQUAL(accepted, 300);
    EQUAL(pool_submit_batch(pool, tasks + 300, 700, futures, &accepted), POOL_FULL);
    EQUAL(accepted, 400);
    CHECK(futures[399]);
    CHECK(!futures[400]);
    CHECK(!futures[699]);
    EQUAL(pool_execute_batch(pool, probe_run, contexts, 5, &accepted), POOL_FULL);
    EQUAL(accepted, 0);
    open_gate(&plug.gate);
    for (int i = 0; i < 400; i++) OK(finish(futures[i]));
    OK(pool_free(pool));
    for (int i = 1; i < 700; i++) {
        EQUAL(probes[i].order, probes[i - 1].order + 1);
        EQUAL(probes[i].drops, i >= 300);
    }
    for (int i = 700; i < 1000; i++) {
        EQUAL(probes[i].runs, 0);
        EQUAL(probes[i].drops, 0);
    }
}

TEST(statistics_fill_exactly_the_size_that_the_caller_knows) {
    pool_t *pool = pool_new(1);
    probe_t failing = {.error = 1};
    EQUAL(finish(submit(pool, &failing)), POOL_FAILED);
    EQUAL(stats(pool).failed, 1);
    EQUAL(stats(pool).completed, 0);
    EQUAL(stats(pool).active_threads, 0);

    struct {
        pool_stats_t known;
        uint64_t newer;
    } buffer = {.known.largest_threads = 77, .newer = 77};

    OK(pool_get_stats(pool, sizeof(uint64_t), &buffer.known));
    EQUAL(buffer.known.threads, 1);
    EQUAL(buffer.known.largest_threads, 77);
    OK(pool_get_stats(pool, sizeof buffer, &buffer.known));
    EQUAL(buffer.known.largest_threads, 1);
    EQUAL(buffer.newer, 0);
    OK(pool_free(pool));
}
