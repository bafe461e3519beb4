// Single calls: by a launch, and to resident kernels that poll in the best ways known.
#include <atomic>
#include <thread>

#include "device.cuh"

// Words in a packet of 32 bytes, and between the packets of two callers.
constexpr int WORDS = 8, APART = 32;
// The threads of a block-wide handler. The warps after them poll.
constexpr int HANDLERS = 256;
// The barriers that start a handler, and that come before its reply.
constexpr int START = 1, REPLY = 2;
constexpr int POLLS_IN_FLIGHT = 4, CALLERS = 8;

static __global__ void empty() {}

// One warp polls, and replies with each word plus one.
static __global__ void tagged_words(const u64 *request, u64 *reply) {
  long long born = clock64();
  for (u32 i = 1; i <= TOTAL; i++) {
    u64 word = tagged(i, 0);
    for (;;) {
      if (lane() < WORDS) word = load_sys(request + lane());
      if (__all_sync(~0u, word >> 32 == i)) break;
      if (__any_sync(~0u, clock64() - born > GIVE_UP_CYCLES)) __trap();
    }
    if (lane() < WORDS) store_sys(reply + lane(), tagged(i, word + 1));
  }
}

// The call that the block's handler has.
struct Call {
  u32 request[WORDS], reply[WORDS], tag, caller, is_taken;
};
static __shared__ Call call;

static __device__ void barrier(int id, int threads) {
  asm volatile("bar.sync %0,%1;" ::"r"(id), "r"(threads) : "memory");
}
static __device__ bool is_whole(u64 word, u32 tag) { return __all_sync(~0u, word >> 32 == tag); }

// A polling warp hands a request to the handler, and does not wait for it.
static __device__ void start_handler(u32 word) {
  if (lane() < WORDS) call.request[lane()] = word;
  asm volatile("bar.arrive %0,%1;" ::"n"(START), "n"(HANDLERS + 32) : "memory");
}

// Each warp adds one to a word, so a second barrier comes before the reply.
static __device__ void handle(u64 *reply, u32 tag) {
  if (lane() == 0) call.reply[threadIdx.x / 32] = call.request[threadIdx.x / 32] + 1;
  barrier(REPLY, HANDLERS);
  if (threadIdx.x < WORDS) store_sys(reply + threadIdx.x, tagged(tag, call.reply[threadIdx.x]));
}

// Measures the cycles of one read of the host's memory, which must be zeros.
static __global__ void time_reads(const u64 *request, u64 *cycles) {
  long long born = clock64();
  for (int i = 0; i < 1000; i++) request += load_sys(request + lane() % WORDS);
  *cycles = (clock64() - born) / 1000 + !request;
}

// One warp keeps several reads of the request in flight, `gap_cycles` apart. They are asynchronous copies, since loads
// of one line queue behind each other. PTX does not promise that those see the host's writes, but on Hopper they do.
static __global__ void overlapped_polls(const u64 *request, u64 *reply, u32 gap_cycles) {
#if __CUDA_ARCH__ >= 800
  if (threadIdx.x < HANDLERS) {
    for (u32 i = 1; i <= TOTAL; i++) {
      barrier(START, HANDLERS + 32);
      handle(reply, i);
    }
    return;
  }
  __shared__ __align__(16) u64 landed[POLLS_IN_FLIGHT][WORDS];
  for (auto &line : landed) line[lane() % WORDS] = 0;
  long long born = clock64();
  for (u32 i = 1, sent = clock(); clock64() - born < GIVE_UP_CYCLES;) {
#pragma unroll
    for (int poll = 0; poll < POLLS_IN_FLIGHT; poll++) {
      asm volatile("cp.async.wait_group %0;" ::"n"(POLLS_IN_FLIGHT - 1) : "memory");
      __syncwarp();
      u64 word = landed[poll][lane() % WORDS];
      if (is_whole(word, i)) start_handler(word), i++;
      if (i > TOTAL) {
        asm volatile("cp.async.wait_all;" ::: "memory");
        return;
      }
      while (u32(clock()) - sent < gap_cycles) {
      }
      sent = clock();
      if (lane() < WORDS / 2) {
        u32 to = __cvta_generic_to_shared(landed[poll] + 2 * lane());
        asm volatile("cp.async.cg.shared.global [%0],[%1],16;" ::"r"(to), "l"(request + 2 * lane()) : "memory");
      }
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
  }
  __trap();
#endif
}

// A warp polls for each caller, and they take turns at the one handler.
static __global__ void poller_each(const u64 *request, u64 *reply) {
  long long born = clock64();
  if (threadIdx.x == 0) call = {};
  __syncthreads();
  if (threadIdx.x < HANDLERS) {
    for (u32 served = 0; served < TOTAL * CALLERS; served++) {
      barrier(START, HANDLERS + 32);
      handle(reply + call.caller * APART, call.tag);
      if (threadIdx.x == 0) atomicExch(&call.is_taken, 0);
    }
    return;
  }
  u32 caller = (threadIdx.x - HANDLERS) / 32;
  for (u32 i = 1; i <= TOTAL; i++) {
    u64 word;
    SPIN(!is_whole(word = load_sys(request + caller * APART + lane() % WORDS), i));
    if (lane() == 0) {
      SPIN(atomicExch(&call.is_taken, 1));
      call.caller = caller;
      call.tag = i;
    }
    __syncwarp();
    start_handler(word);
  }
}

static __device__ u32 warp_sum(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0u, value);
#else
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
#endif
}

