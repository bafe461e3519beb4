// Uses tickets, batches, events, callbacks, streams and the controls, through the header that `cargo dwell header` has written.
// Its arguments are the library of test services, and a copy of that.
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <services.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "checks.h"

static const char *library, *library_copy;
static DwellDevice *device;

static const Parcel PARCEL = {.count = 30, .weight = 0.75f, .from = {9, 100}, .stops = {{0, 0}, {1000, 5}}, .label = {1, 2, 3}};

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL); }

static void structs_and_errors_have_their_names(DwellService *depot) {
    Quote quote;
    Refusal refusal = 0;
    Parcel heavy = PARCEL;
    heavy.weight = 101;
    WORKS(Depot_quote(depot, &PARCEL, &quote, &refusal));
    HOLDS(quote.price == 1122.5 && quote.pieces == 30 && quote.zone._0 == 3 && refusal == 0);
    FAILS(Depot_quote(depot, &heavy, &quote, &refusal), HANDLER, "`Refusal`");
    HOLDS(refusal == Refusal_TooHeavy && quote.price == 1122.5);
    heavy.count = 0;
    FAILS(Depot_quote_at(depot, 2, &heavy, &quote, &refusal), HANDLER, "`Refusal`");
    HOLDS(refusal == Refusal_None);

    Point route[] = {{1, 2}, {3, 4}, {5, 6}}, ends[2];
    WORKS(Depot_ends(depot, route, 3, ends));
    HOLDS(ends[0].y == 2 && ends[1].x == 5);
    Oddments odd = {.class_ = 7, .wide = -5, .grid = {{1, 2}, {3, 4}, {5, 6}}}, same;
    WORKS(Depot_same(depot, &odd, &same));
    HOLDS(same.wide == -5 && same.grid[2][1] == 6);
    FAILS(dwell_expect(depot, 1), LIBRARY, "`cargo dwell header`");
}

static void tickets_are_taken_in_any_order(void) {
    DwellService *counter;
    ticket_of_Counter_next tickets[129];
    uint64_t reply[3];
    bool is_ready = true;
    DwellStats stats;
    WORKS(start_Counter(device, library, NULL, 0, &counter));
    WORKS(dwell_pause(counter));
    for (int i = 0; i < 128; i++) WORKS(submit_Counter_next(counter, 0, i == 127 ? 1000 : DWELL_DEFAULT, &tickets[i]));
    FAILS(submit_Counter_next(counter, 0, DWELL_DEFAULT, &tickets[128]), FULL, "`next` finds no room");
    FAILS(submit_Counter_next(counter, 1000, DWELL_DEFAULT, &tickets[128]), TIMEOUT, "was not sent");
    HOLDS(dwell_never_ran());
    FAILS(wait_Counter_next(tickets[127], DWELL_DEFAULT, reply), EXPIRED, "expired");
    FAILS(wait_Counter_next(tickets[126], 1000, reply), TIMEOUT, "may still run");
    HOLDS(!dwell_never_ran());
    WORKS(dwell_is_ready(tickets[0].handle, 1000, &is_ready));
    WORKS(dwell_stats(counter, &stats, sizeof stats));
    HOLDS(!is_ready && stats.requests == 128 && stats.queued == 128 && !stats.resident);

    WORKS(dwell_resume(counter));
    FAILS(dwell_wait(tickets[0].handle, DWELL_DEFAULT, reply, 8), ARGUMENT, "24 bytes");
    WORKS(dwell_discard(tickets[125].handle));
    for (int i = 124; i >= 0; i--) {
        WORKS(wait_Counter_next(tickets[i], DWELL_DEFAULT, reply));
        HOLDS(reply[0] == (uint64_t)i + 1);
    }
    FAILS(wait_Counter_next(tickets[0], 0, reply), HANDLE, "the ticket has been freed");
    WORKS(Counter_next(counter, reply));
    HOLDS(reply[0] == 128);
    WORKS(dwell_stop(counter));
}

static void a_kept_buffer_stays_the_callers_until_it_is_sent(void) {
    DwellService *store;
    DwellBuffer *given, *back;
    ticket_of_Store_exchange ticket;
    WORKS(start_Store(device, library, NULL, 0, &store));
    WORKS(dwell_allocate(device, 8, &given));
    FAILS(submit_Store_exchange(store, given, DWELL_DEFAULT, 0, &ticket), EXPIRED, "never ran");
    WORKS(submit_Store_exchange(store, given, DWELL_DEFAULT, DWELL_DEFAULT, &ticket));
    FAILS(dwell_free(given), HANDLE, "has been freed");
    WORKS(wait_Store_exchange(ticket, DWELL_DEFAULT, &back));
    WORKS(dwell_free(back) | dwell_stop(store));
}

static void *cancel_soon(void *ticket) {
    nap();
    WORKS(dwell_cancel(ticket));
    return NULL;
}

