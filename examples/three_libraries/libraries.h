// What the three libraries offer. They share a buffer's handle and nothing else: no context, no thread.
#include <stdio.h>
#include <stdlib.h>

#include <dwell.h>

// Gives a buffer that holds 0, 1, 2 and so on.
typedef DwellBuffer *Allocate(uint32_t count);
// Adds 1 to every value, `rounds` times, with the service in the library `service`.
typedef void Compute(DwellBuffer *buffer, const char *service, uint32_t rounds);
// Frees the buffer, and gives the sum of its values.
typedef uint64_t Release(DwellBuffer *buffer);

#define CHECK(call)                                                       \
    do {                                                                  \
        if ((call) != DWELL_OK) {                                         \
            fprintf(stderr, "%s failed: %s\n", #call, dwell_last_error()); \
            exit(1);                                                      \
        }                                                                 \
    } while (0)
