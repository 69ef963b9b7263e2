/* Two tasks that overlap and write one variable. ThreadSanitizer must report it. */
#include <futuretask.h>
#include <stdatomic.h>

static atomic_int arrived;
static int unguarded;

static void race(void *ctx) {
    (void)ctx;
    atomic_fetch_add_explicit(&arrived, 1, memory_order_relaxed);
    while (atomic_load_explicit(&arrived, memory_order_relaxed) < 2) {}
    unguarded++;
}

int main(void) {
    pool_t *pool = pool_new(2);
    pool_execute(pool, race, NULL);
    pool_execute(pool, race, NULL);
    pool_free(pool);
    return unguarded == 0;
}
