// rayon, called as this library is: through a shared library and function pointers.
#include "../workloads.hpp"
using namespace bench;

extern "C" {
void *rayon_new(size_t workers);
void rayon_spawn(void *pool, Runnable function, void *ctx);
void rayon_join(Runnable first, void *first_ctx, Runnable second, void *second_ctx);
}

struct Pool : StdFutures<Pool> {
    // Dropping a rayon pool does not wait for its threads.
    static constexpr bool is_global = true;
    void *pool;

    explicit Pool(int workers) : pool(rayon_new(workers)) {}

    void execute(Runnable function, void *ctx) { rayon_spawn(pool, function, ctx); }

    template <class F, class G> void fork_join(F first, G second) { rayon_join(call<F>, &first, call<G>, &second); }
};

int main(int argc, char **argv) { return run<Pool>(argc, argv); }
