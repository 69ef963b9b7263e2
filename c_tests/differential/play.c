/* Plays run.py's scenarios on this library, and prints what Play.java prints. */
#include <futuretask.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    future_t *gate, *future; /* no future if it was refused */
    bool yields, fails, must_end, on_caller, interrupted;
    atomic_bool started, ended;
} task_t;

static task_t tasks[64];
static int task_count;
static pool_t *pool;

static int body(void *ctx, void **result) {
    task_t *task = ctx;
    task->on_caller = pool_worker_index() < 0;
    task->started = true;
    pool_status status = POOL_OK;
    if (!task->on_caller)
        status = task->yields ? future_get(task->gate, result) : future_join(task->gate, POOL_FOREVER);
    task->interrupted = status == POOL_INTERRUPTED || pool_is_interrupted();
    int error = task->fails || status != POOL_OK;
    task->ended = true;
    return error;
}

static pool_stats_t stats(void) {
    pool_stats_t figures;
    pool_get_stats(pool, sizeof figures, &figures);
    return figures;
}

static bool is_settled(void) {
    uint64_t running = 0, waiting = 0;
    for (task_t *task = tasks; task < tasks + task_count; task++) {
        bool is_ending = task->ended ? future_join(task->future, 0) != POOL_OK : task->started && task->must_end;
        if (is_ending) return false;
        running += task->started && !task->ended;
        waiting += !task->started && !future_is_done(task->future);
    }
    pool_stats_t now = stats();
    uint64_t may_idle = now.keep_alive_ns ? now.max_threads : now.core_threads;
    if (pool_is_shutdown(pool) || waiting) may_idle = 0;
    if (now.active_threads != running || now.queued != waiting) return false;
    if (now.threads != running && now.threads > may_idle) return false;
    return pool_is_terminated(pool) == (pool_is_shutdown(pool) && now.threads == 0);
}

static void print_and_cancel(void *ctx, pool_job_t *job) {
    future_t *future = ctx;
    pool_job_future(job, &future);
    for (int i = 0; i < task_count; i++)
        if (tasks[i].future == future) printf("%d,", i);
    future_release(future);
    pool_job_cancel(job);
}

static void begin(const int *n) {
    pool_free(pool);
    for (int i = task_count - 1; i >= 0; i--) {
        future_release(tasks[i].gate);
        future_release(tasks[i].future);
    }
    task_count = 0;
    memset(tasks, 0, sizeof tasks);
    pool_config_t *config = pool_config_new();
    pool_config_set_threads(config, n[0], n[1]);
    pool_config_set_queue_capacity(config, n[2] < 0 ? POOL_UNBOUNDED : (size_t)n[2]);
    pool_config_set_rejection(config, n[3]);
    pool_config_set_keep_alive(config, n[4] * POOL_SECOND);
    /* DIFFERENCE an-unbounded-queue-adds-threads-first */
    if (n[2] < 0) pool_config_set_growth(config, POOL_GROW_QUEUE_FIRST);
    pool_new_with(config, &pool);
    pool_config_free(config);
}

static void play(const char *operation, const int *n) {
    task_t *task = &tasks[n[0]];
    size_t started;
#define IS(name) !strcmp(operation, name)
    if (IS("new")) begin(n);
    if (IS("submit")) {
        task = &tasks[task_count++];
        task->gate = future_new_promise(NULL);
        task->yields = n[0];
        task->fails = n[1];
        task->future = pool_submit(pool, body, task);
        if (task->future) printf("accepted");
        else printf("%s", pool_last_error() == POOL_FULL ? "full" : "shutdown");
    }
    if (IS("finish") && task->started) task->must_end |= future_complete(task->gate, NULL);
    if (IS("cancel")) {
        bool won = future_cancel(task->future, n[1]);
        task->must_end |= won && n[1] && task->yields;
        printf("%d", won);
    }
    if (IS("remove")) printf("%d", pool_remove(pool, task->future));
    if (IS("resize")) pool_set_threads(pool, n[0], n[1]);
    if (IS("policy")) pool_set_rejection(pool, n[0]);
    if (IS("prestart")) {
        pool_prestart(pool, 1, &started);
        printf("%zu", started);
    }
    if (IS("shutdown")) pool_shutdown(pool);
    if (IS("stop")) pool_shutdown_now(pool);
    if (IS("drain")) pool_shutdown_and_drain(pool, print_and_cancel, NULL);
    if (IS("stop") || IS("drain")) {
        for (int i = 0; i < task_count; i++) tasks[i].must_end |= tasks[i].yields;
    }
}

static const char *phase(void) {
    if (pool_is_terminated(pool)) return "terminated";
    return pool_is_terminating(pool) ? "terminating" : "running";
}

/* How the task's body ended: on the caller, interrupted, or on a worker. */
static const char *ending_mark(const task_t *task) {
    if (!task->ended) return "";
    if (task->on_caller) return "c";
    return task->interrupted ? "i" : "w";
}

int main(void) {
    char operation[16];
    for (int n[5]; scanf("%15s %d %d %d %d %d", operation, n, n + 1, n + 2, n + 3, n + 4) == 6;) {
        play(operation, n);
        while (!is_settled() || !is_settled()) sched_yield();
        pool_stats_t now = stats();
        printf(" threads=%d largest=%d active=%d queued=%d %s", (int)now.threads, (int)now.largest_threads,
               (int)now.active_threads, (int)now.queued, phase());
        for (task_t *task = tasks; task < tasks + task_count; task++)
            printf(" %c%s", "-NQRSFC"[future_state(task->future)], ending_mark(task));
        putchar('\n');
    }
    return pool_free(pool);
}
