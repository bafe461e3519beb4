#include "libraries.h"

Release release;

uint64_t release(DwellBuffer *buffer) {
    void *address;
    size_t bytes;
    CHECK(dwell_locate(buffer, &address, &bytes));
    uint32_t *values = malloc(bytes);
    if (!values) abort();
    CHECK(dwell_read(buffer, 0, values, bytes));
    CHECK(dwell_free(buffer));

    uint64_t sum = 0;
    for (size_t i = 0; i < bytes / sizeof *values; i++) sum += values[i];
    free(values);
    return sum;
}
