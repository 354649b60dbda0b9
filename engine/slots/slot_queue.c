#include "engine/slots/slot_queue.h"

#include "engine/slots/latency_history.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct slot_queue {
    struct {
        pthread_mutex_t lock;
        struct slot_queue_settings settings;
        size_t references, running;
        struct latency_history history;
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
    struct slot_request *slot_request;
    struct slot_queue *device; /* NULL while the place is not in use. */
    struct queue_entry entry;  /* Under the device's lock. */
};

/* Other threads reach a ticket only through a queue, under that device's lock, unless they have
 * won `is_claimed`. So it can be freed once it has left every queue, and any grant has arrived. */
struct slot_request {
    struct loop *loop;
    struct slot_waiter options; /* A copy, for other threads. */
    int64_t issued_ns;
    atomic_size_t queue_count; /* How many of its places have not been displaced. */
    atomic_bool is_claimed; /* Won once: by a device, to answer it, or by its owner, to withdraw. */
    /* The winning device writes these, before it posts `delivery`. */
    struct slot_queue *winner;
    bool is_displaced;
    struct task progress;

    struct slot_waiter *waiter; /* Its own loop only. NULL once withdrawn. */
    size_t place_count;
    struct place places[];
};

/* It has a reference to its device, and is freed once it is withdrawn and its notice has arrived.
 */
struct slot_offer {
    struct slot_queue *device;
    struct loop *loop;
    uintptr_t client;
    enum offer_kind kind;
    struct slot_holder *holder; /* Its own loop only. NULL once withdrawn. */
    /* These are under the device's lock. */
    struct share share;
    bool is_picked;
    struct task notice;
};

static atomic_size_t devices_alive;

size_t slot_queue_count(void) {
    return atomic_load(&devices_alive);
}

static size_t count_queued(const struct slot_queue *device) {
    return queue_length(&device->shared.queue);
}

static struct place *place_at(struct link *link) {
    return CONTAINER_OF(link, struct place, entry.link);
}

struct slot_queue *slot_queue_new(const struct slot_queue_settings *settings) {
    size_t name_size = strlen(settings->name) + 1;
    struct slot_queue *device = calloc(1, sizeof *device + name_size);
    if (!device)
        return NULL;
    device->shared.settings = *settings;
    device->shared.settings.name = memcpy(device->name, settings->name, name_size);
    device->shared.references = 1;
    atomic_fetch_add(&devices_alive, 1);
    pthread_mutex_init(&device->shared.lock, NULL);
    return device;
}

struct slot_queue *slot_queue_retain(struct slot_queue *device) {
    pthread_mutex_lock(&device->shared.lock);
    device->shared.references++;
    pthread_mutex_unlock(&device->shared.lock);
    return device;
}

static void unlock_or_free(struct slot_queue *device) {
    bool is_over = device->shared.references == 0 && device->shared.running == 0;
    pthread_mutex_unlock(&device->shared.lock);
    if (!is_over)
        return;
    CHECK(count_queued(device) == 0 && !device->shared.provisional.first);
    pthread_mutex_destroy(&device->shared.lock);
    free(device);
    atomic_fetch_sub(&devices_alive, 1);
}

void slot_queue_release(struct slot_queue *device) {
    if (!device)
        return;
    pthread_mutex_lock(&device->shared.lock);
    device->shared.references--;
    unlock_or_free(device);
}

bool slot_queue_is_in_use(struct slot_queue *device) {
    pthread_mutex_lock(&device->shared.lock);
    bool is_in_use = device->shared.references > 1 || device->shared.running;
    pthread_mutex_unlock(&device->shared.lock);
    return is_in_use;
}

struct slot_queue_settings slot_queue_settings(struct slot_queue *device) {
    pthread_mutex_lock(&device->shared.lock);
    struct slot_queue_settings settings = device->shared.settings;
    pthread_mutex_unlock(&device->shared.lock);
    return settings;
}

struct slot_queue_load slot_queue_load(struct slot_queue *device) {
    pthread_mutex_lock(&device->shared.lock);
    struct slot_queue_load load = {device->shared.running, count_queued(device)};
    pthread_mutex_unlock(&device->shared.lock);
    return load;
}

