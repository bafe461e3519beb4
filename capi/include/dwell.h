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

// In place of a `timeout_us`, the service's own timeout. In place of an `expire_after_us`, no expiry.
#define DWELL_DEFAULT 18446744073709551615ull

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

// With 1 it has no leases, and never leaves the GPU of its own accord. Another library's blocking driver calls then wait until
// it is paused or stopped.
#define DWELL_SET_EXCLUSIVE 7

// With 1 it measures each method's time, and with 2 it keeps a timeline too.
#define DWELL_SET_PROFILE 8

// With 1 a waiting thread never sleeps. By default it sleeps between looks after a millisecond.
#define DWELL_SET_SPIN 9

// The path of a socket at which this user's other processes can `dwell_attach`. The value is a C string, cast to `uintptr_t`.
#define DWELL_SET_SHARE 10

// The path of a file from `dwell_snapshot`, whose state replaces that of `init`. The value is as for `DWELL_SET_SHARE`.
#define DWELL_SET_RESTORE 11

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
  // Another request or thread has the buffer, the events or the logger. Nothing was done.
  DWELL_ERROR_BUSY = 3,
  // There is no such device.
  DWELL_ERROR_NO_DEVICE = 4,
  // The device has too little memory, or too few free blocks or rings.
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
  // This process was forked while a device was open, so it can only attach, and use the handles that it gets
  // from that. Nothing was done.
  DWELL_ERROR_FORKED = 13,
  // The ring has no room until some replies have come. Nothing was done.
  DWELL_ERROR_FULL = 14,
  // The request did not start in the time that it was given, and never will.
  DWELL_ERROR_EXPIRED = 15,
  // The flow has been cancelled, and may have done part of its work.
  DWELL_ERROR_CANCELLED = 16,
  // A snapshot cannot be written or read, or does not suit the service. A running service goes on.
  DWELL_ERROR_SNAPSHOT = 17,
  // No service can be shared or attached to at that path, or only the service's owner can do that. Nothing was done.
  DWELL_ERROR_SHARING = 18,
  // The process that owned the service has died or exited.
  DWELL_ERROR_OWNER_DIED = 19,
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

// The one reader of a service's events.
typedef struct DwellReceiver DwellReceiver;

// A running service.
typedef struct DwellService DwellService;

// The claim to one reply.
typedef struct DwellTicket DwellTicket;

// One argument of a call. Leave the fields that do not apply zero, which for a `Sender` is all of them.
typedef struct DwellArgument {
  // The bytes of a value or an inline slice, or a `DwellCallback`.
  const void *data;
  // Their number.
  size_t bytes;
  // The buffer of a `Slice`, `SliceMut`, `Cells` or `Kept`.
  struct DwellBuffer *buffer;
} DwellArgument;

// What a service has done so far. Later releases may add fields at the end.
typedef struct DwellStats {
  // Requests sent, by all threads.
  uint64_t requests;
  // Requests whose reply has not come. A blocking call counts once it has taken some tens of microseconds.
  uint64_t queued;
  // Leases begun. Each but the first follows a hand-off.
  uint64_t leases;
  // Nanoseconds between the last two leases in which no request could be served.
  uint64_t last_pause_ns;
  // How often it has been parked for being idle.
  uint64_t parks;
  // 1 if a lease is running or queued, and otherwise 0.
  uint64_t resident;
  // Its worker blocks.
  uint64_t workers;
  // Log lines that found the log full.
  uint64_t lost_log_lines;
} DwellStats;

// One line of a service's log. Its strings last until the logger returns. Later releases may add fields at the end.
typedef struct DwellLogLine {
  // From 1 to 5: error, warning, information, debugging and tracing.
  uint32_t level;
  // The formatted text.
  const char *message;
  // The service's name.
  const char *service;
  // The source file. It is empty for a line of dwell's own, such as that about lost lines.
  const char *file;
  // The line in it.
  uint32_t line;
  // The block: 0 for the supervisor, or one more than a worker's number.
  uint32_t block;
  // The lane that logged.
  uint32_t lane;
} DwellLogLine;

