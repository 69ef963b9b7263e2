/* Gets results in a libuv loop, without blocking it. Link with -luv. */
#include <futuretask.h>
#include <stdio.h>
#include <uv.h>

static int unanswered = 3;

static int slow_square(void *ctx, void **result) {
    intptr_t n = (intptr_t)ctx;
    *result = (void *)(n * n);
    return pool_sleep(n * POOL_MILLISECOND);
}

static void on_readable(uv_poll_t *watcher, int status, int events) {
    future_t *future;
    void *tag, *square;
    while (status == 0 && (events & UV_READABLE) && pool_completions_poll(watcher->data, &future, &tag) == POOL_OK) {
        if (future_get(future, &square) == POOL_OK) printf("%s: %ld\n", (const char *)tag, (long)(intptr_t)square);
        future_release(future);
        if (--unanswered == 0) uv_close((uv_handle_t *)watcher, NULL);
    }
}

int main(void) {
    char *names[] = {"thirty", "twenty", "ten"};
    pool_t *pool = pool_new(3);
    pool_completions_t *completions = pool_completions_new();
    for (intptr_t i = 0; i < 3; i++) {
        pool_task_t task = {.function = slow_square, .ctx = (void *)(30 - 10 * i)};
        if (pool_completions_submit(completions, pool, &task, names[i], NULL) != POOL_OK) return puts(pool_last_message()), 1;
    }
    int fd;
    uv_poll_t watcher = {.data = completions};
    if (pool_completions_fd(completions, &fd) != POOL_OK) return puts(pool_last_message()), 1;
    uv_poll_init(uv_default_loop(), &watcher, fd);
    uv_poll_start(&watcher, UV_READABLE, on_readable);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);

    uv_loop_close(uv_default_loop());
    pool_completions_free(completions);
    pool_free(pool);
    return unanswered;
}