const struct histogram *slot_queue_waits(const struct slot_queue *device) {
    return &device->waits;
}

static void take_slot(struct slot_queue *device, const struct slot_request *slot_request) {
    device->shared.running++;
    if (slot_request && slot_request->options.is_provisional) {
        device->shared.provisional_grants++;
        device->shared.references++;
    }
    histogram_note(&device->waits, slot_request ? clock_now() - slot_request->issued_ns : 0);
}

bool slot_queue_try_take(struct slot_queue *device) {
    pthread_mutex_lock(&device->shared.lock);
    bool is_free = device->shared.running < device->shared.settings.slots;
    if (is_free)
        take_slot(device, NULL);
    pthread_mutex_unlock(&device->shared.lock);
    return is_free;
}

void slot_queue_note_success(struct slot_queue *device, uint64_t kind, int64_t taken_ns) {
    pthread_mutex_lock(&device->shared.lock);
    latency_history_note_success(&device->shared.history, kind, taken_ns);
    pthread_mutex_unlock(&device->shared.lock);
}

void slot_queue_note_miss(struct slot_queue *device, uint64_t kind, int64_t taken_ns,
                          int64_t now_ns) {
    pthread_mutex_lock(&device->shared.lock);
    latency_history_note_miss(&device->shared.history, kind, taken_ns, now_ns);
    pthread_mutex_unlock(&device->shared.lock);
}

/* The newest calls are the likeliest to have time. */
static bool has_waiter_with_time(const struct slot_queue *device, int64_t now_ns) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct link *newest = device->shared.queue.levels[priority].last;
        const struct slot_waiter *options =
            newest ? &place_at(newest)->slot_request->options : NULL;
        if (options && options->deadline_ns - now_ns >=
                           latency_history_quickest_ns(&device->shared.history, options->kind))
            return true;
    }
    return false;
}

bool slot_queue_shed(struct slot_queue *device, const struct slot_waiter *waiter, int64_t now_ns) {
    pthread_mutex_lock(&device->shared.lock);
    bool sheds = has_waiter_with_time(device, now_ns) &&
                 latency_history_shed(&device->shared.history, waiter->kind,
                                      waiter->deadline_ns - now_ns, now_ns);
    pthread_mutex_unlock(&device->shared.lock);
    return sheds;
}

/* Granting. */

static bool pin_set(struct slot_request *slot_request) {
    return !atomic_exchange(&slot_request->is_claimed, true);
}

static void answer(struct slot_request *slot_request, struct slot_queue *device) {
    slot_request->winner = device;
    if (slot_request->loop)
        loop_post(slot_request->loop, &slot_request->progress);
    else
        slot_request->progress.run(&slot_request->progress);
}

/* The first ticket in the queue, or NULL. Drops the tickets on the way that another device, or
 * their owner, has claimed. */
static struct place *first_waiter(struct slot_queue *device) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        LIST_EACH (link, &device->shared.queue.levels[priority]) {
            if (!atomic_load(&place_at(link)->slot_request->is_claimed))
                return place_at(link);
            queue_remove(&place_at(link)->entry);
        }
    }
    return NULL;
}

static struct slot_request *pin_set_first(struct slot_queue *device) {
    for (;;) {
        struct place *place = first_waiter(device);
        if (!place && !device->shared.provisional.first)
            return NULL;
        place = place ? place : place_at(device->shared.provisional.first);
        queue_remove(&place->entry);
        if (pin_set(place->slot_request))
            return place->slot_request;
    }
}

/* If a slot is free and a ticket waits, takes the one for the other. */
static struct slot_request *pin_set_heir(struct slot_queue *device) {
    struct slot_request *heir =
        device->shared.running < device->shared.settings.slots ? pin_set_first(device) : NULL;
    if (heir)
        take_slot(device, heir);
    return heir;
}

void slot_queue_return_slot(struct slot_queue *device) {
    pthread_mutex_lock(&device->shared.lock);
    CHECK(device->shared.running > 0);
    device->shared.running--;
    struct slot_request *heir = pin_set_heir(device);
    if (!heir) {
        unlock_or_free(device);
        return;
    }
    pthread_mutex_unlock(&device->shared.lock);
    answer(heir, device);
}

