// One library allocates a buffer, a second computes on it and a third frees it, each on a thread of its own.
// A library is loaded only for as long as its one function runs, and this program does not link dwell.
#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "libraries.h"

enum { COUNT = 1000, ROUNDS = 2000 };

typedef struct {
    const char *service;
    DwellBuffer *buffer;
    uint64_t sum;
    atomic_bool is_computed;
} Job;

static void *load(const char *path, const char *name, void **function) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library || !(*function = dlsym(library, name))) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return library;
}

static void *allocating(void *data) {
    Job *job = data;
    void *function, *library = load("liballocate.so", "allocate", &function);
    job->buffer = ((Allocate *)function)(COUNT);
    dlclose(library);
    return NULL;
}

static void *computing(void *data) {
    Job *job = data;
    void *function, *library = load("libcompute.so", "compute", &function);
    ((Compute *)function)(job->buffer, job->service, ROUNDS);
    dlclose(library);
    job->is_computed = true;
    return NULL;
}

static void *releasing(void *data) {
    Job *job = data;
    void *function, *library = load("librelease.so", "release", &function);
    job->sum = ((Release *)function)(job->buffer);
    dlclose(library);
    return NULL;
}

static pthread_t spawn(void *(*step)(void *), Job *job) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, step, job) != 0) abort();
    return thread;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s PATH/libthree_libraries.so\n", argv[0]);
        return 2;
    }
    const uint64_t fresh = COUNT * (COUNT - 1) / 2;
    Job job = {.service = argv[1]};
    pthread_join(spawn(allocating, &job), NULL);

    // While the second library computes, the other two come and go with buffers of their own.
    pthread_t computer = spawn(computing, &job);
    do {
        Job other = {0};
        pthread_join(spawn(allocating, &other), NULL);
        pthread_join(spawn(releasing, &other), NULL);
        if (other.sum != fresh) return 1;
    } while (!job.is_computed);
    pthread_join(computer, NULL);

    pthread_join(spawn(releasing, &job), NULL);
    printf("the sum is %" PRIu64 "\n", job.sum);
    return job.sum != fresh + COUNT * ROUNDS;
}