// A request of 2 KiB. Each of the first threads polls two of its words, and the reply is the sum of all.
constexpr int LONG_WORDS = 2048 / 4;
static __global__ void long_packet(const u64 *request, u64 *reply) {
  __shared__ u32 sums[32];
  long long born = clock64();
  for (u32 i = 1; i <= TOTAL; i++) {
    __syncthreads();
    ulonglong2 pair = {};
    if (threadIdx.x < LONG_WORDS / 2)
      SPIN((pair = load_pair_sys(request + 2 * threadIdx.x), pair.x >> 32 != i || pair.y >> 32 != i));
    sums[threadIdx.x / 32] = warp_sum(pair.x + pair.y);
    __syncthreads();
    if (threadIdx.x < 32) {
      u32 sum = warp_sum(sums[lane()]);
      if (lane() == 0) store_sys(reply, tagged(i, sum));
    }
  }
}

static u32 await_payload(const volatile u64 *at, u32 tag) {
  u64 word;
  await([&] { return (word = *at) >> 32 == tag; });
  return word;
}

// Makes one checked call. With `demotes` it moves the request to the shared cache, where a poll finds it sooner.
static void call_once(volatile u64 *request, const u64 *reply, u32 i, bool demotes) {
  for (int w = 0; w < WORDS; w++) request[w] = tagged(i, i + w);
#ifdef __x86_64__
  if (demotes) asm volatile("cldemote %0" ::"m"(*request) : "memory");
#endif
  for (int w = 0; w < WORDS; w++)
    if (await_payload(reply + w, i) != i + w + 1) fail("a call", "a wrong reply");
}

// Times calls back to back, and at random moments.
template <class Launch> void report_poller(const Bus &bus, const std::string &name, bool demotes, Launch launch) {
  for (double gap_us : {0.0, GAP_US}) {
    launch();
    auto times = sample(gap_us, [&](u32 i) { call_once(bus.request, bus.reply, i, demotes); });
    print_percentiles(gap_us > 0 ? name + "_spaced" : name, times);
    bus.finish();
  }
}

static void report_launches(const Bus &bus) {
  auto launch = [&](u32) {
    empty<<<1, 32, 0, bus.stream>>>();
    cudaStreamSynchronize(bus.stream);
  };
  print_percentiles("cpp_launch_sync", sample(0, launch));
  // The quiet time is that of dwell's `wake` case.
  std::vector<double> times;
  for (int round = 0; round < 100; round++) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    auto start = Clock::now();
    launch(0);
    times.push_back(Microseconds(Clock::now() - start).count());
  }
  print_percentiles("cpp_launch_after_idle", times);
  bus.finish();
}

static void report_callers(const Bus &bus) {
  std::vector<double> times[CALLERS], all;
  std::vector<std::thread> threads;
  std::atomic<int> ready = 0;
  Clock::time_point began[CALLERS], ended[CALLERS];
  poller_each<<<1, HANDLERS + 32 * CALLERS, 0, bus.stream>>>(bus.request, bus.reply);
  for (int caller = 0; caller < CALLERS; caller++)
    threads.emplace_back([&, caller] {
      for (ready++; ready < CALLERS;) std::this_thread::yield();
      times[caller] = sample(0, [&](u32 i) {
        if (i == WARM_UP + 1) began[caller] = Clock::now();
        call_once(bus.request + caller * APART, bus.reply + caller * APART, i, false);
      });
      ended[caller] = Clock::now();
    });
  for (auto &thread : threads) thread.join();
  for (auto &own : times) all.insert(all.end(), own.begin(), own.end());
  Microseconds took = *std::max_element(ended, ended + CALLERS) - *std::min_element(began, began + CALLERS);
  print_row("cpp_poller_each_8", "ns_per_request", took.count() * 1e3 / all.size());
  print_percentiles("cpp_poller_each_8", all);
  bus.finish();
}

// The time includes tagging the words.
static void report_payload(const Bus &bus) {
  std::vector<u32> payload(LONG_WORDS);
  u32 sum = 0;
  std::minstd_rand random;
  for (u32 &word : payload) sum += word = random();
  long_packet<<<1, 1024, 0, bus.stream>>>(bus.request, bus.reply);
  print_percentiles("cpp_payload_2048", sample(0, [&](u32 i) {
                      for (int w = 0; w < LONG_WORDS; w++) bus.request[w] = tagged(i, payload[w]);
                      std::atomic_signal_fence(std::memory_order_seq_cst);
                      if (await_payload(bus.reply, i) != sum) fail("a long packet", "a wrong sum");
                    }));
  bus.finish();
}

void report_calls(const Bus &bus) {
  report_launches(bus);
  report_poller(bus, "cpp_tagged_words", false,
                [&] { tagged_words<<<1, 32, 0, bus.stream>>>(bus.request, bus.reply); });
  if (attribute(cudaDevAttrComputeCapabilityMajor) >= 8) {
    time_reads<<<1, 32, 0, bus.stream>>>(bus.request, bus.reply);
    CHECK(cudaStreamSynchronize(bus.stream));
    // The polls then just fit into the time of one.
    u32 gap_cycles = *bus.reply * 0.9 / POLLS_IN_FLIGHT;
    bus.finish();
    report_poller(bus, "cpp_overlapped_polls", true,
                  [&] { overlapped_polls<<<1, HANDLERS + 32, 0, bus.stream>>>(bus.request, bus.reply, gap_cycles); });
  } else {
    fprintf(stderr, "cpp_overlapped_polls is skipped, since it needs sm_80\n");
  }
  report_callers(bus);
  report_payload(bus);
}
