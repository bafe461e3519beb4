// The C interface of dwell. Link with -ldwell.
//
// Any thread of any library may use any handle. A function that fails changes none of its outputs,
// and dwell_last_error says why. Pointers must be valid for the length given with them.
//
// Generated from capi/src by `DWELL_BLESS=1 cargo test -p dwell-c`.

#ifndef DWELL_H
#define DWELL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Microseconds that `init`, a call or a stop may take: 10 s by default.
#define DWELL_SET_TIMEOUT_US 1

// Microseconds for which the service holds the GPU at a time: 2 ms by default.
#define DWELL_SET_LEASE_US 2

// Quiet microseconds after which it leaves the GPU until its next call: 1 s by default, and never with `UINT64_MAX`.
#define DWELL_SET_PARK_AFTER_US 3

// On-chip bytes for `Block::alloc`, beyond what the service's fields reserve: none by default.
#define DWELL_SET_SPARE_ON_CHIP 4

// The number of workers, if the service has any: what it asks for by default.
#define DWELL_SET_WORKERS 5

// Bytes of stack that each lane gets for recursion: 8 KiB by default.
#define DWELL_SET_STACK_SIZE 6

// What a function gives. Later releases may add codes.
enum DwellStatus
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // It worked.
  DWELL_OK = 0,
  // An argument is null, or has the wrong size or kind. Nothing was done.
  DWELL_ERROR_ARGUMENT = 1,
  // A handle is null, has been freed, or is of another kind. Nothing was done.
  DWELL_ERROR_HANDLE = 2,
  // Another request or thread has the buffer. Nothing was done.
  DWELL_ERROR_BUSY = 3,
  // There is no such device.
  DWELL_ERROR_NO_DEVICE = 4,
  // The device has too little memory, or too few free blocks.
  DWELL_ERROR_NO_ROOM = 5,
  // The library cannot be loaded, or its service cannot run here.
  DWELL_ERROR_LIBRARY = 6,
  // A wait was too long, or its watcher ended it. A request that was sent may still run.
  DWELL_ERROR_TIMEOUT = 7,
  // The method returned an `Err` of its own, which is in the reply.
  DWELL_ERROR_HANDLER = 8,
  // The service has panicked, and has ended. The device and other services go on.
  DWELL_ERROR_PANIC = 9,
  // The service has been stopped.
  DWELL_ERROR_STOPPED = 10,
  // The GPU's context has died, for every library in the process.
  DWELL_ERROR_DEVICE_LOST = 11,
  // The driver, the system or dwell itself has failed.
  DWELL_ERROR_SYSTEM = 12,
  // This process was forked while a device was open, so every function fails in it. Nothing was done.
  DWELL_ERROR_FORKED = 13,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum DwellStatus DwellStatus;
#else
typedef uint32_t DwellStatus;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Bytes that both host and device can reach.
typedef struct DwellBuffer DwellBuffer;

// A GPU, or the simulator.
typedef struct DwellDevice DwellDevice;

// A running service.
typedef struct DwellService DwellService;

// One argument of a call. Leave the fields that do not apply zero.
typedef struct DwellArgument {
  // The bytes of a value or an inline slice.
  const void *data;
  // Their number.
  size_t bytes;
  // The buffer of a `Slice`, `SliceMut`, `Cells` or `Kept`.
  struct DwellBuffer *buffer;
} DwellArgument;

// One setting of a service.
typedef struct DwellSetting {
  // One of the `DWELL_SET_` numbers.
  uint32_t key;
  // Its value.
  uint64_t value;
} DwellSetting;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Allocates zeros in device memory.
DwellStatus dwell_allocate(struct DwellDevice *device, size_t bytes, struct DwellBuffer **buffer);

// Allocates zeros in pooled, pinned host memory. Copies take no driver call, and a handler's every access
// crosses the bus.
DwellStatus dwell_allocate_mapped(struct DwellDevice *device, size_t bytes, struct DwellBuffer **buffer);

