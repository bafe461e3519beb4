#include "libraries.h"

Allocate allocate;

DwellBuffer *allocate(uint32_t count) {
    uint32_t *values = malloc(count * sizeof *values);
    if (!values) abort();
    for (uint32_t i = 0; i < count; i++) values[i] = i;

    DwellDevice *device;
    DwellBuffer *buffer;
    CHECK(dwell_open(NULL, &device));
    CHECK(dwell_allocate(device, count * sizeof *values, &buffer));
    CHECK(dwell_write(buffer, 0, values, count * sizeof *values));
    CHECK(dwell_close(device));
    free(values);
    return buffer;
}
