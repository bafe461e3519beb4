// The host's side of every baseline: timing rounds, and printing rows of bench.csv.
#pragma once
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <vector>

using u32 = unsigned;
using u64 = unsigned long long;
using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

[[noreturn]] inline void fail(const char *what, const char *why) {
  fprintf(stderr, "%s: %s\n", what, why);
  fflush(stdout);
  std::_Exit(1);
}

#define CHECK(call)                                                                                                    \
  if (cudaError_t error = (call)) fail(#call, cudaGetErrorString(error))

constexpr u32 ROUNDS = 50000, WARM_UP = ROUNDS / 10, TOTAL = WARM_UP + ROUNDS;
// The longest wait before a call in a spaced case.
constexpr double GAP_US = 20;

// Mapped memory for requests and replies, and the stream of the kernel that serves them.
struct Bus {
  static constexpr size_t BYTES = 64 << 10;
  u64 *request, *reply;
  cudaStream_t stream;

  // Waits for the kernel, and clears both for the next.
  void finish() const {
    CHECK(cudaGetLastError());
    CHECK(cudaStreamSynchronize(stream));
    memset(request, 0, BYTES);
    memset(reply, 0, BYTES);
  }
};

// The microseconds of each round after the warm-up. Each follows an untimed wait of up to `gap_us`.
template <class Round> std::vector<double> sample(double gap_us, Round round) {
  std::vector<double> times;
  times.reserve(ROUNDS);
  std::minstd_rand random;
  for (u32 i = 1; i <= TOTAL; i++) {
    if (gap_us > 0) {
      auto until = Clock::now() + Microseconds(std::uniform_real_distribution<>(0, gap_us)(random));
      while (Clock::now() < until) {
      }
    }
    auto start = Clock::now();
    round(i);
    if (i > WARM_UP) times.push_back(Microseconds(Clock::now() - start).count());
  }
  return times;
}

inline void print_row(const std::string &name, const std::string &metric, double value) {
  printf("%s,%s,%.3f\n", name.c_str(), metric.c_str(), value);
}

inline void print_percentiles(const std::string &name, std::vector<double> times) {
  std::sort(times.begin(), times.end());
  for (int percent : {1, 10, 25, 50, 75, 90, 99})
    print_row(name, "p" + std::to_string(percent) + "_us", times[times.size() * percent / 100]);
  print_row(name, "p999_us", times[times.size() * 999 / 1000]);
}

template <class Arrived> void await(Arrived arrived) {
  for (u64 spins = 0; !arrived();)
    if (++spins > 4'000'000'000) fail("a baseline", "no reply came");
}

// The median time of five runs, after one to warm up.
template <class Work> double median_us(cudaStream_t stream, Work work) {
  std::vector<double> times;
  for (int run = 0; run < 6; run++) {
    auto start = Clock::now();
    work();
    CHECK(cudaStreamSynchronize(stream));
    if (run > 0) times.push_back(Microseconds(Clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[2];
}

inline int attribute(cudaDeviceAttr which) {
  int value;
  CHECK(cudaDeviceGetAttribute(&value, which, 0));
  return value;
}

// Each prints the rows of the file that it is named after.
void report_calls(const Bus &bus);
void report_streams(const Bus &bus);
void report_children(const Bus &bus);
void report_teams(const Bus &bus);
