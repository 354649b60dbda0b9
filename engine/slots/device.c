#include "engine/slots/device.h"

#include "engine/slots/timings.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct device {
    struct {
        pthread_mutex_t lock;
        struct device_settings settings;
        size_t references, running;
        struct timings timings;
        struct queue queue;      /* Of places. */
        struct list provisional; /* Of the places of provisional tickets. */
        struct shares offers[OFFER_KIND_COUNT];
        size_t picked_offers;      /* Whose holders have yet to answer. */
        size_t provisional_grants; /* In the mail. Each has a reference, and will be offered. */
    } shared;                      /* Any thread, holding `lock`. */
    struct histogram waits;        /* Written holding `lock`. */
    char name[];
};

struct place {
    struct ticket *ticket;
    struct device *device;    /* NULL while the place is not in use. */
    struct queue_entry entry; /* Under the device's lock. */
};

/* Other threads reach a ticket only through a queue, under that device's lock, unless they have
 * won `is_claimed`. So it can be freed once it has left every queue, and any grant has arrived. */
struct ticket {
    struct loop *loop;
    struct claimant terms; /* A copy, for other threads. */
    int64_t issued_ns;
    atomic_size_t queue_count; /* How many of its places have not been displaced. */
    atomic_bool is_claimed; /* Won once: by a device, to answer it, or by its owner, to withdraw. */
    /* The winning device writes these, before it posts `delivery`. */
    struct device *winner;
    bool is_displaced;
    struct task delivery;

    struct claimant *claimant; /* Its own loop only. NULL once withdrawn. */
    size_t place_count;
    struct place places[];
};

/* It has a reference to its device, and is freed once it is withdrawn and its notice has arrived.
 */
struct offer {
    struct device *device;
    struct loop *loop;
    uintptr_t client;
    enum offer_kind kind;
    struct holder *holder; /* Its own loop only. NULL once withdrawn. */
    /* These are under the device's lock. */
    struct share share;
    bool is_picked;
    struct task notice;
};

static atomic_size_t devices_alive;

size_t device_count(void) {
    return atomic_load(&devices_alive);
}

static size_t count_queued(const struct device *device) {
    return queue_length(&device->shared.queue);
}

static struct place *place_at(struct link *link) {
    return CONTAINER_OF(link, struct place, entry.link);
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
    CHECK(count_queued(device) == 0 && !device->shared.provisional.first);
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
    if (ticket && ticket->terms.is_provisional) {
        device->shared.provisional_grants++;
        device->shared.references++;
    }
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

void device_note_miss(struct device *device, uint64_t kind, int64_t taken_ns, int64_t now_ns) {
    pthread_mutex_lock(&device->shared.lock);
    timings_note_miss(&device->shared.timings, kind, taken_ns, now_ns);
    pthread_mutex_unlock(&device->shared.lock);
}

/* The newest calls are the likeliest to have time. */
static bool has_waiter_with_time(const struct device *device, int64_t now_ns) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct link *newest = device->shared.queue.levels[priority].last;
        const struct claimant *terms = newest ? &place_at(newest)->ticket->terms : NULL;
        if (terms && terms->deadline_ns - now_ns >=
                         timings_quickest_ns(&device->shared.timings, terms->kind))
            return true;
    }
    return false;
}

bool device_shed(struct device *device, const struct claimant *claimant, int64_t now_ns) {
    pthread_mutex_lock(&device->shared.lock);
    bool sheds = has_waiter_with_time(device, now_ns) &&
                 timings_shed(&device->shared.timings, claimant->kind,
                              claimant->deadline_ns - now_ns, now_ns);
    pthread_mutex_unlock(&device->shared.lock);
    return sheds;
}

/* Granting. */

static bool claim(struct ticket *ticket) {
    return !atomic_exchange(&ticket->is_claimed, true);
}

static void answer(struct ticket *ticket, struct device *device) {
    ticket->winner = device;
    if (ticket->loop)
        loop_post(ticket->loop, &ticket->delivery);
    else
        ticket->delivery.run(&ticket->delivery);
}

