// OpenMP has loops and no tasks with futures, so it takes part in the loop rows only.
#include "../workloads.hpp"
using namespace bench;

struct Pool {
    int workers;

    template <class F> void loop(long count, F body) {
        if (argument("uneven")) {
#pragma omp parallel for num_threads(workers) schedule(guided)
            for (long i = 0; i < count; i++) body(i, i + 1);
        } else {
#pragma omp parallel for num_threads(workers) schedule(static)
            for (long i = 0; i < count; i++) body(i, i + 1);
        }
    }
};

int main(int argc, char **argv) { return run_composed<Pool>(argc, argv); }
