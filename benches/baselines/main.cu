// What hand-written CUDA gets from the same bus. Prints rows of bench.csv: case,metric,value.
//
// usage: baselines calls | flows
#include "timing.cuh"

int main(int argc, char **argv) {
  std::string part = argc == 2 ? argv[1] : "";
  if (part != "calls" && part != "flows") fail("usage", "baselines calls | flows");
  Bus bus;
  CHECK(cudaHostAlloc(&bus.request, Bus::BYTES, cudaHostAllocMapped));
  CHECK(cudaHostAlloc(&bus.reply, Bus::BYTES, cudaHostAllocMapped));
  CHECK(cudaStreamCreateWithFlags(&bus.stream, cudaStreamNonBlocking));
  bus.finish();
  if (part == "flows") return report_children(bus), report_teams(bus), 0;
  report_calls(bus);
  report_streams(bus);
}
