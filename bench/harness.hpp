// What every workload uses: arguments, clocks, busy work, and the measuring loop.
#pragma once
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <map>
#include <string>
#include <thread>

namespace bench {

using Runnable = void (*)(void *);
using Callable = intptr_t (*)(intptr_t);

// The Runnable whose context is a lambda of type F. Every pool with a C interface gets its forks through this.
template <class F> void call(void *lambda) { (*static_cast<F *>(lambda))(); }

// The NAME=NUMBER pairs of the command line.
inline std::map<std::string, long> arguments;

inline long argument(const char *name, long otherwise = 0) {
    auto found = arguments.find(name);
    return found == arguments.end() ? otherwise : found->second;
}

inline void require(bool holds, const char *what) {
    if (holds) return;
    std::fprintf(stderr, "wrong result: %s\n", what);
    std::_Exit(1);
}

// Ends the run with no figure, which leaves this pool out of the row.
[[noreturn]] inline void unsupported() {
    std::puts("{}");
    std::fflush(stdout);
    std::_Exit(0);
}

inline int64_t now(clockid_t clock = CLOCK_MONOTONIC) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1'000'000'000L + time.tv_nsec;
}

inline int64_t cpu_time() { return now(CLOCK_PROCESS_CPUTIME_ID); }

inline void sleep_until(int64_t moment) {
    timespec time{moment / 1'000'000'000, moment % 1'000'000'000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, nullptr);
}

inline void sleep_for(int64_t duration) { sleep_until(now() + duration); }

// A fixed amount of arithmetic. Spinning on a clock instead would count time without a core as work done.
inline uint64_t churn(uint64_t value, long steps) {
    while (steps-- > 0) value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
    return value;
}

inline long steps_per_task;

inline void work(long steps = steps_per_task) {
    uint64_t value = 1;
    asm volatile("" : "+r"(value));
    value = churn(value, steps);
    asm volatile("" : : "r"(value));
}

// Counts finished tasks without making them share a cache line.
class Finished {
    struct alignas(128) Slot {
        std::atomic<long> count;
    };
    static inline Slot slots[4096];
    static inline std::atomic<int> used;
    static inline thread_local Slot *mine;
    static inline long expected;

  public:
    static void add() {
        if (!mine) mine = &slots[used++];
        mine->count.store(mine->count.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    }

    static void await(long more) {
        expected += more;
        for (int polls = 0;; polls++) {
            long total = 0;
            for (int i = 0; i < used; i++) total += slots[i].count;
            require(total <= expected, "a task ran twice");
            if (total == expected) return;
            if (polls < 200) std::this_thread::yield();
            else sleep_for(20'000);
        }
    }
};

inline void counted_task(void *) {
    work();
    Finished::add();
}

inline intptr_t successor(intptr_t n) {
    work();
    return n + 1;
}

// Prints the run's figures and ends it.
[[noreturn]] inline void report(double value, double cpu, double delay = 0) {
    std::printf("{\"value\": %.3f, \"cpu\": %.3f, \"delay\": %.0f}\n", value, cpu, delay);
    std::fflush(stdout);
    // Some peers cannot be shut down, and none is timed on that here.
    std::_Exit(0);
}

// Repeats `round`, which does `operations` of something: first to warm up, then for the time given.
template <class Round> void measure(long operations, Round round) {
    int64_t budget = argument("ms", 200) * 1'000'000;
    int64_t warm = now() + budget / 3;
    do round();
    while (now() < warm);

    int64_t began = now(), cpu_began = cpu_time();
    long done = 0;
    // Rounds go in ever larger lots, so that reading the clock costs nothing.
    for (long lot = 1; now() - began < budget; lot = lot * 5 / 4 + (lot < 4)) {
        for (long i = 0; i < lot; i++) round();
        done += lot * operations;
    }
    report(double(now() - began) / done, double(cpu_time() - cpu_began) / done);
}

// Elapsed time, and the CPU time of the whole process.
struct Times {
    int64_t wall, cpu;
};

class Stopwatch {
    // The CPU clock is slow to read when there are many threads, so both readings fall outside the elapsed time.
    int64_t cpu_began = cpu_time();
    int64_t began = now();

  public:
    Times read() const { return {now() - began, cpu_time() - cpu_began}; }
};

// What a round reports of itself: the times of the part that counts, and what to divide them by.
struct Lap {
    Times times;
    double units;
};

// As `measure`, for a `round` that times itself and returns a Lap.
template <class Round> void measure_laps(Round round) {
    round();
    int64_t end = now() + argument("ms", 200) * 1'000'000;
    double wall = 0, cpu = 0, units = 0;
    do {
        Lap lap = round();
        wall += lap.times.wall;
        cpu += lap.times.cpu;
        units += lap.units;
    } while (now() < end);
    report(wall / units, cpu / units);
}

// Futures for a peer that has none of its own.
template <class Pool> struct StdFutures {
    std::future<intptr_t> submit(Callable function, intptr_t n) {
        struct Call {
            Callable function;
            intptr_t n;
            std::promise<intptr_t> promise;
        };
        auto *call = new Call{function, n, {}};
        auto future = call->promise.get_future();
        static_cast<Pool *>(this)->execute([](void *ctx) {
            auto *call = static_cast<Call *>(ctx);
            call->promise.set_value(call->function(call->n));
            delete call;
        }, call);
        return future;
    }
    static intptr_t get(std::future<intptr_t> &future) { return future.get(); }
};

}  // namespace bench
