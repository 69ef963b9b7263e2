#include "../workloads.hpp"
#include <glib.h>
using namespace bench;

struct Pool : StdFutures<Pool> {
    // A freed pool leaves its threads to the next one.
    static constexpr bool is_global = true;
    GThreadPool *pool;
    // A GLib pool has one function, and a run of this program submits only one.
    std::atomic<Runnable> function;

    // GLib takes no null item, so contexts are offset by one.
    explicit Pool(int workers) {
        auto call = [](void *item, void *self) {
            Runnable function = static_cast<Pool *>(self)->function;
            function((void *)(intptr_t(item) - 1));
        };
        pool = g_thread_pool_new(call, this, workers, TRUE, nullptr);
    }
    ~Pool() { g_thread_pool_free(pool, FALSE, TRUE); }

    void execute(Runnable submitted, void *ctx) {
        if (function != submitted) function = submitted;
        g_thread_pool_push(pool, (void *)(intptr_t(ctx) + 1), nullptr);
    }
};

int main(int argc, char **argv) { return run<Pool>(argc, argv); }
