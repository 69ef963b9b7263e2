// This library, through its C API and the shared library, with default settings unless a row gives others.
#include "../workloads.hpp"
#include <futuretask.h>
using namespace bench;

static void ok(pool_status status) { require(status == POOL_OK, status ? pool_last_message() : ""); }

static int call_successor(void *n, void **result) { return *result = (void *)successor(intptr_t(n)), 0; }

struct Pool {
    static constexpr bool is_recursive = true;
    pool_t *pool;
    bool uses_groups = argument("groups");

    explicit Pool(int workers) {
        if (argument("capacity", -1) < 0 && !argument("spin") && !argument("priorities")) {
            pool = argument("cached") ? pool_new_cached() : pool_new(workers);
            if (argument("observed")) ok(pool_start_observing(pool, 0));
            return;
        }
        pool_config_t *config = pool_config_new();
        ok(pool_config_set_threads(config, workers, workers));
        if (argument("capacity", -1) >= 0) {
            ok(pool_config_set_queue_capacity(config, argument("capacity")));
            ok(pool_config_set_rejection(config, argument("block") ? POOL_REJECT_BLOCK : POOL_REJECT_CALLER_RUNS));
        }
        ok(pool_config_set_spin(config, argument("spin")));
        ok(pool_config_set_priorities(config, argument("priorities")));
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
        pool_task_t task{[](void *f, void **) { return (*static_cast<F *>(f))(), 0; }, &submitted, nullptr, nullptr};
        if (uses_groups) {
            pool_group_t *group = pool_group_new(pool, false);
            ok(pool_group_submit(group, &task)), own(), ok(pool_group_free(group));
        } else {
            future_t *future = pool_submit(pool, task.function, task.ctx);
            own(), get(future);
        }
    }

    void group(long count, Runnable function) {
        pool_group_t *group = pool_group_new(pool, false);
        pool_task_t task{[](void *f, void **) { return reinterpret_cast<Runnable>(f)(nullptr), 0; }, (void *)function, nullptr, nullptr};
        for (long i = 0; i < count; i++) ok(pool_group_submit(group, &task));
        ok(pool_group_free(group));
    }

    template <class F> void loop(long count, F body) {
        auto chunk = [](void *f, size_t begin, size_t end) { return (*static_cast<F *>(f))(begin, end), 0; };
        ok(pool_parallel_for(pool, 0, count, 0, chunk, &body, nullptr));
    }

    long chain(long count) {
        future_t *first = future_new_promise(nullptr), *last = first, *next;
        future_retain(first);
        auto add_one = [](void *, void *n, void **result) { return call_successor(n, result); };
        for (long i = 0; i < count; i++, last = next) ok(future_then(last, pool, add_one, nullptr, nullptr, nullptr, &next)), future_release(last);
        future_complete(first, nullptr), future_release(first);
        return get(last);
    }

    long timers(long count) {
        static std::vector<future_t *> futures(count);
        pool_task_t task{call_successor, nullptr, nullptr, nullptr};
        for (long i = 0; i < count; i++) ok(pool_schedule(pool, &task, delay_of(i), &futures[i]));
        return std::ranges::count_if(futures, [](future_t *timer) { return future_cancel(timer, false) && !future_release(timer); });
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
        if (!uses_groups) return ok(pool_invoke_all(pool, tasks, count, POOL_FOREVER, nullptr));
        pool_group_t *group = pool_group_new(pool, false);
        for (int i = 0; i < count; i++) ok(pool_group_submit(group, &tasks[i]));
        ok(pool_group_free(group));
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
