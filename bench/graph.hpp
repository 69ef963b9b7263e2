// A graph of empty nodes, built and run once in each round. A peer takes part by having `run_graph(nodes)`, which calls
// each node's `visit` after those of its inputs, and returns when all have run. Only the first node has no inputs.
#pragma once
#include "harness.hpp"
#include <algorithm>
#include <vector>

namespace bench {

class Node {
    // The nodes of the process's one graph, and the number of the round that is under way.
    static inline std::vector<Node> *graph;
    static inline long round;
    // The last round in which this node ran.
    std::atomic<long> visited;

    bool ran_in(long wanted) const { return visited.load(std::memory_order_relaxed) == wanted; }

  public:
    static constexpr size_t MOST_INPUTS = 3;
    // The indices of distinct, earlier nodes.
    std::vector<size_t> inputs;

    void visit() {
        require(ran_in(round - 1), "a node ran twice");
        for (size_t input : inputs) require((*graph)[input].ran_in(round), "a node ran before its input");
        visited.store(round, std::memory_order_relaxed);
    }

    // Has `pool` build and run the graph, and checks that it left no node out.
    template <class Pool> static void run_round(Pool &pool, std::vector<Node> &nodes) {
        graph = &nodes;
        round++;
        pool.run_graph(nodes);
        for (Node &node : nodes) require(node.ran_in(round), "a node did not run");
    }
};

// Makes the same random graph in every process.
inline std::vector<Node> random_graph(size_t count) {
    std::vector<Node> nodes(count);
    uint64_t seed = 0;
    for (size_t i = 0; i < count; i++) {
        std::vector<size_t> &inputs = nodes[i].inputs;
        while (inputs.size() < std::min(i, Node::MOST_INPUTS)) {
            seed++;
            size_t input = (churn(seed, 2) >> 32) % i;
            if (std::ranges::count(inputs, input) == 0) inputs.push_back(input);
        }
    }
    return nodes;
}

template <class Pool> void graph(Pool &pool, const std::string &name) {
    if constexpr (requires(std::vector<Node> nodes) { pool.run_graph(nodes); })
        if (name == "graph") {
            std::vector<Node> nodes = random_graph(argument("tasks"));
            measure(nodes.size(), [&] { Node::run_round(pool, nodes); });
        }
}

}  // namespace bench
