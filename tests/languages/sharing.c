// Shares a service with a forked child, and goes on from a snapshot. Its arguments are the library of test services, and a folder.
#define _POSIX_C_SOURCE 200809L
#include <services.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"

static void attach_and_call(DwellService *inherited) {
    DwellService *depot;
    DwellDevice *device;
    DwellBuffer *from, *to;
    float old;
    FAILS(Depot_set_tariff(inherited, 9, &old), FORKED, "forked");
    FAILS(attach_Echo("depot.socket", NULL, 0, &depot), LIBRARY, "other methods or types");
    FAILS(attach_Depot("absent", NULL, 0, &depot), SHARING, "no service is shared there");
    FAILS(attach_Depot("depot.socket", &(DwellSetting){DWELL_SET_WORKERS, 1}, 1, &depot), ARGUMENT, "setting 5");
    WORKS(attach_Depot("depot.socket", &(DwellSetting){DWELL_SET_TIMEOUT_US, 20000000}, 1, &depot));
    WORKS(Depot_set_tariff(depot, 2, &old));
    HOLDS(old == 1);
    FAILS(dwell_pause(depot), SHARING, "only the owner can pause it");

    Point *point;
    size_t bytes;
    WORKS(dwell_device_of(depot, &device));
    FAILS(dwell_allocate(device, sizeof(Point), &from), SHARING, "make a mapped one");
    WORKS(dwell_allocate_mapped(device, sizeof(Point), &from));
    WORKS(dwell_allocate_mapped(device, sizeof(Point), &to));
    WORKS(dwell_write(from, 0, &(Point){3, 4}, sizeof(Point)));
    WORKS(Depot_mirror(depot, from, to));
    WORKS(dwell_locate(to, (void **)&point, &bytes));
    HOLDS(point->x == 4 && point->y == 3);
    WORKS(dwell_stop(depot));

    // A device's name lasts for good, so attaching again must not make another.
    const char *name, *next_name;
    bool is_simulator;
    WORKS(dwell_describe(device, &name, &is_simulator));
    WORKS(attach_Depot("depot.socket", NULL, 0, &depot));
    WORKS(dwell_device_of(depot, &device));
    WORKS(dwell_describe(device, &next_name, &is_simulator));
    HOLDS(name == next_name);
    WORKS(dwell_stop(depot));
}

int main(int argc, char **argv) {
    HOLDS(argc == 3 && chdir(argv[2]) == 0);
    DwellDevice *device;
    DwellService *depot, *restarted, *restored;
    WORKS(dwell_open(NULL, &device));
    WORKS(start_Depot(device, argv[1], &(DwellSetting){DWELL_SET_SHARE, (uintptr_t) "depot.socket"}, 1, &depot));
    if (fork() == 0) {
        attach_and_call(depot);
        exit(0);
    }
    int status;
    HOLDS(wait(&status) > 0 && status == 0);

    float old;
    WORKS(dwell_snapshot(depot, "depot.snapshot"));
    FAILS(dwell_restart_from(depot, argv[1], &restarted), SNAPSHOT, "it is not a snapshot");
    WORKS(Depot_set_tariff(depot, 7, &old));
    HOLDS(old == 2);
    WORKS(dwell_restart_from(depot, "depot.snapshot", &restarted));
    WORKS(Depot_set_tariff(restarted, 8, &old));
    HOLDS(old == 2);
    WORKS(start_Depot(device, argv[1], &(DwellSetting){DWELL_SET_RESTORE, (uintptr_t) "depot.snapshot"}, 1, &restored));
    WORKS(Depot_set_tariff(restored, 8, &old));
    HOLDS(old == 2);
    puts("done");
}