static void a_flow_is_cancelled_from_another_thread(DwellService *depot) {
    ticket_of_Depot_await_free ticket;
    pthread_t thread;
    uint32_t reply;
    WORKS(submit_Depot_await_free(depot, 1, DWELL_DEFAULT, DWELL_DEFAULT, &ticket));
    HOLDS(pthread_create(&thread, NULL, cancel_soon, ticket.handle) == 0);
    FAILS(wait_Depot_await_free(ticket, DWELL_DEFAULT, &reply), CANCELLED, "await_free");
    pthread_join(thread, NULL);
}

static void a_batch_has_a_reply_for_each_item(DwellService *depot) {
    enum { COUNT = 10000 };
    static Parcel parcels[COUNT];
    static result_of_Depot_quote quotes[COUNT];
    for (uint32_t i = 0; i < COUNT; i++) parcels[i] = (Parcel){.count = i, .weight = 2};
    WORKS(map_Depot_quote(depot, parcels, COUNT, DWELL_DEFAULT, quotes));
    HOLDS(quotes[0].failed && quotes[0].error == Refusal_None);
    for (uint32_t i = 1; i < COUNT; i++) HOLDS(!quotes[i].failed && quotes[i].value.price == 2.0 * i);

    float tariffs[] = {2, 3, 1}, old[3];
    WORKS(map_Depot_set_tariff(depot, tariffs, 3, DWELL_DEFAULT, old));
    HOLDS(old[0] == 1 && old[1] == 2 && old[2] == 3);
    DwellArgument column = {.data = tariffs, .bytes = 8};
    FAILS(dwell_map(depot, "set_tariff", &column, 1, 3, DWELL_DEFAULT, old, 12), ARGUMENT, "3 of `f32` have 12 bytes, and 8");
    FAILS(dwell_map(depot, "set_tariff", &column, 1, 2, DWELL_DEFAULT, old, 12), ARGUMENT, "2 of `f32` have 8 bytes, and 12");
    FAILS(dwell_map(depot, "ends", &column, 1, 1, DWELL_DEFAULT, old, 16), ARGUMENT, "`route` is not a plain value");
}

static void events_arrive_in_order(DwellService *depot) {
    DwellReceiver *receiver, *second;
    ticket_of_Depot_trace ticket;
    Point point;
    uint64_t sequence, lost;
    WORKS(dwell_listen(depot, true, &receiver));
    FAILS(dwell_listen(depot, true, &second), BUSY, "already have a receiver");
    FAILS(receive_Depot(receiver, 0, &point, &sequence), TIMEOUT, "an event of `Depot`");
    FAILS(dwell_receive(receiver, 0, &point, 4, &sequence), ARGUMENT, "`Point` of 8 bytes");
    WORKS(submit_Depot_trace(depot, 10000, DWELL_DEFAULT, DWELL_DEFAULT, &ticket));
    for (uint32_t i = 0; i < 10000; i++) {
        WORKS(receive_Depot(receiver, DWELL_DEFAULT, &point, &sequence));
        HOLDS(sequence == i && point.x == (float)i);
    }
    WORKS(wait_Depot_trace(ticket, DWELL_DEFAULT));
    WORKS(dwell_events_lost(receiver, &lost));
    HOLDS(lost == 0);
    WORKS(dwell_unlisten(receiver));
}

// It fails once as a panic would, which this flow answers by asking again, and it knows no point from 5 on.
static int64_t zone_of(void *questions, const Point *point, Zone *zone) {
    if (++*(int *)questions == 2) return -1;
    zone->_0 = 10 + (uint32_t)point->x;
    return point->x < 5 ? 0 : 404;
}

static void a_flow_calls_back(DwellService *depot) {
    int questions = 0;
    uint32_t sum = 0, code = 0, stops = 1;
    WORKS(Depot_survey(depot, 3, zone_of, &questions, &sum, &code));
    HOLDS(sum == 33 && questions == 4);
    ticket_of_Depot_survey ticket;
    WORKS(submit_Depot_survey(depot, 9, zone_of, &questions, DWELL_DEFAULT, DWELL_DEFAULT, &ticket));
    FAILS(wait_Depot_survey(ticket, DWELL_DEFAULT, &sum, &code), HANDLER, "survey");
    HOLDS(code == 404 && questions == 10);

    FAILS(Depot_survey(depot, 3, NULL, NULL, &sum, &code), ARGUMENT, "its function is null");
    DwellCallback wrong = {(int64_t (*)(void *, const void *, void *))zone_of, NULL, 4, 4};
    FAILS(CALL(depot, "survey", sum, VALUE(stops), VALUE(wrong)), ARGUMENT, "have 8 and 4 bytes, and 4 and 4 were given");
    FAILS(CALL(depot, "survey", sum, VALUE(stops), VALUE(stops)), ARGUMENT, "must be a `DwellCallback`");
}

