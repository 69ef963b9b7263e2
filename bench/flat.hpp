// Workloads whose tasks are independent and come from outside the pool. They need `execute`, `submit` and `get`.
#pragma once
#include "harness.hpp"
#include <algorithm>
#include <barrier>
#include <fstream>
#include <vector>
#include <zlib.h>

namespace bench {

// Runs the event loop of a peer that needs the submitting thread to do so.
template <class Pool> void pump(Pool &pool) {
    if constexpr (requires { pool.pump(); }) pool.pump();
}

template <class Pool> using Futures = std::vector<decltype(std::declval<Pool>().submit(successor, 0))>;

template <class Pool> void execute(Pool &pool) {
    long producers = argument("producers", 1), each = argument("tasks") / producers;
    if (producers > 1 && requires { pool.pump(); }) unsupported();
    auto produce = [&] {
        for (long i = 0; i < each; i++) pool.execute(counted_task, nullptr);
    };
    std::barrier start(producers);
    for (long i = 1; i < producers; i++)
        std::thread([&] {
            for (;;) {
                start.arrive_and_wait();
                produce();
            }
        }).detach();
    measure(each * producers, [&] {
        if (producers > 1) start.arrive_and_wait();
        produce();
        pump(pool);
        Finished::await(each * producers);
    });
}

// Submits `count` calls, then reads and checks each.
template <class Pool, class Check> void gather(Pool &pool, Callable function, long count, Check is_right) {
    static Futures<Pool> futures;
    for (long i = 0; i < count; i++) futures.push_back(pool.submit(function, i));
    for (long i = 0; i < count; i++) require(is_right(i, pool.get(futures[i])), "a future's value");
    futures.clear();
    pump(pool);
}

template <class Pool> void rounds(Pool &pool) {
    long size = argument("tasks");
    measure(size, [&] { gather(pool, successor, size, [](long i, intptr_t result) { return result == i + 1; }); });
}

inline long resident_bytes() {
    long total, resident;
    std::ifstream("/proc/self/statm") >> total >> resident;
    return resident * sysconf(_SC_PAGESIZE);
}

template <class Pool> void memory(Pool &pool) {
    static std::atomic<bool> may_go;
    // The tasks themselves block, since some pools would start more threads or take the newest first.
    auto blocked = [](intptr_t n) {
        may_go.wait(false);
        return n + 1;
    };
    long count = argument("tasks");
    long before = resident_bytes();
    Futures<Pool> futures;
    futures.reserve(count);
    for (long i = 0; i < count; i++) futures.push_back(pool.submit(blocked, i));
    long after = resident_bytes();
    may_go = true;
    may_go.notify_all();
    for (long i = 0; i < count; i++) require(pool.get(futures[i]) == i + 1, "a future's value");
    report(double(after - before) / count, 0);
}

// Submits a task every `gap` nanoseconds, and reports the CPU per task and a percentile of the delay to start.
template <class Pool> void paced(Pool &pool, int64_t gap, int percentile, void (*body)(long)) {
    static std::vector<int64_t> times;
    static void (*run)(long);
    long warm_up = 100, count = argument("ms") * 1'000'000 / gap;
    times.resize(warm_up + count);
    run = body;
    int64_t cpu_began = 0, due = now();
    for (long i = 0; i < warm_up + count; i++) {
        if (i == warm_up) cpu_began = cpu_time();
        due += gap;
        sleep_until(due);
        times[i] = now();
        pool.execute([](void *ctx) {
            times[intptr_t(ctx)] = now() - times[intptr_t(ctx)];
            run(intptr_t(ctx));
            Finished::add();
        }, reinterpret_cast<void *>(i));
    }
    sleep_until(due + gap);
    double cpu = double(cpu_time() - cpu_began) / count;
    pump(pool);
    Finished::await(warm_up + count);
    std::sort(times.begin() + warm_up, times.end());
    report(cpu, cpu, times[warm_up + count * percentile / 100]);
}

template <class Pool> void sparse(Pool &pool) { paced(pool, 500'000, 50, [](long) {}); }

// Requests every 100 us: one in twenty blocks for a millisecond, and the rest compute briefly.
template <class Pool> void requests(Pool &pool) {
    paced(pool, 100'000, 99, [](long i) {
        if (churn(i + 1, 3) % 20 == 0) sleep_for(1'000'000);
        else work();
    });
}

template <class Pool> void idle(Pool &pool) {
    gather(pool, successor, 1000, [](long i, intptr_t result) { return result == i + 1; });
    sleep_for(20'000'000);
    // The two clocks are read a moment apart, so the figure is in whole steps of 10 us.
    auto of_other_threads = [] { return cpu_time() - now(CLOCK_THREAD_CPUTIME_ID); };
    int64_t began = of_other_threads();
    sleep_for(200'000'000);
    report(double((of_other_threads() - began) / 10'000 * 50), 0);
}

template <class Pool> void compress(Pool &pool) {
    constexpr long BLOCK = 4096, BLOCKS = 256;
    static std::string text;
    for (uint64_t i = 1; text.size() < BLOCK * BLOCKS; i++) text += std::to_string(churn(i, 2) % 5000) + " ";
    auto squeeze = [](intptr_t block) {
        Bytef out[2 * BLOCK];
        uLongf length = sizeof out;
        compress2(out, &length, reinterpret_cast<Bytef *>(&text[block * BLOCK]), BLOCK, 1);
        return intptr_t(crc32(0, out, length));
    };
    std::vector<intptr_t> expected;
    for (long block = 0; block < BLOCKS; block++) expected.push_back(squeeze(block));
    measure(BLOCKS, [&] { gather(pool, squeeze, BLOCKS, [&](long i, intptr_t crc) { return crc == expected[i]; }); });
}

template <class Pool> void create() {
    if constexpr (requires { Pool::is_global; }) unsupported();
    measure(1, [] {
        Pool pool(argument("workers", 2));
        gather(pool, successor, 2, [](long i, intptr_t result) { return result == i + 1; });
    });
}

template <class Pool> void flat(Pool &pool, const std::string &name) {
    if (name == "execute") execute(pool);
    if (name == "rounds") rounds(pool);
    if (name == "memory") memory(pool);
    if (name == "sparse") sparse(pool);
    if (name == "requests") requests(pool);
    if (name == "idle") idle(pool);
    if (name == "compress") compress(pool);
}

}  // namespace bench
