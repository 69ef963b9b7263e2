#include <futuretask.hpp>
#include <iostream>

int main() {
    using namespace std::chrono_literals;
    futuretask::pool pool(4);
    auto answer = pool.submit([](int a, int b) { return a * b; }, 6, 7);
    std::cout << answer.get(1s) << '\n'; // or throws what the task threw
}
