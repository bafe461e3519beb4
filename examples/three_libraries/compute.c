#include <inttypes.h>

#include "libraries.h"

Compute compute;

void compute(DwellBuffer *buffer, const char *service, uint32_t rounds) {
    DwellDevice *device;
    DwellService *stepper;
    CHECK(dwell_open(NULL, &device));
    CHECK(dwell_start(device, service, "Stepper", NULL, 0, &stepper));

    uint32_t amount = 1;
    uint64_t steps = 0;
    DwellArgument arguments[] = {{.buffer = buffer}, {.data = &amount, .bytes = sizeof amount}};
    while (steps < rounds) CHECK(dwell_call(stepper, "step", arguments, 2, &steps, sizeof steps));

    const char *name;
    bool is_simulator;
    CHECK(dwell_describe(device, &name, &is_simulator));
    printf("took %" PRIu64 " steps on %s\n", steps, name);
    CHECK(dwell_stop(stepper));
    CHECK(dwell_close(device));
}
