// A heat equation on OpenMP's threads, with a barrier at each step. It prints its speed.

#include <chrono>
#include <cstdio>
#include <utility>
#include <vector>

int main() {
  constexpr int size = 512;
  std::vector<double> now(size_t{size} * size, 1.0);
  std::vector<double> next = now;
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> spent{};
  int steps = 0;
  for (; spent.count() < 1; ++steps, spent = std::chrono::steady_clock::now() - start) {
#pragma omp parallel for
    for (int row = 1; row < size - 1; ++row)
      for (int at = row * size + 1; at < (row + 1) * size - 1; ++at)
        next[at] = (now[at - 1] + now[at + 1] + now[at - size] + now[at + size]) / 4;
    std::swap(now, next);
  }
  std::printf("Performance: %.0f steps/s, heat %g\n", steps / spent.count(), now[size + 1]);
}
