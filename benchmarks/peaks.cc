// Prints this machine's peaks, on all its threads: int8 operations a second, and then bytes a
// second for reading each size that is given. Usage: peaks THREADS BYTES...
#include <immintrin.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#ifdef __AVX512VNNI__
using Vector = __m512i;
#define MULTIPLY_ADD "vpdpbusd %2, %2, %0"
#elif defined(__AVXVNNI__)
using Vector = __m256i;
#define MULTIPLY_ADD "%{vex%} vpdpbusd %2, %2, %0"
#else
using Vector = __m256i;
#define MULTIPLY_ADD "vpmaddubsw %2, %2, %1\n\tvpaddw %1, %0, %0"
#endif

constexpr int kChains = 12, kProducts = 10'000'000, kTries = 15;

// The shortest time in which every thread does work(its number).
template <typename Work>
double best_seconds(int threads, Work work) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> running;
    for (int thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
    for (std::thread& thread : running) thread.join();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

double operations_a_second(int threads) {
  const double seconds = best_seconds(threads, [](int) {
    Vector sums[kChains] = {}, factor = ~Vector{}, product;
    for (int i = 0; i < kProducts; ++i)
#pragma GCC unroll 16
      for (Vector& sum : sums) asm volatile(MULTIPLY_ADD : "+v"(sum), "=&v"(product) : "v"(factor));
  });
  return 2.0 * sizeof(Vector) * kChains * kProducts * threads / seconds;
}

// Some CPUs reach their peak only when each thread reads several places at once.
double bytes_a_second(int threads, size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, size, MADV_HUGEPAGE);
  std::memset(memory, 1, size);
  const size_t passes = 1 + 500'000'000 / size;
  double best = 0;
  for (size_t places : {1, 4, 8}) {
    const size_t length = size / sizeof(Vector) / threads / places;
    const double seconds = best_seconds(threads, [&](int thread) {
      const volatile Vector* from = static_cast<Vector*>(memory) + thread * places * length;
      for (size_t pass = 0; pass < passes; ++pass)
        for (size_t i = 0; i + 4 <= length; i += 4)
          for (size_t place = 0; place < places; ++place)
            for (size_t j = 0; j < 4; ++j) asm volatile("" : : "v"(Vector(from[place * length + i + j])));
    });
    best = std::max(best, size * passes / seconds);
  }
  munmap(memory, size);
  return best;
}

int main(int count, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  std::printf("%g\n", operations_a_second(threads));
  for (int i = 2; i < count; ++i) std::printf("%g\n", bytes_a_second(threads, std::atoll(arguments[i])));
}
