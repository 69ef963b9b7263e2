// This library through its C++ header, with the same lambdas as oneTBB and Taskflow get.
#include "../workloads.hpp"
#include <futuretask.hpp>
using namespace bench;

struct Pool {
    futuretask::pool pool;

    explicit Pool(int workers) : pool(workers) {}

    void execute(Runnable function, void *ctx) { pool.execute([=] { function(ctx); }); }
    futuretask::future<intptr_t> submit(Callable function, intptr_t n) { return pool.submit([=] { return function(n); }); }
    static intptr_t get(futuretask::future<intptr_t> &future) { return future.get(); }
};

int main(int argc, char **argv) { return run<Pool>(argc, argv); }
