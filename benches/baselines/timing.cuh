// What the baselines share.
#pragma once
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <random>
#include <vector>

using u64 = unsigned long long;
using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

#define CHECK(call)                                                      \
  if (cudaError_t error = (call)) {                                      \
    fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(error));       \
    exit(1);                                                             \
  }

constexpr int ROUNDS = 50000, WARM_UP = ROUNDS / 10, TOTAL = WARM_UP + ROUNDS;
constexpr long long GIVE_UP_CYCLES = 12'000'000'000;

// Times each round, after an untimed wait of up to `gap_us`.
template <class Round> void report(const char *name, double gap_us, Round round) {
  std::vector<double> times;
  times.reserve(ROUNDS);
  std::minstd_rand random;
  for (u64 i = 1; i <= TOTAL; i++) {
    if (gap_us > 0) {
      auto until = Clock::now() + Microseconds(std::uniform_real_distribution<>(0, gap_us)(random));
      while (Clock::now() < until) {}
    }
    auto start = Clock::now();
    round(i);
    if (i > WARM_UP) times.push_back(Microseconds(Clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  for (int percent : {1, 10, 25, 50, 75, 90, 99}) printf("%s,p%d_us,%.3f\n", name, percent, times[ROUNDS * percent / 100]);
  printf("%s,p999_us,%.3f\n", name, times[ROUNDS * 999 / 1000]);
}

template <class Arrived> void await(u64 request, Arrived arrived) {
  for (u64 spins = 0; !arrived();)
    if (++spins > 4'000'000'000) {
      fprintf(stderr, "no reply to request %llu\n", request);
      exit(1);
    }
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

// The baselines of children.cu.
void report_children(volatile u64 *request, volatile u64 *reply, cudaStream_t stream);