/* The first ticket in the queue, or NULL. Drops the tickets on the way that another device, or
 * their owner, has claimed. */
static struct place *first_waiter(struct device *device) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        LIST_EACH (link, &device->shared.queue.levels[priority]) {
            if (!atomic_load(&place_at(link)->ticket->is_claimed))
                return place_at(link);
            queue_remove(&place_at(link)->entry);
        }
    }
    return NULL;
}

static struct ticket *claim_first(struct device *device) {
    for (;;) {
        struct place *place = first_waiter(device);
        if (!place && !device->shared.provisional.first)
            return NULL;
        place = place ? place : place_at(device->shared.provisional.first);
        queue_remove(&place->entry);
        if (claim(place->ticket))
            return place->ticket;
    }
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
    answer(heir, device);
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
        answer(CONTAINER_OF(link, struct ticket, delivery.link), device);
}

/* Offers. */

static size_t count_offers(const struct device *device) {
    return device->shared.offers[OFFER_HARMLESS].count +
           device->shared.offers[OFFER_STALLED].count + device->shared.picked_offers +
           device->shared.provisional_grants;
}

/* Picks one offer for each ticket in the queue. */
static void pick_offers(struct device *device) {
    for (int kind = 0; kind < OFFER_KIND_COUNT; kind++) {
        for (struct share *share; (share = shares_largest(&device->shared.offers[kind])) &&
                                  first_waiter(device) &&
                                  device->shared.picked_offers < count_queued(device);) {
            struct offer *offer = CONTAINER_OF(share, struct offer, share);
            share_remove(share);
            offer->is_picked = true;
            device->shared.picked_offers++;
            loop_post(offer->loop, &offer->notice);
        }
    }
}

static void list_offer(struct offer *offer) {
    shares_add(&offer->device->shared.offers[offer->kind], &offer->share, offer->client, 1);
}

static void on_notice(struct task *task) {
    struct offer *offer = CONTAINER_OF(task, struct offer, notice);
    struct device *device = offer->device;
    pthread_mutex_lock(&device->shared.lock);
    if (offer->holder && !first_waiter(device)) { /* The ticket has been served or withdrawn. */
        offer->is_picked = false;
        device->shared.picked_offers--;
        list_offer(offer);
        pthread_mutex_unlock(&device->shared.lock);
        return;
    }
    pthread_mutex_unlock(&device->shared.lock);
    if (offer->holder)
        offer->holder->on_preempt(offer->holder);
    pthread_mutex_lock(&device->shared.lock);
    device->shared.picked_offers--;
    pick_offers(device);
    device->shared.references--;
    unlock_or_free(device);
    free(offer);
}

struct offer *offer_new(struct device *device, struct loop *loop, struct holder *holder,
                        uintptr_t client, enum offer_kind kind) {
    struct offer *offer = malloc(sizeof *offer);
    if (!offer)
        return NULL;
    *offer = (struct offer){device, loop, client, kind, holder, .notice.run = on_notice};
    pthread_mutex_lock(&device->shared.lock);
    device->shared.references++;
    list_offer(offer);
    pick_offers(device);
    pthread_mutex_unlock(&device->shared.lock);
    return offer;
}

void offer_withdraw(struct offer *offer) {
    if (!offer)
        return;
    struct device *device = offer->device;
    offer->holder = NULL;
    pthread_mutex_lock(&device->shared.lock);
    bool is_in_the_mail = offer->is_picked;
    share_remove(&offer->share);
    device->shared.references -= !is_in_the_mail;
    unlock_or_free(device);
    if (!is_in_the_mail)
        free(offer);
}

void device_demote(struct device *device, uintptr_t client) {
    pthread_mutex_lock(&device->shared.lock);
    queue_move_to_back(&device->shared.queue, client);
    pthread_mutex_unlock(&device->shared.lock);
}

/* Tickets. */

static void leave_queues(struct ticket *ticket) {
    for (size_t i = 0; i < ticket->place_count; i++) {
        struct place *place = &ticket->places[i];
        if (!place->device)
            continue;
        pthread_mutex_lock(&place->device->shared.lock);
        queue_remove(&place->entry);
        pthread_mutex_unlock(&place->device->shared.lock);
        place->device = NULL;
    }
}

