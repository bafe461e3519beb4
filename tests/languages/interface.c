// Checks the devices, buffers and blocking calls of dwell.h, with the library of test services that its argument names.
#define _POSIX_C_SOURCE 200809L
#include <dwell.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "checks.h"

static const char *library;
static DwellDevice *device;

static DwellService *start(const char *name) {
    DwellService *service;
    WORKS(dwell_start(device, library, name, NULL, 0, &service));
    return service;
}

static DwellBuffer *upload(const void *data, size_t bytes) {
    DwellBuffer *buffer;
    WORKS(dwell_allocate(device, bytes, &buffer));
    WORKS(dwell_write(buffer, 0, data, bytes));
    return buffer;
}

static void bad_handles_are_refused(void) {
    DwellBuffer *first = upload("abcd", 4), *none = NULL;
    WORKS(dwell_free(first));
    // The next buffer takes the same slot.
    DwellBuffer *second = upload("abcd", 4);
    FAILS(dwell_free(first), HANDLE, "has been freed");
    FAILS(dwell_write(first, 0, "a", 1), HANDLE, "has been freed");
    FAILS(dwell_free(NULL), HANDLE, "the buffer is null");
    FAILS(dwell_free((DwellBuffer *)&none), HANDLE, "never was a handle");
    FAILS(dwell_free((DwellBuffer *)((uintptr_t)second ^ 1ull << 32)), HANDLE, "never was a handle");
    FAILS(dwell_stop((DwellService *)second), HANDLE, "another kind");
    FAILS(dwell_allocate(NULL, 4, &none), HANDLE, "the device is null");
    FAILS(dwell_allocate(device, 4, NULL), ARGUMENT, "`buffer` is null");
    FAILS(dwell_allocate(device, SIZE_MAX / 4, &none), NO_ROOM, "cannot allocate");
    FAILS(dwell_write(second, 0, NULL, 1), ARGUMENT, "`from` is null");
    FAILS(dwell_write(second, 3, "ab", 2), ARGUMENT, "needs 5");
    FAILS(dwell_read(second, SIZE_MAX, &none, 2), ARGUMENT, "has 4");
    HOLDS(none == NULL);
    WORKS(dwell_free(second));
}

static void bad_starts_are_refused(void) {
    DwellDevice *other;
    DwellService *service;
    FAILS(dwell_open("tpu", &other), ARGUMENT, "names no device");
    FAILS(dwell_open("cuda:99", &other), NO_DEVICE, "no CUDA device");
    FAILS(dwell_start(device, "/no/such.so", NULL, NULL, 0, &service), LIBRARY, "/no/such.so");
    FAILS(dwell_start(device, "libc.so.6", NULL, NULL, 0, &service), LIBRARY, "export!");
    FAILS(dwell_start(device, library, NULL, NULL, 0, &service), LIBRARY, "name one");
    FAILS(dwell_start(device, library, "Ohce", NULL, 0, &service), LIBRARY, "only `Echo`");
    FAILS(dwell_start(device, library, "Echo", &(DwellSetting){99, 0}, 1, &service), ARGUMENT, "key 99");
    FAILS(dwell_start(device, library, "Echo", &(DwellSetting){DWELL_SET_SPARE_ON_CHIP, 1 << 20}, 1, &service), NO_ROOM, "on chip");
    FAILS(dwell_start(device, library, "Deep", &(DwellSetting){DWELL_SET_STACK_SIZE, 1 << 20}, 1, &service), NO_ROOM, "stack");
}

