#include "engine/device.h"

#include "engine/timings.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct device {
    struct {
        pthread_mutex_t lock;
        struct device_settings settings;
        size_t references, running;
        struct timings timings;
        struct list queues[PRIORITY_COUNT]; /* Of struct place, by arrival. */
    } shared;                               /* Any thread, holding `lock`. */
    struct histogram waits;                 /* Written holding `lock`. */
    char name[];
};

struct place {
    struct ticket *ticket;
    struct device *device; /* NULL while the place is not in use. */
    struct link link;      /* Under the device's lock. */
};

/* Other threads reach a ticket only through a queue, under that device's lock, unless they have
 * won `is_claimed`. So it can be freed once it has left every queue, and any grant has arrived. */
struct ticket {
    struct loop *loop;
    enum priority priority;
    int64_t arrival_ns, issued_ns;
    atomic_bool is_claimed; /* Won once: by a device, to grant it, or by its owner, to withdraw. */
    struct device *granted; /* Written by the winning device, before it posts `delivery`. */
    struct task delivery;

    struct claimant *claimant; /* Its own loop only. NULL once withdrawn. */
    size_t place_count;
    struct place places[];
};

static atomic_size_t devices_alive;

size_t device_count(void) {
    return atomic_load(&devices_alive);
}

static size_t count_queued(const struct device *device) {
    size_t count = 0;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++)
        count += device->shared.queues[priority].length;
    return count;
}

struct device *device_new(const struct device_settings *settings) {
    size_t name_size = strlen(settings->name) + 1;
    struct device *device = calloc(1, sizeof *device + name_size);
    if (!device)
        return NULL;
    device->shared.settings = *settings;
    device->shared.settings.name = memcpy(device->name, settings->name, name_size);
    device->shared.references = 1;
    atomic_fetch_add(&devices_alive, 1);
    pthread_mutex_init(&device->shared.lock, NULL);
    return device;
}

struct device *device_retain(struct device *device) {
    pthread_mutex_lock(&device->shared.lock);
    device->shared.references++;
    pthread_mutex_unlock(&device->shared.lock);
    return device;
}

static void unlock_or_free(struct device *device) {
    bool is_over = device->shared.references == 0 && device->shared.running == 0;
    pthread_mutex_unlock(&device->shared.lock);
    if (!is_over)
        return;
    CHECK(count_queued(device) == 0);
    pthread_mutex_destroy(&device->shared.lock);
    free(device);
    atomic_fetch_sub(&devices_alive, 1);
}

void device_release(struct device *device) {
    if (!device)
        return;
    pthread_mutex_lock(&device->shared.lock);
    device->shared.references--;
    unlock_or_free(device);
}

bool device_is_in_use(struct device *device) {
    pthread_mutex_lock(&device->shared.lock);
    bool is_in_use = device->shared.references > 1 || device->shared.running;
    pthread_mutex_unlock(&device->shared.lock);
    return is_in_use;
}

struct device_settings device_settings(struct device *device) {
    pthread_mutex_lock(&device->shared.lock);
    struct device_settings settings = device->shared.settings;
    pthread_mutex_unlock(&device->shared.lock);
    return settings;
}

struct device_load device_load(struct device *device) {
    pthread_mutex_lock(&device->shared.lock);
    struct device_load load = {device->shared.running, count_queued(device)};
    pthread_mutex_unlock(&device->shared.lock);
    return load;
}

const struct histogram *device_waits(const struct device *device) {
    return &device->waits;
}

static void take_slot(struct device *device, const struct ticket *ticket) {
    device->shared.running++;
    histogram_note(&device->waits, ticket ? clock_now() - ticket->issued_ns : 0);
}

bool device_try_take(struct device *device) {
    pthread_mutex_lock(&device->shared.lock);
    bool is_free = device->shared.running < device->shared.settings.slots;
    if (is_free)
        take_slot(device, NULL);
    pthread_mutex_unlock(&device->shared.lock);
    return is_free;
}

void device_note_success(struct device *device, uint64_t kind, int64_t taken_ns) {
    pthread_mutex_lock(&device->shared.lock);
    timings_note_success(&device->shared.timings, kind, taken_ns);
    pthread_mutex_unlock(&device->shared.lock);
}

bool device_is_hopeless(struct device *device, uint64_t kind, int64_t remaining_ns) {
    pthread_mutex_lock(&device->shared.lock);
    bool is_hopeless =
        count_queued(device) && remaining_ns < timings_quickest_ns(&device->shared.timings, kind);
    pthread_mutex_unlock(&device->shared.lock);
    return is_hopeless;
}

static bool claim(struct ticket *ticket) {
    return !atomic_exchange(&ticket->is_claimed, true);
}