void slot_queue_configure(struct slot_queue *device, const struct slot_queue_settings *settings) {
    struct list heirs = {0};
    pthread_mutex_lock(&device->shared.lock);
    device->shared.settings = *settings;
    device->shared.settings.name = device->name;
    for (struct slot_request *heir; (heir = pin_set_heir(device));)
        list_append(&heirs, &heir->progress.link);
    pthread_mutex_unlock(&device->shared.lock);
    for (struct link *link; (link = list_shift(&heirs));)
        answer(CONTAINER_OF(link, struct slot_request, progress.link), device);
}

/* Offers. */

static size_t count_offers(const struct slot_queue *device) {
    return device->shared.offers[OFFER_HARMLESS].count +
           device->shared.offers[OFFER_STALLED].count + device->shared.picked_offers +
           device->shared.provisional_grants;
}

/* Picks one offer for each ticket in the queue. */
static void pick_offers(struct slot_queue *device) {
    for (int kind = 0; kind < OFFER_KIND_COUNT; kind++) {
        for (struct share *share; (share = shares_largest(&device->shared.offers[kind])) &&
                                  first_waiter(device) &&
                                  device->shared.picked_offers < count_queued(device);) {
            struct slot_offer *offer = CONTAINER_OF(share, struct slot_offer, share);
            share_remove(share);
            offer->is_picked = true;
            device->shared.picked_offers++;
            loop_post(offer->loop, &offer->notice);
        }
    }
}

static void list_offer(struct slot_offer *offer) {
    shares_add(&offer->device->shared.offers[offer->kind], &offer->share, offer->client, 1);
}