// One setting of a service.
typedef struct DwellSetting {
  // One of the `DWELL_SET_` numbers.
  uint32_t key;
  // Its value.
  uint64_t value;
} DwellSetting;

// What a flow's `Callback` calls. It runs only while a thread waits for the reply or polls for it, and on that thread.
typedef struct DwellCallback {
  // Writes the answer and returns 0. The flow gets any other 32-bit code as `CallbackError::Failed`, and a negative number
  // as `CallbackError::Panicked`. Both pointers are aligned for any type that travels.
  int64_t (*function)(void *data, const void *question, void *answer);
  // The function's own. It must stay valid until the call has returned, or its ticket has been freed.
  void *data;
  // The size of a question.
  size_t question_bytes;
  // The size of an answer.
  size_t answer_bytes;
} DwellCallback;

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

// Gives a buffer's device address, for other CUDA libraries, and its length. The host reaches a mapped buffer at that address.
DwellStatus dwell_locate(struct DwellBuffer *buffer,
                         void **address,
                         size_t *bytes);

// Copies `bytes` from the host into a buffer, from `offset` on. The next call sees them.
DwellStatus dwell_write(struct DwellBuffer *buffer, size_t offset, const void *from, size_t bytes);

// Copies `bytes` of a buffer, from `offset` on, to the host.
DwellStatus dwell_read(struct DwellBuffer *buffer, size_t offset, void *to, size_t bytes);

// Frees a buffer. It never waits: the memory goes when the last request that has it is over.
//
// While a request may still use a wrapped buffer, this gives `DWELL_ERROR_BUSY` and the handle stays valid.
DwellStatus dwell_free(struct DwellBuffer *buffer);

// Calls a method, and waits for its reply. Each thread has rings of its own, up to 63 of them.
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

// Calls a method that takes and returns only values, once for each of `items`. It is the fastest way to call a lane handler.
//
// Each argument is an array of `items` values, or one value for them all. `replies` gets one reply for each, in order. A
// `Result` there is its value, its error and a byte that is 1 on failure, with no padding. `timeout_us` is for each wait, not
// for the whole. After a failure, some of the items may have run, and have their replies.
DwellStatus dwell_map(struct DwellService *service,
                      const char *method,
                      const struct DwellArgument *arguments,
                      size_t count,
                      size_t items,
                      uint64_t timeout_us,
                      void *replies,
                      size_t replies_bytes);

// Takes a service off the GPU with its state saved, and waits until it has left. Calls wait for `dwell_resume`.
DwellStatus dwell_pause(struct DwellService *service);

// Lets a paused service serve again.
DwellStatus dwell_resume(struct DwellService *service);

// Ends a service if it has not ended, and starts it afresh from `init`, with its settings and its latest code. The old handle
// keeps giving the error that ended it, and still needs `dwell_stop`.
DwellStatus dwell_restart(struct DwellService *service,
                          struct DwellService **fresh);

// Saves a service's state to a file, as it is between two requests. It first waits for running flows to end. The file is replaced
// in one step, so it is always a whole snapshot.
DwellStatus dwell_snapshot(struct DwellService *service,
                           const char *file);

// As `dwell_restart`, with the state in a file from `dwell_snapshot`. If that does not suit the service, the old one goes on.
DwellStatus dwell_restart_from(struct DwellService *service,
                               const char *file,
                               struct DwellService **fresh);

// Replaces a service's code with that of a library, and keeps its state and its queued requests. The new code must have the
// same methods, types and state, or the old code goes on.
//
// `library` is the path of a file, which may be a rebuilt one in the place of the first. `name` is the service's type there, or
// null for the name that it was started with.
DwellStatus dwell_upgrade(struct DwellService *service,
                          const char *library,
                          const char *name);

