// This library, through its C API and the shared library, with default settings unless a row gives others.
#include "../workloads.hpp"
#include <futuretask.h>
using namespace bench;

static void ok(pool_status status) { require(status == POOL_OK, status ? pool_last_message() : ""); }

static int call_successor(void *n, void **result) { return *result = (void *)successor(intptr_t(n)), 0; }

struct Pool {
    static constexpr bool is_recursive = true;
    pool_t *pool;

    explicit Pool(int workers) {
        if (argument("capacity", -1) < 0 && !argument("spin")) {
            pool = argument("cached") ? pool_new_cached() : pool_new(workers);
            return;
        }
        pool_config_t *config = pool_config_new();
        ok(pool_config_set_threads(config, workers, workers));
        if (argument("capacity", -1) >= 0) {
            ok(pool_config_set_queue_capacity(config, argument("capacity")));
            ok(pool_config_set_rejection(config, argument("block") ? POOL_REJECT_BLOCK : POOL_REJECT_CALLER_RUNS));
        }
        ok(pool_config_set_spin(config, argument("spin")));
        ok(pool_new_with(config, &pool));
        pool_config_free(config);
    }
    ~Pool() { pool_free(pool); }

    void execute(Runnable function, void *ctx) { ok(pool_execute(pool, function, ctx)); }

    // A run of the program submits one function, so the context is free to carry the argument.
    future_t *submit(Callable function, intptr_t n) {
        alignas(128) static Callable submitted[16];
        if (submitted[0] != function) submitted[0] = function;
        return pool_submit(pool, [](void *n, void **result) { return *result = (void *)submitted[0](intptr_t(n)), 0; }, (void *)n);
    }

    static intptr_t get(future_t *future) {
        void *result;
        ok(future_get(future, &result)), ok(future_release(future));
        return intptr_t(result);
    }

    template <class F, class G> void fork_join(F submitted, G own) {
        future_t *future = pool_submit(pool, [](void *f, void **) { return (*static_cast<F *>(f))(), 0; }, &submitted);
        own(), get(future);
    }

    template <class F> void fork_all(int count, F body) {
        std::pair<F *, int> calls[8];
        pool_task_t tasks[8];
        for (int i = 0; i < count; i++) {
            calls[i] = {&body, i};
            tasks[i] = {[](void *ctx, void **) {
                auto [body, i] = *static_cast<std::pair<F *, int> *>(ctx);
                return (*body)(i), 0;
            }, &calls[i], nullptr, nullptr};
        }
        ok(pool_invoke_all(pool, tasks, count, POOL_FOREVER, nullptr));
    }

    // Workloads that only the JDK shares, and so are written once here and once in Java.
    void run_own(const std::string &name) {
        long count = argument("tasks");
        std::vector<pool_task_t> tasks;
        std::vector<future_t *> futures(count);
        for (long i = 0; i < count; i++) tasks.push_back({call_successor, (void *)i, nullptr, nullptr});

        if (name == "batch") {
            std::vector<void *> contexts(count);
            measure(count, [&] { ok(pool_execute_batch(pool, counted_task, contexts.data(), count, nullptr)), Finished::await(count); });
        }
        if (name == "invoke_all")
            measure(count, [&] {
                ok(pool_invoke_all(pool, tasks.data(), count, POOL_FOREVER, futures.data()));
                for (long i = 0; i < count; i++) require(get(futures[i]) == i + 1, "invoke_all");
            });
        if (name == "invoke_any")
            measure(1, [&] {
                size_t index;
                ok(pool_invoke_any(pool, tasks.data(), count, POOL_FOREVER, &index, futures.data()));
                require(get(futures[0]) == intptr_t(index) + 1, "invoke_any");
            });
        if (name == "completions") {
            pool_completions_t *completions = pool_completions_new();
            measure(count, [&] {
                long sum = 0;
                for (auto &task : tasks) ok(pool_completions_submit(completions, pool, &task, nullptr, nullptr));
                for (auto &future : futures) ok(pool_completions_take(completions, POOL_FOREVER, &future, nullptr)), sum += get(future);
                require(sum == count * (count + 1) / 2, "completions");
            });
        }
        if (name == "cancel")
            measure(count, [&] {
                future_t *gate = future_new_promise(nullptr);
                for (int i = 0; i < 2; i++) execute([](void *gate) { future_get(static_cast<future_t *>(gate), nullptr); }, gate);
                for (long i = 0; i < count; i++) futures[i] = pool_submit(pool, call_successor, nullptr);
                for (auto future : futures) require(future_cancel(future, false), "cancel"), future_release(future);
                future_complete(gate, nullptr), ok(pool_wait_idle(pool, POOL_FOREVER)), future_release(gate);
            });
    }
};

int main(int argc, char **argv) { return run<Pool>(argc, argv); }
