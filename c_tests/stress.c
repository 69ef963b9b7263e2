/* Random calls on the whole API from many threads, with stale and wrong handles among them.
 * STRESS_SECONDS and STRESS_SEED set its length and its seed. */
#include "probe.h"

enum { CALLERS = 6, SLOTS = 32, CALLS_PER_POOL = 1500 };

static atomic_long accepted, dropped, ran, results, result_drops, listeners, listener_drops;
static pool_t *pool;
static bool has_priorities;
static pool_completions_t *completions;
static pool_thread_t *_Atomic threads[CALLERS];
static void *stale[3];

typedef struct {
    atomic_int runs;
    uint32_t behaviour;
} item_t;

static int body(void *ctx, void **result);

static void drop_item(void *item) { free(item), dropped++; }
static void drop_result(void *result) { free(result), result_drops++; }
static void *new_result(void) { results++; return malloc(1); }

static pool_task_t new_task(uint32_t behaviour) {
    item_t *item = calloc(1, sizeof *item);
    item->behaviour = behaviour;
    return (pool_task_t){body, item, drop_item, drop_result};
}

static bool is_one_of(pool_status status, unsigned allowed) {
    CHECK(allowed >> status & 1);
    return status == POOL_OK;
}

#define ANY_REFUSAL (1 << POOL_OK | 1 << POOL_FULL | 1 << POOL_SHUTDOWN | 1 << POOL_TIMEOUT | 1 << POOL_INTERRUPTED)
#define ANY_OUTCOME (1 << POOL_OK | 1 << POOL_FAILED | 1 << POOL_CANCELLED | 1 << POOL_TIMEOUT | 1 << POOL_INTERRUPTED)

static void account(pool_status status, pool_task_t *task) {
    if (is_one_of(status, ANY_REFUSAL)) accepted++;
    else free(task->ctx);
}

static future_t *submit_task(uint32_t behaviour) {
    pool_task_t task = new_task(behaviour);
    future_t *future;
    account(pool_submit_full(pool, body, task.ctx, drop_item, drop_result, &future), &task);
    return future;
}

static int continue_with(void *item, void *input, void **result) { return (void)input, body(item, result); }

/* Replaces `*future` with a continuation of it, or with a combination of two. */
static void extend(future_t **future, uint32_t behaviour) {
    future_t *next[2] = {0};
    size_t count = behaviour % 4 ? 1 : 2;
    for (size_t i = 0; i < count; i++) {
        pool_task_t task = new_task(behaviour / 8);
        account(future_then(*future, pool, continue_with, task.ctx, drop_item, drop_result, &next[i]), &task);
    }
    OK(future_release(*future));
    if (count == 1) *future = next[0];
    else OK((behaviour & 4 ? future_all_of : future_any_of)(next, 2, future) || future_release(next[0]) || future_release(next[1]));
}

static void use_group(uint32_t choices) {
    pool_group_t *group = pool_group_new(pool, choices % 2);
    for (uint32_t i = 0; i < 1 + choices / 8 % 12; i++) {
        pool_task_t task = new_task((choices + i) * 2654435761u % (choices / 64 + 1));
        pool_status status = pool_group_submit(group, &task);
        account(status == POOL_CANCELLED ? POOL_FULL : status, &task);
    }
    OK((choices % 8 == 0 && pool_group_cancel(group)) || pool_group_free(group));
}

static int body(void *ctx, void **result) {
    item_t *item = ctx;
    uint32_t choice = item->behaviour % 64, rest = item->behaviour / 64;
    EQUAL(item->runs++, 0);
    ran++;
    if (choice == 0) pool_sleep(rest % 20 * POOL_MICROSECOND);
    if (choice == 1) OK(pool_add_interrupt_callback(nothing, item));
    if (choice == 2) pool_interrupt_self();
    if (choice == 3 && rest) use_group(rest);
    if (choice >= 56 && rest) {
        future_t *child = submit_task(rest);
        for (uint32_t links = choice & 2 ? rest % 4 : 0; child && links--;) extend(&child, rest >> links);
        if (child && choice % 2) is_one_of(future_get(child, NULL), ANY_OUTCOME);
        OK(future_release(child));
    }
    *result = choice % 4 ? NULL : new_result();
    return choice % 8 == 4;
}

static void run_body(void *item) {
    void *result = NULL;
    body(item, &result);
    if (result) drop_result(result);
}

static void on_done(void *ctx, future_t *future) { CHECK(!ctx && future_is_done(future)); }
static void drop_listener(void *ctx) { listener_drops += !ctx; }
static void finish_job(void *runs, pool_job_t *job) { OK(runs ? pool_job_run(job) : pool_job_cancel(job)); }

