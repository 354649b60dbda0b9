#include "gateway/server/upgrade/slot_ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_MEMBERS = 64, MAX_CLAIMS = 1 << 16, UPDATE_MS = 4 };

/* A process owns member N while it locks byte N of the file. This byte guards all the members. */
enum { MUTEX_BYTE = MAX_MEMBERS };

/* One process's part of one device. */
struct claim {
    uint64_t device; /* A hash of its name. */
    uint32_t slots;  /* As this process's configuration has it. */
    uint32_t held;   /* The most calls that the process may be running. */
    uint32_t wanted, queued;
};

/* The file is sparse, so only the claims in use take memory. */
struct ledger_member {
    int64_t joined_ns;
    uint32_t claim_count;
    struct claim claims[MAX_CLAIMS]; /* Sorted by device. */
};

#define LEDGER_SIZE (MAX_MEMBERS * sizeof(struct ledger_member))

/* Never waits, so a process that has been stopped cannot stall the others. */
static bool set_lock(int fd, short type, off_t byte) {
    return fcntl(fd, F_SETLK, &(struct flock){.l_type = type, .l_start = byte, .l_len = 1}) == 0;
}

static bool is_locked_by_another(int fd, off_t first, off_t count) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = count};
    return fcntl(fd, F_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

static int compare_claims(const void *left, const void *right) {
    uint64_t a = ((const struct claim *)left)->device, b = ((const struct claim *)right)->device;
    return (a > b) - (a < b);
}

static size_t minus(size_t a, size_t b) {
    return a - size_min(a, b);
}

/* What the other processes claim of one device. */
struct others {
    size_t taken, queued;
    size_t slots; /* The most that a newer process's configuration allows. */
};

static struct others add_up_others(const struct slot_ledger *ledger, const struct claim *own) {
    struct others others = {0};
    for (struct ledger_member *member = ledger->members; member < ledger->members + MAX_MEMBERS;
         member++) {
        const struct claim *claim =
            member == ledger->own
                ? NULL
                : bsearch(own, member->claims, member->claim_count, sizeof *own, compare_claims);
        if (!claim)
            continue;
        bool is_older = member->joined_ns < ledger->joined_ns;
        others.taken += is_older ? size_max(claim->held, claim->wanted) : claim->held;
        others.queued += claim->queued;
        others.slots = is_older ? others.slots : size_max(others.slots, claim->slots);
    }
    return others;
}

/* Calls that are not using their slots give way to another process's queued calls. */
static size_t count_needed(const struct slot_demand *demand, const struct others *others) {
    return minus(demand->running + demand->queued + demand->provisional,
                 size_min(demand->offered + demand->provisional, others->queued));
}

static size_t claim_slots(void *argument, const struct slot_demand *demand) {
    const struct slot_ledger *ledger = argument;
    if (ledger->own->claim_count == MAX_CLAIMS)
        return demand->slots;
    struct claim *claim = &ledger->own->claims[ledger->own->claim_count++];
    *claim = (struct claim){.device = text_hash(text_of(demand->name)),
                            .slots = (uint32_t)demand->slots,
                            .queued = (uint32_t)demand->queued};
    struct others others = add_up_others(ledger, claim);
    size_t wanted =
        size_min(demand->slots, ledger->is_draining ? count_needed(demand, &others) : SIZE_MAX);
    size_t quota = size_min(wanted, minus(size_max(demand->slots, others.slots), others.taken));
    claim->wanted = (uint32_t)wanted;
    claim->held = (uint32_t)size_max(quota, demand->running);
    return quota;
}

/* Two upstreams may each give one address `slots`. The other processes see the larger claim. */
static void sort_claims(struct ledger_member *member) {
    qsort(member->claims, member->claim_count, sizeof *member->claims, compare_claims);
    uint32_t kept = 0;
    for (const struct claim *claim = member->claims; claim < member->claims + member->claim_count;
         claim++) {
        if (!kept || member->claims[kept - 1].device != claim->device) {
            member->claims[kept++] = *claim;
            continue;
        }
        struct claim *merged = &member->claims[kept - 1];
        merged->slots = (uint32_t)size_max(merged->slots, claim->slots);
        merged->held = (uint32_t)size_max(merged->held, claim->held);
        merged->wanted = (uint32_t)size_max(merged->wanted, claim->wanted);
        merged->queued += claim->queued;
    }
    member->claim_count = kept;
}

static void update_claims(struct slot_ledger *ledger) {
    if (!set_lock(ledger->fd, F_WRLCK, MUTEX_BYTE))
        return;
    for (off_t i = 0; i < MAX_MEMBERS; i++) /* Empties this process's member, and the dead ones. */
        if (ledger->members[i].claim_count && !is_locked_by_another(ledger->fd, i, 1))
            ledger->members[i].claim_count = 0;
    ledger->own->joined_ns = ledger->joined_ns;
    engine_set_slot_quotas(ledger->engine, claim_slots, ledger);
    sort_claims(ledger->own);
    set_lock(ledger->fd, F_UNLCK, MUTEX_BYTE);
}

static void on_update_due(struct timer *timer) {
    struct slot_ledger *ledger = CONTAINER_OF(timer, struct slot_ledger, update);
    if (!ledger->awaits_successor && !is_locked_by_another(ledger->fd, 0, MAX_MEMBERS)) {
        slot_ledger_close(ledger);
        return;
    }
    update_claims(ledger);
    /* The delay varies, so that two processes do not keep meeting at the mutex. */
    timer_start_in(timer, ledger->loop, UPDATE_MS * MILLISECOND - clock_now() % MILLISECOND);
}

static size_t claim_nothing(void *argument, const struct slot_demand *demand) {
    return 0;
}

/* Takes `fd`, which may be negative after a failure. */
static bool enter(struct slot_ledger *ledger, int fd) {
    struct ledger_member *members =
        fd < 0 ? MAP_FAILED : mmap(NULL, LEDGER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    int error = members == MAP_FAILED ? errno : EUSERS;
    for (off_t i = 0; i < MAX_MEMBERS && members != MAP_FAILED; i++) {
        if (!set_lock(fd, F_WRLCK, i))
            continue;
        ledger->fd = fd;
        ledger->members = members;
        ledger->own = &members[i];
        ledger->joined_ns = clock_now();
        ledger->update.on_due = on_update_due;
        timer_start_in(&ledger->update, ledger->loop, 0);
        return true;
    }
    if (members != MAP_FAILED)
        munmap(members, LEDGER_SIZE);
    if (fd >= 0)
        close(fd);
    errno = error;
    return false;
}

bool slot_ledger_open(struct slot_ledger *ledger) {
    if (ledger->members)
        return true;
    int fd = memfd_create("fangate-slots", MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, LEDGER_SIZE) < 0) {
        close(fd);
        return false;
    }
    if (!enter(ledger, fd))
        return false;
    update_claims(ledger); /* Now, before a successor can look. */
    return true;
}

bool slot_ledger_join(struct slot_ledger *ledger, int fd) {
    if (!enter(ledger, fd))
        return false;
    engine_set_slot_quotas(ledger->engine, claim_nothing, NULL);
    return true;
}

bool slot_ledger_holds_slots(const struct slot_ledger *ledger) {
    for (size_t i = 0; ledger->own && i < ledger->own->claim_count; i++)
        if (ledger->own->claims[i].held)
            return true;
    return false;
}

void slot_ledger_close(struct slot_ledger *ledger) {
    if (!ledger->members)
        return;
    timer_stop(&ledger->update);
    engine_set_slot_quotas(ledger->engine, NULL, NULL);
    munmap(ledger->members, LEDGER_SIZE);
    close(ledger->fd);
    ledger->members = ledger->own = NULL;
}