static void calls_are_checked_against_the_manifest(void) {
    DwellService *echo = start("Echo");
    uint8_t a = 1, many[3000] = {0};
    uint64_t b = 2, wide[4], calls;
    uint16_t c = 3;
    float d[3] = {0, 0, 1};
    WORKS(CALL(echo, "padded", wide, VALUE(a), VALUE(b), VALUE(c), VALUE(d)));
    HOLDS(wide[0] == 1 && wide[1] == 2 && wide[2] == 3 && wide[3] == 0x3f800000);
    FAILS(CALL(echo, "padded", wide, VALUE(a), VALUE(c), VALUE(c), VALUE(d)), ARGUMENT, "argument `b` of `padded`");
    FAILS(CALL(echo, "padded", wide, VALUE(a)), ARGUMENT, "takes 4 arguments");
    FAILS(CALL(echo, "padded", b, VALUE(a), VALUE(b), VALUE(c), VALUE(d)), ARGUMENT, "32 bytes");
    FAILS(CALL(echo, "digest", b, VALUE(many)), ARGUMENT, "a packet holds 2048");
    FAILS(CALL(echo, "digest", b, {.bytes = 4}), ARGUMENT, "is null");
    FAILS(dwell_call(echo, "nope", NULL, 0, NULL, 0), ARGUMENT, "no method `nope`");

    uint32_t words[3] = {1, 2, 3}, sum;
    DwellBuffer *from = upload(words, sizeof words), *ragged = upload(many, 5), *to;
    WORKS(dwell_allocate_mapped(device, sizeof words, &to));
    WORKS(CALL(echo, "reverse", sum, BUFFER(from), BUFFER(to)));
    WORKS(dwell_read(to, 4, words, 8));
    HOLDS(sum == 6 && words[0] == 2 && words[1] == 1);
    FAILS(CALL(echo, "reverse", sum, BUFFER(to), BUFFER(to)), ARGUMENT, "overlaps `from`");
    FAILS(CALL(echo, "reverse", sum, BUFFER(ragged), BUFFER(to)), ARGUMENT, "no whole number");
    FAILS(CALL(echo, "reverse", sum, VALUE(words), BUFFER(to)), HANDLE, "argument `from`");
    FAILS(CALL(echo, "digest", b, BUFFER(to)), ARGUMENT, "travels inline");
    WORKS(dwell_call(echo, "calls", NULL, 0, &calls, sizeof calls));
    HOLDS(calls == 1);

    const char *manifest;
    WORKS(dwell_manifest(echo, &manifest));
    HOLDS(strstr(manifest, "method reverse\nargument from read 4 4 u32\n"));
    WORKS(dwell_stop(echo));
    FAILS(dwell_stop(echo), HANDLE, "has been freed");
    WORKS(dwell_free(from) | dwell_free(to) | dwell_free(ragged));
}

static void a_kept_buffer_changes_owner(void) {
    DwellService *store = start("Store");
    uint32_t words[2] = {4, 5};
    DwellBuffer *given = upload(words, sizeof words), *back;
    WORKS(CALL(store, "exchange", back, BUFFER(given)));
    FAILS(dwell_free(given), HANDLE, "has been freed");
    WORKS(dwell_call(store, "double_kept", NULL, 0, NULL, 0));
    given = back;
    WORKS(CALL(store, "exchange", back, BUFFER(given)));
    WORKS(dwell_read(back, 0, words, sizeof words));
    HOLDS(words[0] == 8 && words[1] == 10);
    WORKS(dwell_free(back) | dwell_stop(store));
}

static void errors_and_panics_have_codes(void) {
    DwellService *witness = start("Witness");
    union { uint64_t half; uint16_t flaw; } result;
    uint64_t even = 8, huge = 5000;
    uint32_t index = 64, reply;
    WORKS(CALL(witness, "halve_in_flow", result, VALUE(even)));
    HOLDS(result.half == 4);
    FAILS(CALL(witness, "halve", result, VALUE(huge)), HANDLER, "`Flaw`");
    HOLDS(result.flaw == 700);
    FAILS(CALL(witness, "last_words", reply, VALUE(index)), PANIC, "witness.rs");
    FAILS(dwell_stop(witness), PANIC, "last_words");
}

static bool give_up(void *looks) { return ++*(int *)looks < 3; }

