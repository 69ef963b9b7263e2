// The entry point of every native pool's program: PROGRAM WORKLOAD NAME=NUMBER...
//
// A peer is a class with a constructor that takes the number of workers, `execute`, `submit` and `get`. It takes part
// in further workloads by having the members that they ask for. The first workload to know the name ends the process.
#pragma once
#include "composed.hpp"
#include "flat.hpp"
#include "graph.hpp"
#include "recursive.hpp"
#include "scale.hpp"
#include <cstring>

namespace bench {

// Stores the arguments, and returns the workload's name.
inline std::string parse(int argc, char **argv) {
    for (int i = 2; i < argc; i++) {
        char *equals = std::strchr(argv[i], '=');
        arguments[std::string(argv[i], equals)] = std::atol(equals + 1);
    }
    steps_per_task = argument("steps");
    return argv[1];
}

// The whole program of a peer that has loops and no tasks.
template <class Pool> int run_composed(int argc, char **argv) {
    std::string name = parse(argc, argv);
    Pool pool(argument("workers", 2));
    composed(pool, name);
    unsupported();
}

template <class Pool> int run(int argc, char **argv) {
    std::string name = parse(argc, argv);
    if (name == "serial") measure(1, [] { work(); });
    if (name == "create") create<Pool>();
    if (name == "threads") threads<Pool>();
    Pool pool(argument("workers", 2));
    flat(pool, name);
    composed(pool, name);
    graph(pool, name);
    scale(pool, name);
    recursive(pool, pool, name);
    if constexpr (requires { pool.run_own(name); }) pool.run_own(name);
    unsupported();
}

}  // namespace bench
