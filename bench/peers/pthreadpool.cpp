// pthreadpool has loops and no tasks with futures, so it takes part in the loop rows only.
#include "../workloads.hpp"
#include <pthreadpool.h>
using namespace bench;

struct Pool {
    pthreadpool_t pool;

    explicit Pool(int workers) : pool(pthreadpool_create(workers)) {}

    template <class F> void loop(long count, F body) {
        auto tile = [](void *f, size_t begin, size_t length) { (*static_cast<F *>(f))(begin, begin + length); };
        pthreadpool_parallelize_1d_tile_1d(pool, tile, &body, count, (count + 63) / 64, 0);
    }
};

int main(int argc, char **argv) { return run_composed<Pool>(argc, argv); }
