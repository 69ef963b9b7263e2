#include "../workloads.hpp"
#include <uv.h>
using namespace bench;

struct Pool : StdFutures<Pool> {
    static constexpr bool is_global = true;

    struct Request : uv_work_t {
        Runnable function;
    };

    explicit Pool(int workers) { setenv("UV_THREADPOOL_SIZE", std::to_string(workers).c_str(), 1); }

    void execute(Runnable function, void *ctx) {
        auto *request = new Request;
        request->function = function;
        request->data = ctx;
        auto call = [](uv_work_t *work) { static_cast<Request *>(work)->function(work->data); };
        auto destroy = [](uv_work_t *work, int) { delete static_cast<Request *>(work); };
        uv_queue_work(uv_default_loop(), request, call, destroy);
    }

    void pump() { uv_run(uv_default_loop(), UV_RUN_DEFAULT); }
};

int main(int argc, char **argv) { return run<Pool>(argc, argv); }