// As `dwell_upgrade`, from a module file. That has only PTX, so the simulator refuses it.
DwellStatus dwell_upgrade_from_module(struct DwellService *service, const char *file);

// Gives a service's counters. `stats_bytes` is `sizeof(DwellStats)`, and a field that this release lacks is set to 0. In an
// attached process it fails once the service has ended.
DwellStatus dwell_stats(struct DwellService *service,
                        struct DwellStats *stats,
                        size_t stats_bytes);

// Gives how many requests a method has served, and their time on the device. Both are 0 without `DWELL_SET_PROFILE`.
DwellStatus dwell_method_time(struct DwellService *service,
                              const char *method,
                              uint64_t *requests,
                              uint64_t *nanoseconds);

// Writes the last million calls, flows, children and hand-offs as JSON that Perfetto opens. There are none unless
// `DWELL_SET_PROFILE` is 2.
DwellStatus dwell_write_timeline(struct DwellService *service, const char *file);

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

// Gives CUDA's number for a GPU, or -1 for the simulator and in an attached process.
DwellStatus dwell_ordinal(struct DwellDevice *device, int32_t *ordinal);

// Waits, for a minute at most, until a `cudaStream_t` or `CUstream` has finished its work. Calls after that see
// what the work wrote. Null is the default stream. The simulator returns at once.
DwellStatus dwell_await_stream(struct DwellDevice *device, void *stream);

// Makes the receiver of a service's events, which starts at the oldest that nobody has read. While there is another, it gives
// `DWELL_ERROR_BUSY`.
//
// With `handler_waits`, a handler that finds the ring full waits for the receiver, up to the service's timeout. Otherwise its
// events are counted as lost.
DwellStatus dwell_listen(struct DwellService *service,
                         bool handler_waits,
                         struct DwellReceiver **receiver);

// Waits up to `timeout_us`, which may be 0, for the next event. `sequence` is how many the service emitted before it, lost ones
// included. Once the service has ended and no event is left, the status says what ended it.
DwellStatus dwell_receive(struct DwellReceiver *receiver,
                          uint64_t timeout_us,
                          void *event,
                          size_t event_bytes,
                          uint64_t *sequence);

// Gives how many events have been lost so far. The gaps in the sequence numbers say which.
DwellStatus dwell_events_lost(struct DwellReceiver *receiver, uint64_t *lost);

// Frees a receiver. The service can then have another.
DwellStatus dwell_unlisten(struct DwellReceiver *receiver);

// Sets the function that gets all services' log lines, or removes it if `logger` is null. `dwell_set_log_level` turns them on.
//
// It runs on a thread of dwell's, or on one whose call has just failed. This waits for the old function to return, and gives
// `DWELL_ERROR_BUSY` if that takes a second. Remove it before its library is unloaded.
DwellStatus dwell_set_logger(void (*logger)(void *data, const struct DwellLogLine *line),
                             void *data);

// Sets the highest level of line that services work out and send, from 1 to 5, or 0 for none, which is the default.
//
// A running service follows within two leases, and an exclusive one after its next pause.
DwellStatus dwell_set_log_level(uint32_t level);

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

// Attaches to the service that another process of this user has started with `DWELL_SET_SHARE`. It needs neither a GPU driver
// nor the service's library, and works in a forked child too.
//
// The handle calls as the owner's does. The controls, events, and methods that take or return a `Kept` are the owner's alone.
// `dwell_stop` detaches. Of the settings, only `DWELL_SET_TIMEOUT_US` and `DWELL_SET_SPIN` apply.
DwellStatus dwell_attach(const char *socket,
                         const struct DwellSetting *settings,
                         size_t count,
                         struct DwellService **service);

// Gives a handle to the device that a service runs on, which needs `dwell_close`. In an attached process that device makes only
// mapped buffers, and only those suit the service.
DwellStatus dwell_device_of(struct DwellService *service,
                            struct DwellDevice **device);