static pool_status on_rejection(void *ctx, pool_job_t *job, pool_status reason) {
    return reason == POOL_FULL ? finish_job(ctx, job), POOL_OK : reason;
}

static void submit_somehow(future_t **slot, uint64_t *seed) {
    uint32_t choice = next_random(seed) % 16;
    pool_task_t tasks[48];
    size_t count = choice < 12 ? 1 : choice < 14 ? 1 + next_random(seed) % 4 : COUNT(tasks), taken;
    for (size_t i = 0; i < count; i++) tasks[i] = new_task(next_random(seed));
    OK(future_release(*slot));
    *slot = NULL;
    if (choice < 6) account(pool_submit_full(pool, body, tasks->ctx, drop_item, drop_result, slot), tasks);
    else if (choice < 8) account(pool_execute_full(pool, run_body, tasks->ctx, drop_item), tasks);
    else if (choice < 10) account(pool_completions_submit(completions, pool, tasks, NULL, slot), tasks);
    else if (choice < 12) {
        accepted++;
        *slot = future_new(tasks);
        if (!is_one_of(pool_execute_future(pool, *slot), ANY_REFUSAL)) OK(future_run(*slot));
    } else if (choice < 14) {
        int64_t timeout = next_random(seed) % 2 ? POOL_FOREVER : 30 * POOL_MICROSECOND;
        accepted += count;
        is_one_of(choice == 12 ? pool_invoke_all(pool, tasks, count, timeout, NULL) : pool_invoke_any(pool, tasks, count, timeout, NULL, slot),
                  ANY_REFUSAL | 1 << POOL_FAILED);
    } else {
        is_one_of(pool_submit_batch(pool, tasks, count, NULL, &taken), ANY_REFUSAL);
        accepted += taken;
        while (taken < count) free(tasks[taken++].ctx);
    }
}

static int repeat_body(void *item, void **result) { return ((item_t *)item)->runs++ == 3 || echo(NULL, result); }
static int count_indices(void *count, size_t begin, size_t end) { *(atomic_int *)count += end - begin; return 0; }

static void compose(future_t **slot, uint64_t *seed) {
    uint32_t n = next_random(seed);
    pool_task_t task = new_task(next_random(seed));
    future_t *made = NULL;
    atomic_int count = 0;
    switch (next_random(seed) % 8) {
    case 0: account(pool_schedule(pool, &task, n % 100000, &made), &task); break;
    case 1: task.function = repeat_body, account(pool_schedule_at_fixed_rate(pool, &task, 0, 1 + n % 20000, NULL), &task); break;
    case 2: account(future_then(*slot, pool, continue_with, task.ctx, drop_item, drop_result, NULL), &task); break;
    case 3: account(pool_submit_with_priority(pool, &task, has_priorities ? n % 9 : 0, &made), &task); break;
    case 4:
        use_group(n);
        /* fall through */
    default:
        free(task.ctx);
        if (n % 5 == 0) is_one_of(pool_cancel_after(pool, *slot, n % 50000), ANY_REFUSAL);
        if (n % 5 == 1) OK((n & 8 ? future_all_of : future_any_of)(slot, 1, &made) || future_release(made) || (made = NULL));
        if (n % 5 == 2 && is_one_of(pool_parallel_for(pool, 0, 99, n % 7, count_indices, &count, NULL), ANY_OUTCOME)) EQUAL(count, 99);
        if (n % 3 == 0) is_one_of(pool_execute(pool, nothing, NULL), ANY_REFUSAL);
        if (n % 5 == 3) OK(pool_pause(pool) || pool_resume(pool));
        if (n % 100 == 4) OK(n & 512 ? pool_stop_observing(pool) : pool_start_observing(pool, n % 64) || pool_get_percentile(pool, 50, NULL, NULL));
    }
    if (made) OK(future_release(*slot)), *slot = made;
}

static void use_future(future_t *future, uint64_t *seed) {
    void *result = NULL;
    switch (next_random(seed) % 12) {
    case 0: is_one_of(future_get(future, NULL), ANY_OUTCOME); break;
    case 1: is_one_of(future_get_timeout(future, next_random(seed) % 20000, NULL), ANY_OUTCOME); break;
    case 2: is_one_of(future_take(future, &result), ANY_OUTCOME); break;
    case 3: CHECK(!future_cancel(future, next_random(seed) % 2) || future_is_cancelled(future)); break;
    case 4: future_cancel_if_unstarted(future), future_interrupt(future); break;
    case 5: OK(future_join(future, POOL_FOREVER)); break;
    case 6: listeners++; OK(future_on_done(future, on_done, NULL, drop_listener)); break;
    case 7: CHECK(!pool_remove(pool, future) || future_is_cancelled(future)); break;
    case 8: OK(future_run(future)); break;
    case 9: result = new_result(), result = future_fail(future, 1, result) ? NULL : result; break;
    case 10: OK(pool_completions_add(completions, future, NULL)); break;
    default: OK(future_retain(future) || future_release(future));
    }
    if (result) drop_result(result);
}