static void grant(struct ticket *ticket, struct device *device) {
    ticket->granted = device;
    if (ticket->loop)
        loop_post(ticket->loop, &ticket->delivery);
    else
        ticket->delivery.run(&ticket->delivery);
}

/* Drops the tickets on the way that another device, or their owner, has claimed. */
static struct ticket *claim_first(struct device *device) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        for (struct link *link; (link = list_shift(&device->shared.queues[priority]));) {
            struct ticket *ticket = CONTAINER_OF(link, struct place, link)->ticket;
            if (claim(ticket))
                return ticket;
        }
    }
    return NULL;
}

/* If a slot is free and a ticket waits, takes the one for the other. */
static struct ticket *claim_heir(struct device *device) {
    struct ticket *heir =
        device->shared.running < device->shared.settings.slots ? claim_first(device) : NULL;
    if (heir)
        take_slot(device, heir);
    return heir;
}

void device_return_slot(struct device *device) {
    pthread_mutex_lock(&device->shared.lock);
    CHECK(device->shared.running > 0);
    device->shared.running--;
    struct ticket *heir = claim_heir(device);
    if (!heir) {
        unlock_or_free(device);
        return;
    }
    pthread_mutex_unlock(&device->shared.lock);
    grant(heir, device);
}

void device_configure(struct device *device, const struct device_settings *settings) {
    struct list heirs = {0};
    pthread_mutex_lock(&device->shared.lock);
    device->shared.settings = *settings;
    device->shared.settings.name = device->name;
    for (struct ticket *heir; (heir = claim_heir(device));)
        list_append(&heirs, &heir->delivery.link);
    pthread_mutex_unlock(&device->shared.lock);
    for (struct link *link; (link = list_shift(&heirs));)
        grant(CONTAINER_OF(link, struct ticket, delivery.link), device);
}

static void leave_queues(struct ticket *ticket) {
    for (size_t i = 0; i < ticket->place_count; i++) {
        struct place *place = &ticket->places[i];
        if (!place->device)
            continue;
        pthread_mutex_lock(&place->device->shared.lock);
        link_remove(&place->link);
        pthread_mutex_unlock(&place->device->shared.lock);
        place->device = NULL;
    }
}

static void deliver(struct task *task) {
    struct ticket *ticket = CONTAINER_OF(task, struct ticket, delivery);
    struct claimant *claimant = ticket->claimant;
    struct device *device = ticket->granted;
    leave_queues(ticket);
    free(ticket);
    if (claimant)
        claimant->on_grant(claimant, device);
    else
        device_return_slot(device);
}

struct ticket *ticket_new(struct loop *loop, struct claimant *claimant, size_t places) {
    struct ticket *ticket = calloc(1, sizeof *ticket + places * sizeof(struct place));
    if (!ticket)
        return NULL;
    ticket->loop = loop;
    ticket->priority = claimant->priority;
    ticket->arrival_ns = claimant->arrival_ns;
    ticket->issued_ns = clock_now();
    ticket->delivery.run = deliver;
    ticket->claimant = claimant;
    ticket->place_count = places;
    return ticket;
}

static int64_t arrival_of(struct link *link) {
    return CONTAINER_OF(link, struct place, link)->ticket->arrival_ns;
}

/* A new call belongs at the back, and one that queues again usually at the very front. */
static void enqueue(struct list *queue, struct place *place) {
    int64_t arrival_ns = place->ticket->arrival_ns;
    bool is_oldest = queue->first && arrival_ns < arrival_of(queue->first);
    struct link *previous = is_oldest ? NULL : queue->last;
    while (previous && arrival_of(previous) > arrival_ns)
        previous = previous->previous;
    list_insert_after(queue, previous, &place->link);
}

bool ticket_join(struct ticket *ticket, size_t place_index, struct device *device,
                 bool was_admitted) {
    CHECK(place_index < ticket->place_count);
    struct place *place = &ticket->places[place_index];
    if (place->device)
        return true;
    bool is_granted = false, has_room = true;
    pthread_mutex_lock(&device->shared.lock);
    if (device->shared.running < device->shared.settings.slots) {
        is_granted = claim(ticket);
        if (is_granted)
            take_slot(device, ticket);
    } else if (was_admitted || count_queued(device) < device->shared.settings.queue_limit) {
        *place = (struct place){.ticket = ticket, .device = device};
        enqueue(&device->shared.queues[ticket->priority], place);
    } else {
        has_room = false;
    }
    pthread_mutex_unlock(&device->shared.lock);
    if (is_granted)
        grant(ticket, device);
    return has_room;
}

void ticket_withdraw(struct ticket *ticket) {
    if (!ticket)
        return;
    bool is_in_the_mail = !claim(ticket);
    leave_queues(ticket);
    if (is_in_the_mail)
        ticket->claimant = NULL;
    else
        free(ticket);
}
