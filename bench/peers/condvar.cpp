// The textbook pool: one queue, one mutex and one condition variable. It shows what the kernel alone charges for
// starting, waking and joining threads.
#include "../workloads.hpp"
#include <condition_variable>
#include <deque>
#include <mutex>
using namespace bench;

class Pool : public StdFutures<Pool> {
    struct Task {
        Runnable function;
        void *ctx;
    };

    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Task> queue;
    bool is_stopping = false;
    std::vector<std::thread> workers;

    void serve() {
        std::unique_lock lock(mutex);
        for (;;) {
            changed.wait(lock, [&] { return is_stopping || !queue.empty(); });
            if (queue.empty()) return;
            Task task = queue.front();
            queue.pop_front();
            lock.unlock();
            task.function(task.ctx);
            lock.lock();
        }
    }

  public:
    explicit Pool(int count) {
        for (int i = 0; i < count; i++) workers.emplace_back([this] { serve(); });
    }

    ~Pool() {
        std::unique_lock lock(mutex);
        is_stopping = true;
        lock.unlock();
        changed.notify_all();
        for (std::thread &worker : workers) worker.join();
    }

    void execute(Runnable function, void *ctx) {
        std::unique_lock lock(mutex);
        queue.push_back({function, ctx});
        lock.unlock();
        changed.notify_one();
    }

    void execute_batch(Runnable function, const std::vector<void *> &contexts) {
        std::unique_lock lock(mutex);
        for (void *ctx : contexts) queue.push_back({function, ctx});
        lock.unlock();
        changed.notify_all();
    }
};

int main(int argc, char **argv) { return run<Pool>(argc, argv); }
