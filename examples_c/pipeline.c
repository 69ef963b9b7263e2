/* A bounded pool with a group, a continuation and a deadline. Given a path, it writes a trace there. */
#include <futuretask.h>
#include <stdio.h>

static int fetch(void *page, void **result) {
    pool_name_task("fetch");
    *result = page;
    return pool_sleep((200 + (intptr_t)page * 70) * POOL_MICROSECOND);
}

static int summarise(void *ctx, void *page, void **result) {
    pool_name_task("summarise");
    *result = ctx ? ctx : page;
    return pool_sleep(300 * POOL_MICROSECOND);
}

int main(int argc, char **argv) {
    pool_t *pool;
    pool_config_t *config = pool_config_new();
    pool_config_set_threads(config, 3, 3);
    pool_config_set_queue_capacity(config, 4);
    pool_config_set_rejection(config, POOL_REJECT_BLOCK); /* back-pressure */
    pool_status status = pool_new_with(config, &pool);
    pool_config_free(config);
    pool_start_observing(pool, 1000);

    pool_group_t *pages = pool_group_new(pool, true);
    for (intptr_t page = 0; page < 9 && status == POOL_OK; page++)
        status = pool_group_submit(pages, &(pool_task_t){.function = fetch, .ctx = (void *)page});
    if (status == POOL_OK) status = pool_group_wait(pages, POOL_FOREVER, NULL);
    pool_group_free(pages);

    future_t *index = pool_submit(pool, fetch, NULL), *summary = NULL;
    pool_cancel_after(pool, index, 60 * POOL_SECOND);
    if (status == POOL_OK) status = future_then(index, pool, summarise, NULL, NULL, NULL, &summary);
    if (status == POOL_OK) status = future_get(summary, NULL);
    if (status == POOL_OK && argc > 1) status = pool_write_trace(pool, argv[1]);
    if (status != POOL_OK) fprintf(stderr, "%s\n", pool_last_message());

    future_release(index);
    future_release(summary);
    pool_free(pool);
    return status;
}