static void use_pool(future_t *future, uint64_t *seed) {
    uint32_t n = next_random(seed);
    switch (next_random(seed) % 12) {
    case 0: OK(pool_set_threads(pool, n % 3, n % 3 + 1 + n / 3 % 3)); break;
    case 1: OK(pool_set_queue_capacity(pool, n % 2 ? POOL_UNBOUNDED : n / 2 % 8)); break;
    case 2: OK(n % 6 == 5 ? pool_set_rejection_handler(pool, on_rejection, NUMBER(n / 6 % 2), NULL) : pool_set_rejection(pool, n % 6)); break;
    case 3: OK(pool_set_keep_alive(pool, 1 + n % 100000) || pool_set_core_timeout(pool, n % 2) || pool_prestart(pool, n % 2, NULL)); break;
    case 4: is_one_of(pool_wait_idle(pool, n % 20000), ANY_OUTCOME); break;
    case 5: CHECK(stats(pool).threads <= 5); break;
    case 6: if (threads[n % CALLERS]) OK(pool_thread_interrupt(threads[n % CALLERS])); break;
    case 7: while (is_one_of(pool_completions_take(completions, n % 1000, NULL, NULL), ANY_OUTCOME)) {} break;
    case 8: CHECK(future_get(stale[n % 3], NULL) == POOL_INVALID && future_release(stale[n % 3]) == POOL_INVALID); break;
    case 9: CHECK(pool_execute(stale[n % 3], nothing, NULL) == POOL_INVALID && pool_free(stale[n % 3]) == POOL_INVALID); break;
    case 10: CHECK(pool_shutdown((void *)future) == POOL_INVALID && !future_cancel((void *)pool, true)); break;
    default: if (n % 512 < 3) OK(n % 512 == 0 ? pool_shutdown(pool) : n % 512 == 1 ? pool_shutdown_now(pool) : pool_shutdown_and_drain(pool, finish_job, NUMBER(n & 512)));
    }
}

static void *call_at_random(void *number) {
    uint64_t seed = (uintptr_t)number;
    future_t *slots[SLOTS] = {0};
    threads[(uintptr_t)number % CALLERS] = pool_thread_current();
    for (int call = 0; call < CALLS_PER_POOL; call++) {
        future_t **slot = &slots[next_random(&seed) % SLOTS];
        uint32_t choice = next_random(&seed) % 8;
        if (choice == 0) use_pool(*slot, &seed);
        else if (choice == 1 && *slot) compose(slot, &seed);
        else if (choice < 4 && *slot) use_future(*slot, &seed);
        else submit_somehow(slot, &seed);
    }
    for (int i = 0; i < SLOTS; i++) OK(future_release(slots[i]));
    return NULL;
}

TEST(the_books_balance_after_random_calls) {
    int64_t end = now_ns() + setting("STRESS_SECONDS", 3) * POOL_SECOND;
    long first = setting("STRESS_SEED", 1), round = first;
    stale[0] = pool_new(1), stale[1] = future_new_promise(NULL), stale[2] = pool_completions_new();
    OK(pool_free(stale[0]) || future_release(stale[1]) || pool_completions_free(stale[2]));
    do {
        alarm((unsigned)setting("TEST_WATCHDOG", 60));
        pool_config_t *config = configure(1 + round % 4, 1 + round % 4, POOL_UNBOUNDED, POOL_REJECT_ERROR);
        OK(pool_config_set_priorities(config, has_priorities = round % 5 == 0));
        pool = build(config);
        completions = pool_completions_new();
        pthread_t callers[CALLERS];
        for (int i = 0; i < CALLERS; i++) callers[i] = start_thread(call_at_random, NUMBER(round * CALLERS + i));
        for (int i = 0; i < CALLERS; i++) join_thread(callers[i]);
        for (int i = 0; i < CALLERS; i++) OK(pool_thread_free(atomic_exchange(&threads[i], NULL)));
        OK(pool_wait_idle(pool, POOL_FOREVER) || pool_shutdown(pool) || pool_await_termination(pool, POOL_FOREVER));
        pool_stats_t figures = stats(pool);
        EQUAL(figures.submitted, figures.completed + figures.failed + figures.cancelled + figures.returned);
        OK(pool_free(pool) || pool_completions_free(completions));
        CHECK(dropped == accepted && ran <= accepted && result_drops == results && listener_drops == listeners);
        stale[0] = pool, stale[2] = completions;
    } while (round++, now_ns() < end);
    printf("%ld pools, %ld tasks accepted, %ld run\n", round - first, (long)accepted, (long)ran);
}
