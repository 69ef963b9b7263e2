#include "../workloads.hpp"
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
using namespace bench;

struct Pool : StdFutures<Pool> {
    boost::asio::thread_pool threads;

    explicit Pool(int workers) : threads(workers) {}

    void execute(Runnable function, void *ctx) { boost::asio::post(threads, [=] { function(ctx); }); }
};

int main(int argc, char **argv) { return run<Pool>(argc, argv); }