// Gives the text that lists a service's methods and their types. It lasts until the service is stopped.
DwellStatus dwell_manifest(struct DwellService *service, const char **text);

// Loads a library as `dwell_start` does, and gives the manifests of all its services, one after another. Each begins with its
// `service` line. The text lasts until this thread next calls this function.
DwellStatus dwell_library_manifests(const char *library,
                                    const char **text);

// Gives `DWELL_ERROR_LIBRARY` unless a service has the methods and types that a header from `cargo dwell header` was written for.
DwellStatus dwell_expect(struct DwellService *service,
                         uint64_t fingerprint);

// Ends a service, waits for its running handler, and frees the handle even if that fails. It reports a panic
// that ended the service earlier. In an attached process it only frees the handle, and the service goes on.
DwellStatus dwell_stop(struct DwellService *service);

// The message of this thread's last failure, in UTF-8. It is never null, and lasts until the next failure.
const char *dwell_last_error(void);

// Whether this thread's last failure was that of a request which is sure not to have run, and never will. It is then safe to
// send again. After a timeout, a panic or a stop, any other may have run, in whole or in part.
bool dwell_never_ran(void);

// Sets the watcher of this thread's waits, or removes it if `goes_on` is null.
//
// Once a wait has left its fast path, `goes_on(data)` is called at least every 5 ms. If it returns false
// the wait ends as if it had timed out. Remove it before its library is unloaded.
void dwell_watch(bool (*goes_on)(void *data), void *data);

// Sends a request, and gives a ticket for its reply. One thread's requests start in the order in which it sends them.
//
// If the ring is full it waits up to `timeout_us` for room, and with 0 gives `DWELL_ERROR_FULL` at once. Unless the request
// starts within `expire_after_us` it never runs, and its ticket gives `DWELL_ERROR_EXPIRED`. With `DWELL_DEFAULT` it does not
// expire.
//
// The values are copied, and the buffers are on loan until the reply has come. A `Kept` argument's handle is freed if the
// status is `DWELL_OK`. Free the ticket with `dwell_wait` or `dwell_discard`.
DwellStatus dwell_submit(struct DwellService *service,
                         const char *method,
                         const struct DwellArgument *arguments,
                         size_t count,
                         uint64_t timeout_us,
                         uint64_t expire_after_us,
                         struct DwellTicket **ticket);

// Waits for a ticket's reply, which is as for `dwell_call`. It frees the ticket, unless the status says that nothing was done.
//
// After a timeout a flow is cancelled, and any other request may still run. To wait and then decide, use `dwell_is_ready`.
DwellStatus dwell_wait(struct DwellTicket *ticket,
                       uint64_t timeout_us,
                       void *reply,
                       size_t reply_bytes);

// Waits up to `timeout_us`, which may be 0, for the next item that a flow sends through its `Sender`. A timeout leaves the flow as
// it is. `has_item` is false once the flow has ended, and `dwell_wait` then gives its reply.
//
// The flow runs up to 64 items ahead. `dwell_wait` and `dwell_call` drop those that have not been read.
DwellStatus dwell_next(struct DwellTicket *ticket,
                       uint64_t timeout_us,
                       void *item,
                       size_t item_bytes,
                       bool *has_item);

// Says whether `dwell_wait` would return at once, with the reply or with an error. It waits up to `timeout_us` for that, which
// may be 0, and leaves the request as it is.
DwellStatus dwell_is_ready(struct DwellTicket *ticket,
                           uint64_t timeout_us,
                           bool *is_ready);

// Cancels a flow or a keyed request, also while another thread waits for it. The ticket then gives `DWELL_ERROR_CANCELLED`, or
// the reply if that came first. A handler cannot be cancelled.
DwellStatus dwell_cancel(struct DwellTicket *ticket);

// Frees a ticket. Its request still runs, and the reply is discarded. Only a flow with a stream is cancelled.
DwellStatus dwell_discard(struct DwellTicket *ticket);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* DWELL_H */