static void deliver(struct task *task) {
    struct ticket *ticket = CONTAINER_OF(task, struct ticket, delivery);
    struct claimant *claimant = ticket->claimant;
    struct device *device = ticket->winner;
    bool is_displaced = ticket->is_displaced, is_provisional = ticket->terms.is_provisional;
    leave_queues(ticket);
    free(ticket);
    if (claimant)
        (is_displaced ? claimant->on_displaced : claimant->on_grant)(claimant, device);
    bool is_orphaned = !claimant && !is_displaced;
    if (is_provisional) {
        pthread_mutex_lock(&device->shared.lock);
        device->shared.provisional_grants--;
        device->shared.references -= is_orphaned; /* Its slot still keeps the device alive. */
        pthread_mutex_unlock(&device->shared.lock);
    }
    if (is_orphaned)
        device_return_slot(device);
    else if (is_provisional)
        device_release(device);
}

struct ticket *ticket_new(struct loop *loop, struct claimant *claimant, size_t places) {
    struct ticket *ticket = calloc(1, sizeof *ticket + places * sizeof(struct place));
    if (!ticket)
        return NULL;
    ticket->loop = loop;
    ticket->terms = *claimant;
    ticket->issued_ns = clock_now();
    ticket->delivery.run = deliver;
    ticket->claimant = claimant;
    ticket->place_count = places;
    return ticket;
}

static bool has_newer_provisional(const struct device *device, int64_t arrival_ns) {
    struct link *first = device->shared.provisional.first;
    return first && place_at(first)->ticket->terms.arrival_ns > arrival_ns;
}

bool device_has_newer_provisional(struct device *device, int64_t arrival_ns) {
    pthread_mutex_lock(&device->shared.lock);
    bool has_newer = has_newer_provisional(device, arrival_ns);
    pthread_mutex_unlock(&device->shared.lock);
    return has_newer;
}

/* A ticket that loses a place keeps its others, and fails with the last. `*displaced` is then set,
 * for the caller to answer. Each offer will free a slot, so it counts as room. */
static bool make_room(struct device *device, const struct claimant *terms,
                      struct ticket **displaced) {
    if (count_queued(device) < device->shared.settings.queue_limit + count_offers(device))
        return true;
    struct queue_entry *victim =
        queue_victim(&device->shared.queue, terms->priority, terms->client);
    if (!victim)
        return false;
    struct ticket *ticket = place_at(&victim->link)->ticket;
    queue_remove(victim);
    if (atomic_fetch_sub(&ticket->queue_count, 1) == 1 && claim(ticket)) {
        ticket->is_displaced = true;
        *displaced = ticket;
    }
    return true;
}

bool ticket_join(struct ticket *ticket, size_t place_index, struct device *device,
                 bool was_admitted) {
    CHECK(place_index < ticket->place_count);
    struct place *place = &ticket->places[place_index];
    const struct claimant *terms = &ticket->terms;
    if (place->device || atomic_load(&ticket->is_claimed))
        return true;
    struct ticket *answered = NULL;
    bool has_room = true;
    pthread_mutex_lock(&device->shared.lock);
    if (device->shared.running < device->shared.settings.slots) {
        answered = claim(ticket) ? ticket : NULL;
        if (answered)
            take_slot(device, ticket);
    } else if (terms->is_provisional) {
        *place = (struct place){.ticket = ticket, .device = device};
        struct list *list = &device->shared.provisional;
        list_insert_after(list,
                          has_newer_provisional(device, terms->arrival_ns) ? list->last : NULL,
                          &place->entry.link);
    } else if ((has_room = was_admitted || make_room(device, terms, &answered))) {
        *place = (struct place){.ticket = ticket, .device = device};
        atomic_fetch_add(&ticket->queue_count, 1);
        queue_add(&device->shared.queue, &place->entry, terms->priority, terms->client,
                  terms->arrival_ns);
        pick_offers(device);
    }
    pthread_mutex_unlock(&device->shared.lock);
    if (answered)
        answer(answered, device);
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
