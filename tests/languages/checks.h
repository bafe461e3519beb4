// What the tests in C assert with.
#pragma once

#define HOLDS(condition)                                                                     \
    if (!(condition)) {                                                                      \
        fprintf(stderr, "line %d: %s; last error: %s\n", __LINE__, #condition, dwell_last_error()); \
        exit(1);                                                                             \
    }
#define WORKS(call) HOLDS((call) == DWELL_OK)
#define FAILS(call, status, text) HOLDS((call) == DWELL_ERROR_##status && strstr(dwell_last_error(), text))
#define VALUE(value) {.data = &(value), .bytes = sizeof(value)}
#define BUFFER(handle) {.buffer = (handle)}
#define CALL(service, method, reply, ...)                       \
    dwell_call(service, method, (DwellArgument[]){__VA_ARGS__}, \
               sizeof((DwellArgument[]){__VA_ARGS__}) / sizeof(DwellArgument), &(reply), sizeof(reply))