static void wrapped_memory_is_not_given_back_while_a_request_has_it(void) {
    DwellService *unruly = start("Unruly");
    uint32_t words[4] = {0}, milliseconds = 1000, reply;
    DwellBuffer *owner = upload(words, sizeof words), *part, *askew;
    void *address;
    size_t bytes;
    WORKS(dwell_locate(owner, &address, &bytes));
    WORKS(dwell_wrap(device, (char *)address + 8, bytes - 8, &part));
    WORKS(dwell_wrap(device, (char *)address + 1, 4, &askew));
    FAILS(dwell_wrap(device, NULL, 4, &askew), ARGUMENT, "not memory of");
    FAILS(CALL(unruly, "dawdle", reply, VALUE(milliseconds), BUFFER(askew)), ARGUMENT, "not aligned");
    WORKS(dwell_await_stream(device, NULL));

    int looks = 0;
    dwell_watch(give_up, &looks);
    FAILS(CALL(unruly, "dawdle", reply, VALUE(milliseconds), BUFFER(part)), TIMEOUT, "dawdle");
    dwell_watch(NULL, NULL);
    FAILS(dwell_free(part), BUSY, "no reply");
    for (int tries = 0; dwell_free(part) != DWELL_OK; tries++) {
        HOLDS(tries < 2000);
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    }
    WORKS(dwell_read(owner, 0, words, sizeof words));
    HOLDS(looks == 3 && words[1] == 0 && words[2] == 1000);
    WORKS(dwell_free(askew) | dwell_free(owner) | dwell_stop(unruly));
}

static DwellService *shared_echo;
static DwellBuffer *contested[200];

static void *call_and_free(void *freed) {
    for (uint32_t round = 0; round < 200; round++) {
        uint32_t words[8] = {round, (uint32_t)(uintptr_t)freed}, reply[8];
        WORKS(CALL(shared_echo, "line", reply, VALUE(words)));
        HOLDS(memcmp(words, reply, sizeof words) == 0);
        *(int *)freed += dwell_free(contested[round]) == DWELL_OK;
    }
    return NULL;
}

static void threads_get_their_own_replies_and_one_wins_each_free(void) {
    shared_echo = start("Echo");
    for (int i = 0; i < 200; i++) WORKS(dwell_allocate_mapped(device, 16, &contested[i]));
    pthread_t threads[4];
    int freed[4] = {0};
    for (int i = 0; i < 4; i++) HOLDS(pthread_create(&threads[i], NULL, call_and_free, &freed[i]) == 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    HOLDS(freed[0] + freed[1] + freed[2] + freed[3] == 200);
    WORKS(dwell_stop(shared_echo));
}

static void a_forked_child_is_refused(void) {
    DwellService *echo = start("Echo");
    uint32_t words[8] = {111}, reply[8];
    pid_t child = fork();
    if (child == 0) {
        FAILS(CALL(echo, "line", reply, VALUE(words)), FORKED, "forked");
        FAILS(dwell_stop(echo), FORKED, "forked");
        exit(0);
    }
    int status;
    HOLDS(waitpid(child, &status, 0) == child && status == 0);
    words[0] = 222;
    WORKS(CALL(echo, "line", reply, VALUE(words)));
    HOLDS(reply[0] == 222);
    WORKS(dwell_stop(echo));
}

int main(int argc, char **argv) {
    HOLDS(argc == 2 && dwell_last_error()[0] == 0);
    library = argv[1];
    WORKS(dwell_open(NULL, &device));
    bad_handles_are_refused();
    bad_starts_are_refused();
    calls_are_checked_against_the_manifest();
    a_kept_buffer_changes_owner();
    errors_and_panics_have_codes();
    wrapped_memory_is_not_given_back_while_a_request_has_it();
    threads_get_their_own_replies_and_one_wins_each_free();
    a_forked_child_is_refused();
    WORKS(dwell_close(device));
    FAILS(dwell_close(device), HANDLE, "has been freed");
    puts("done");
}