static void a_flow_streams(DwellService *depot) {
    ticket_of_Depot_tour ticket;
    Point point;
    bool has_item;
    uint32_t count = 0, reply = 0;
    Refusal refusal;
    WORKS(submit_Depot_tour(depot, 2, 100, DWELL_DEFAULT, DWELL_DEFAULT, &ticket));
    FAILS(dwell_next(ticket.handle, 0, &point, 4, &has_item), ARGUMENT, "`Point` of 8 bytes");
    for (;; count++) {
        WORKS(next_Depot_tour(ticket, DWELL_DEFAULT, &point, &has_item));
        if (!has_item) break;
        HOLDS(point.x == count && point.y == 2 * count);
    }
    WORKS(wait_Depot_tour(ticket, DWELL_DEFAULT, &reply, &refusal));
    HOLDS(count == 100 && reply == 100);

    // Each of these would keep one of the two places for flows, were it not cancelled.
    for (int i = 0; i < 3; i++) {
        WORKS(submit_Depot_tour(depot, 2, UINT32_MAX, DWELL_DEFAULT, DWELL_DEFAULT, &ticket));
        WORKS(dwell_discard(ticket.handle));
    }
    WORKS(Depot_tour(depot, 2, 300, &reply, &refusal));
    HOLDS(reply == 300);
}

static void count_line(void *levels, const DwellLogLine *line) {
    HOLDS(strcmp(line->service, "Witness") == 0 && strstr(line->file, "witness.rs") && line->line > 0);
    HOLDS(line->level != 1 || strcmp(line->message, "no arguments, {braces}\nand two lines") == 0);
    atomic_fetch_or((atomic_int *)levels, 1 << line->level);
}

static void lines_reach_the_logger_and_methods_are_timed(void) {
    static atomic_int levels;
    DwellService *witness, *fresh;
    uint64_t requests = 0, nanoseconds;
    uint32_t reply;
    FAILS(dwell_set_log_level(6), ARGUMENT, "from 0 to 5");
    WORKS(dwell_set_logger(count_line, &levels) | dwell_set_log_level(2));
    FAILS(start_Witness(device, library, &(DwellSetting){DWELL_SET_PROFILE, 3}, 1, &witness), ARGUMENT, "cannot be 3");
    WORKS(start_Witness(device, library, &(DwellSetting){DWELL_SET_PROFILE, 1}, 1, &witness));
    WORKS(Witness_speak(witness, 1, 2, 3));
    for (int tries = 0; levels != (1 << 1 | 1 << 2) || requests != 1; tries++, nap()) {
        HOLDS(tries < 2000);
        WORKS(dwell_method_time(witness, "speak", &requests, &nanoseconds));
    }
    WORKS(dwell_set_logger(NULL, NULL));

    FAILS(Witness_last_words(witness, 64, &reply), PANIC, "last_words");
    WORKS(dwell_restart(witness, &fresh));
    WORKS(Witness_last_words(fresh, 63, &reply));
    FAILS(dwell_stop(witness), PANIC, "last_words");
    WORKS(dwell_stop(fresh));
}

static DwellService *lasting;

// This runs after the thread's own destructors.
static void call_at_exit(void) {
    uint64_t reply[3];
    DwellStatus status = Counter_next(lasting, reply);
    HOLDS(status == DWELL_OK || status == DWELL_ERROR_STOPPED);
    puts("done");
}

static void an_upgrade_keeps_the_state(void) {
    uint64_t reply[3];
    WORKS(start_Counter(device, library, &(DwellSetting){DWELL_SET_EXCLUSIVE, 1}, 1, &lasting));
    WORKS(Counter_next(lasting, reply));
    WORKS(dwell_upgrade(lasting, library_copy, "NextCounter"));
    FAILS(dwell_upgrade(lasting, library, "Echo"), LIBRARY, "layout differs");
    FAILS(dwell_upgrade(lasting, "/no/such.so", NULL), LIBRARY, "/no/such.so");
    FAILS(dwell_upgrade_from_module(lasting, library), LIBRARY, "not a dwell module");
    WORKS(Counter_next(lasting, reply));
    HOLDS(reply[0] == 2 && reply[1] == 2 && reply[2] == 2);
    atexit(call_at_exit);
}

int main(int argc, char **argv) {
    HOLDS(argc == 3);
    library = argv[1];
    library_copy = argv[2];
    WORKS(dwell_open(NULL, &device));
    DwellService *depot;
    WORKS(start_Depot(device, library, NULL, 0, &depot));
    structs_and_errors_have_their_names(depot);
    a_flow_is_cancelled_from_another_thread(depot);
    a_batch_has_a_reply_for_each_item(depot);
    events_arrive_in_order(depot);
    a_flow_calls_back(depot);
    a_flow_streams(depot);
    WORKS(dwell_stop(depot));
    tickets_are_taken_in_any_order();
    a_kept_buffer_stays_the_callers_until_it_is_sent();
    lines_reach_the_logger_and_methods_are_timed();
    an_upgrade_keeps_the_state();
}
