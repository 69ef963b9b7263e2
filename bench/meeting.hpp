// Tasks that wait for one another, and so need a worker each.
#pragma once
#include "harness.hpp"
#include <pthread.h>

namespace bench {

// Long enough for threads that have nothing to do to stop spinning and fall asleep.
constexpr int64_t SETTLING_TIME = 20'000'000;

// `count` tasks call `attend`, and none returns until all have started and the owner has called `wait`.
class Meeting {
    // A pthread barrier never spins, and may be destroyed as soon as one wait has returned.
    pthread_barrier_t barrier;
    std::atomic<long> absent;
    Times until_full{};
    Stopwatch stopwatch;

  public:
    explicit Meeting(long count) : absent(count) { pthread_barrier_init(&barrier, nullptr, count + 1); }
    ~Meeting() { pthread_barrier_destroy(&barrier); }

    static void attend(void *ctx) {
        auto *meeting = static_cast<Meeting *>(ctx);
        long absent = meeting->absent.fetch_sub(1);
        require(absent > 0, "a task ran twice");
        if (absent == 1) meeting->until_full = meeting->stopwatch.read();
        pthread_barrier_wait(&meeting->barrier);
    }

    // Returns the times from the making of the meeting to the start of its last task.
    Times wait() {
        pthread_barrier_wait(&barrier);
        return until_full;
    }
};

// Gives one task to each of the pool's workers, and returns when all are running at once.
template <class Pool> void occupy_workers(Pool &pool, long workers) {
    Meeting meeting(workers);
    for (long i = 0; i < workers; i++) pool.execute(Meeting::attend, &meeting);
    meeting.wait();
}

// Leaves every worker started and idle, however lazily the pool starts them.
template <class Pool> void start_workers(Pool &pool, long workers) {
    occupy_workers(pool, workers);
    sleep_for(SETTLING_TIME);
}

}  // namespace bench
