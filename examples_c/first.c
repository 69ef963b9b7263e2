#include <futuretask.h>
#include <stdio.h>

static int square(void *ctx, void **result) {
    intptr_t n = (intptr_t)ctx;
    *result = (void *)(n * n);
    return 0; /* or an error code of your own */
}

int main(void) {
    pool_t *pool = pool_new(0); /* one worker per CPU */
    future_t *future = pool_submit(pool, square, (void *)12);

    void *result;
    pool_status status = future_get_timeout(future, POOL_SECOND, &result);
    if (status == POOL_OK) printf("%ld\n", (long)(intptr_t)result);
    else fprintf(stderr, "%s\n", pool_last_message());

    future_release(future);
    pool_free(pool);
    return status;
}
