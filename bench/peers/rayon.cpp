#include "../workloads.hpp"
using namespace bench;

extern "C" {
void *rayon_new(size_t workers);
void rayon_spawn(void *pool, Runnable function, void *ctx);
}

struct Pool : StdFutures<Pool> {
    // Dropping a rayon pool does not wait for its threads.
    static constexpr bool is_global = true;
    void *pool;

    explicit Pool(int workers) : pool(rayon_new(workers)) {}

    void execute(Runnable function, void *ctx) { rayon_spawn(pool, function, ctx); }
};

int main(int argc, char **argv) { return run<Pool>(argc, argv); }