static void on_notice(struct task *task) {
    struct slot_offer *offer = CONTAINER_OF(task, struct slot_offer, notice);
    struct slot_queue *device = offer->device;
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

struct slot_offer *slot_offer_new(struct slot_queue *device, struct loop *loop,
                                  struct slot_holder *holder, uintptr_t client,
                                  enum offer_kind kind) {
    struct slot_offer *offer = malloc(sizeof *offer);
    if (!offer)
        return NULL;
    *offer = (struct slot_offer){device, loop, client, kind, holder, .notice.run = on_notice};
    pthread_mutex_lock(&device->shared.lock);
    device->shared.references++;
    list_offer(offer);
    pick_offers(device);
    pthread_mutex_unlock(&device->shared.lock);
    return offer;
}

void slot_offer_withdraw(struct slot_offer *offer) {
    if (!offer)
        return;
    struct slot_queue *device = offer->device;
    offer->holder = NULL;
    pthread_mutex_lock(&device->shared.lock);
    bool is_in_the_mail = offer->is_picked;
    share_remove(&offer->share);
    device->shared.references -= !is_in_the_mail;
    unlock_or_free(device);
    if (!is_in_the_mail)
        free(offer);
}

void slot_queue_demote(struct slot_queue *device, uintptr_t client) {
    pthread_mutex_lock(&device->shared.lock);
    queue_move_to_back(&device->shared.queue, client);
    pthread_mutex_unlock(&device->shared.lock);
}

/* Tickets. */

static void leave_queues(struct slot_request *slot_request) {
    for (size_t i = 0; i < slot_request->place_count; i++) {
        struct place *place = &slot_request->places[i];
        if (!place->device)
            continue;
        pthread_mutex_lock(&place->device->shared.lock);
        queue_remove(&place->entry);
        pthread_mutex_unlock(&place->device->shared.lock);
        place->device = NULL;
    }
}

static void deliver(struct task *task) {
    struct slot_request *slot_request = CONTAINER_OF(task, struct slot_request, progress);
    struct slot_waiter *waiter = slot_request->waiter;
    struct slot_queue *device = slot_request->winner;
    bool is_displaced = slot_request->is_displaced,
         is_provisional = slot_request->options.is_provisional;
    leave_queues(slot_request);
    free(slot_request);
    if (waiter)
        (is_displaced ? waiter->on_displaced : waiter->on_grant)(waiter, device);
    bool is_orphaned = !waiter && !is_displaced;
    if (is_provisional) {
        pthread_mutex_lock(&device->shared.lock);
        device->shared.provisional_grants--;
        device->shared.references -= is_orphaned; /* Its slot still keeps the device alive. */
        pthread_mutex_unlock(&device->shared.lock);
    }
    if (is_orphaned)
        slot_queue_return_slot(device);
    else if (is_provisional)
        slot_queue_release(device);
}

struct slot_request *slot_request_new(struct loop *loop, struct slot_waiter *waiter,
                                      size_t places) {
    struct slot_request *slot_request =
        calloc(1, sizeof *slot_request + places * sizeof(struct place));
    if (!slot_request)
        return NULL;
    slot_request->loop = loop;
    slot_request->options = *waiter;
    slot_request->issued_ns = clock_now();
    slot_request->progress.run = deliver;
    slot_request->waiter = waiter;
    slot_request->place_count = places;
    return slot_request;
}

static bool has_newer_provisional(const struct slot_queue *device, int64_t arrival_ns) {
    struct link *first = device->shared.provisional.first;
    return first && place_at(first)->slot_request->options.arrival_ns > arrival_ns;
}

bool slot_queue_has_newer_provisional(struct slot_queue *device, int64_t arrival_ns) {
    pthread_mutex_lock(&device->shared.lock);
    bool has_newer = has_newer_provisional(device, arrival_ns);
    pthread_mutex_unlock(&device->shared.lock);
    return has_newer;
}

/* A ticket that loses a place keeps its others, and fails with the last. `*displaced` is then set,
 * for the caller to answer. Each offer will free a slot, so it counts as room. */
static bool make_room(struct slot_queue *device, const struct slot_waiter *options,
                      struct slot_request **displaced) {
    if (count_queued(device) < device->shared.settings.queue_limit + count_offers(device))
        return true;
    struct queue_entry *victim =
        queue_victim(&device->shared.queue, options->priority, options->client);
    if (!victim)
        return false;
    struct slot_request *slot_request = place_at(&victim->link)->slot_request;
    queue_remove(victim);
    if (atomic_fetch_sub(&slot_request->queue_count, 1) == 1 && pin_set(slot_request)) {
        slot_request->is_displaced = true;
        *displaced = slot_request;
    }
    return true;
}

bool slot_request_join(struct slot_request *slot_request, size_t place_index,
                       struct slot_queue *device, bool was_admitted) {
    CHECK(place_index < slot_request->place_count);
    struct place *place = &slot_request->places[place_index];
    const struct slot_waiter *options = &slot_request->options;
    if (place->device || atomic_load(&slot_request->is_claimed))
        return true;
    struct slot_request *answered = NULL;
    bool has_room = true;
    pthread_mutex_lock(&device->shared.lock);
    if (device->shared.running < device->shared.settings.slots) {
        answered = pin_set(slot_request) ? slot_request : NULL;
        if (answered)
            take_slot(device, slot_request);
    } else if (options->is_provisional) {
        *place = (struct place){.slot_request = slot_request, .device = device};
        struct list *list = &device->shared.provisional;
        list_insert_after(list,
                          has_newer_provisional(device, options->arrival_ns) ? list->last : NULL,
                          &place->entry.link);
    } else if ((has_room = was_admitted || make_room(device, options, &answered))) {
        *place = (struct place){.slot_request = slot_request, .device = device};
        atomic_fetch_add(&slot_request->queue_count, 1);
        queue_add(&device->shared.queue, &place->entry, options->priority, options->client,
                  options->arrival_ns);
        pick_offers(device);
    }
    pthread_mutex_unlock(&device->shared.lock);
    if (answered)
        answer(answered, device);
    return has_room;
}

void slot_request_withdraw(struct slot_request *slot_request) {
    if (!slot_request)
        return;
    bool is_in_the_mail = !pin_set(slot_request);
    leave_queues(slot_request);
    if (is_in_the_mail)
        slot_request->waiter = NULL;
    else
        free(slot_request);
}
