#include "../workloads.hpp"
#include <folly/executors/CPUThreadPoolExecutor.h>
#include <folly/futures/Future.h>
using namespace bench;

struct Pool {
    folly::CPUThreadPoolExecutor executor;

    explicit Pool(int workers) : executor(workers) {}

    void execute(Runnable function, void *ctx) { executor.add([=] { function(ctx); }); }

    folly::Future<intptr_t> submit(Callable function, intptr_t n) {
        return folly::via(&executor, [=] { return function(n); });
    }

    static intptr_t get(folly::Future<intptr_t> &future) { return std::move(future).get(); }

    long chain(long count) {
        folly::Promise<intptr_t> first;
        auto last = first.getSemiFuture().via(&executor);
        for (long i = 0; i < count; i++) last = std::move(last).thenValue([](intptr_t n) { return successor(n); });
        first.setValue(0);
        return get(last);
    }
};

int main(int argc, char **argv) { return run<Pool>(argc, argv); }