// Makes a buffer of device memory that another library has allocated, with no copy. On the simulator that is
// host memory. It must stay allocated until `dwell_free` has given `DWELL_OK`.
DwellStatus dwell_wrap(struct DwellDevice *device, void *address, size_t bytes, struct DwellBuffer **buffer);

// Gives a buffer's device address, for other CUDA libraries, and its length.
DwellStatus dwell_locate(struct DwellBuffer *buffer, void **address, size_t *bytes);

// Copies `bytes` from the host into a buffer, from `offset` on. The next call sees them.
DwellStatus dwell_write(struct DwellBuffer *buffer, size_t offset, const void *from, size_t bytes);

// Copies `bytes` of a buffer, from `offset` on, to the host.
DwellStatus dwell_read(struct DwellBuffer *buffer, size_t offset, void *to, size_t bytes);

// Frees a buffer. It never waits: the memory goes when the last request that has it is over.
//
// While a request may still use a wrapped buffer, this gives `DWELL_ERROR_BUSY` and the handle stays valid.
DwellStatus dwell_free(struct DwellBuffer *buffer);

// Calls a method, and waits for its reply. Threads that share a service take turns.
//
// `reply_bytes` is the size of what the method returns. For a `Result` it is at least the larger of the two
// types: the reply is the value with `DWELL_OK`, and the error with `DWELL_ERROR_HANDLER`.
//
// A `Kept` argument's handle is freed, unless the status says that nothing was done. A `Kept` reply is a new
// `DwellBuffer *`.
DwellStatus dwell_call(struct DwellService *service,
                       const char *method,
                       const struct DwellArgument *arguments,
                       size_t count,
                       void *reply,
                       size_t reply_bytes);

// Opens `cuda:N`, `sim`, `sim:GPU` or `strict:SEED`. With a null name it opens the one in `DWELL_DEVICE`, or else the first
// GPU, or else the simulator.
//
// Libraries that open the same device share it. A GPU is used through its primary context, and no function
// changes a thread's current one.
DwellStatus dwell_open(const char *name,
                       struct DwellDevice **device);

// Frees a device's handle. Its buffers and services go on.
DwellStatus dwell_close(struct DwellDevice *device);

// Gives a device's name, which lasts for good, and whether it is the simulator.
DwellStatus dwell_describe(struct DwellDevice *device, const char **name, bool *is_simulator);

// Waits, for a minute at most, until a `cudaStream_t` or `CUstream` has finished its work. Calls after that see
// what the work wrote. Null is the default stream. The simulator returns at once.
DwellStatus dwell_await_stream(struct DwellDevice *device, void *stream);

// Starts a service that a library exports with `dwell_gpu::export!`, and waits for its `init`.
//
// `library` is found as by `dlopen`, and stays loaded for good. `name` is the service's type, or null if the
// library has only one. `settings` may be null if `count` is 0.
DwellStatus dwell_start(struct DwellDevice *device,
                        const char *library,
                        const char *name,
                        const struct DwellSetting *settings,
                        size_t count,
                        struct DwellService **service);

// Gives the text that lists a service's methods and their types. It lasts until the service is stopped.
DwellStatus dwell_manifest(struct DwellService *service, const char **text);

// Ends a service, waits for its running handler, and frees the handle even if that fails. It reports a panic
// that ended the service earlier.
DwellStatus dwell_stop(struct DwellService *service);

// The message of this thread's last failure, in UTF-8. It is never null, and lasts until the next failure.
const char *dwell_last_error(void);

// Sets the watcher of this thread's waits, or removes it if `goes_on` is null.
//
// Once a wait has left its fast path, `goes_on(data)` is called at least every 5 ms. If it returns false
// the wait ends as if it had timed out. Remove it before its library is unloaded.
void dwell_watch(bool (*goes_on)(void *data), void *data);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* DWELL_H */
