// The C functions that the Python rows call.
#include "harness.hpp"

extern "C" {
void set_steps(int steps) { bench::steps_per_task = steps; }
int successor(int n) { return bench::successor(n); }

int callable(intptr_t n, intptr_t *result) {
    *result = bench::successor(n);
    return 0;
}
}
