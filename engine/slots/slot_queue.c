#include "engine/slots/slot_queue.h"

#include "engine/slots/latency_history.h"

#include <pthread.h>
#include <stdlib.h>

struct slot_queue {
    struct {
        pthread_mutex_t lock;
        struct slot_queue_settings settings;
        size_t references, running;
        size_t quota, capacity; /* The capacity is the lesser of the quota and the slots. */
        struct latency_history history;
        struct queue waiting;    /* The positions of ordinary requests. */
        struct list provisional; /* The positions of provisional requests. */
        struct shares offers[OFFER_KIND_COUNT];
        size_t picked_offers;      /* Offers whose holders have not answered yet. */
        size_t provisional_grants; /* Posted grants. Each owns a reference, and will be offered. */
    } shared;                      /* Guarded by `lock`. */
    struct histogram waits;        /* Written under `lock`. */
    struct link link;              /* In `all.queues`, under that lock. */
    char name[];
};

struct position {
    struct slot_request *request;
    struct slot_queue *queue; /* NULL while the position is not in use. */
    struct queue_entry entry; /* Guarded by the queue's lock. */
};

/* Other threads reach a request only under a queue's lock, or after winning `is_claimed`. So a
 * request can be freed once it has left every queue and any grant has arrived. */
struct slot_request {
    struct loop *loop;
    struct slot_waiter options; /* A copy, for other threads. */
    int64_t issued_ns;
    atomic_size_t queue_count; /* How many of the positions have not been displaced. */
    atomic_bool is_claimed;    /* Set once: by a queue, to answer, or by the owner, to withdraw. */
    /* The queue that claimed the request writes the next two before it posts `delivery`. */
    struct slot_queue *winner;
    bool is_displaced;
    struct task delivery;

    struct slot_waiter *waiter; /* Loop thread only. NULL once withdrawn. */
    size_t position_count;
    struct position positions[];
};

/* An offer owns a reference to its queue. While it is picked, only its notification frees it. */
struct slot_offer {
    struct slot_queue *queue;
    struct loop *loop;
    uintptr_t client;
    enum offer_kind kind;
    struct slot_holder *holder; /* Loop thread only. NULL once withdrawn. */
    /* The rest is guarded by the queue's lock. */
    struct share share;
    bool is_picked;
    struct task notification;
};

/* Every live queue. This lock is taken after the engine's, and before a queue's. */
static struct {
    pthread_mutex_t lock;
    struct list queues;
    bool has_quotas;
} all = {.lock = PTHREAD_MUTEX_INITIALIZER};

size_t slot_queue_count(void) {
    pthread_mutex_lock(&all.lock);
    size_t count = all.queues.length;
    pthread_mutex_unlock(&all.lock);
    return count;
}

static void set_quota(struct slot_queue *queue, size_t quota) {
    queue->shared.quota = quota;
    queue->shared.capacity = size_min(quota, queue->shared.settings.slots);
}

static size_t count_queued(const struct slot_queue *queue) {
    return queue_length(&queue->shared.waiting);
}

static struct position *position_at(struct link *link) {
    return CONTAINER_OF(link, struct position, entry.link);
}

struct slot_queue *slot_queue_new(const struct slot_queue_settings *settings) {
    size_t name_size = strlen(settings->name) + 1;
    struct slot_queue *queue = calloc(1, sizeof *queue + name_size);
    if (!queue)
        return NULL;
    queue->shared.settings = *settings;
    queue->shared.settings.name = memcpy(queue->name, settings->name, name_size);
    queue->shared.references = 1;
    pthread_mutex_init(&queue->shared.lock, NULL);
    pthread_mutex_lock(&all.lock);
    set_quota(queue, all.has_quotas ? 0 : SIZE_MAX);
    list_append(&all.queues, &queue->link);
    pthread_mutex_unlock(&all.lock);
    return queue;
}

struct slot_queue *slot_queue_retain(struct slot_queue *queue) {
    pthread_mutex_lock(&queue->shared.lock);
    queue->shared.references++;
    pthread_mutex_unlock(&queue->shared.lock);
    return queue;
}

static void unlock_or_free(struct slot_queue *queue) {
    bool is_unused = queue->shared.references == 0 && queue->shared.running == 0;
    pthread_mutex_unlock(&queue->shared.lock);
    if (!is_unused)
        return;
    CHECK(count_queued(queue) == 0 && !queue->shared.provisional.first);
    pthread_mutex_lock(&all.lock);
    link_remove(&queue->link);
    pthread_mutex_unlock(&all.lock);
    pthread_mutex_destroy(&queue->shared.lock);
    free(queue);
}

void slot_queue_release(struct slot_queue *queue) {
    if (!queue)
        return;
    pthread_mutex_lock(&queue->shared.lock);
    queue->shared.references--;
    unlock_or_free(queue);
}

bool slot_queue_is_in_use(struct slot_queue *queue) {
    pthread_mutex_lock(&queue->shared.lock);
    bool is_in_use = queue->shared.references > 1 || queue->shared.running;
    pthread_mutex_unlock(&queue->shared.lock);
    return is_in_use;
}

struct slot_queue_settings slot_queue_settings(struct slot_queue *queue) {
    pthread_mutex_lock(&queue->shared.lock);
    struct slot_queue_settings settings = queue->shared.settings;
    pthread_mutex_unlock(&queue->shared.lock);
    return settings;
}

struct slot_queue_load slot_queue_load(struct slot_queue *queue) {
    pthread_mutex_lock(&queue->shared.lock);
    struct slot_queue_load load = {queue->shared.running, count_queued(queue)};
    pthread_mutex_unlock(&queue->shared.lock);
    return load;
}

const struct histogram *slot_queue_waits(const struct slot_queue *queue) {
    return &queue->waits;
}

static void take_slot(struct slot_queue *queue, const struct slot_request *request) {
    queue->shared.running++;
    if (request && request->options.is_provisional) {
        queue->shared.provisional_grants++;
        queue->shared.references++;
    }
    histogram_record(&queue->waits, request ? clock_now() - request->issued_ns : 0);
}

bool slot_queue_try_take(struct slot_queue *queue) {
    pthread_mutex_lock(&queue->shared.lock);
    bool is_free = queue->shared.running < queue->shared.capacity;
    if (is_free)
        take_slot(queue, NULL);
    pthread_mutex_unlock(&queue->shared.lock);
    return is_free;
}

void slot_queue_note_success(struct slot_queue *queue, uint64_t method, int64_t taken_ns) {
    pthread_mutex_lock(&queue->shared.lock);
    latency_history_note_success(&queue->shared.history, method, taken_ns);
    pthread_mutex_unlock(&queue->shared.lock);
}

void slot_queue_note_miss(struct slot_queue *queue, uint64_t method, int64_t taken_ns,
                          int64_t now_ns) {
    pthread_mutex_lock(&queue->shared.lock);
    latency_history_note_miss(&queue->shared.history, method, taken_ns, now_ns);
    pthread_mutex_unlock(&queue->shared.lock);
}

/* Checks only the last call of each priority, which is the likeliest to have time left. */
static bool has_waiter_with_time(const struct slot_queue *queue, int64_t now_ns) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct queue_entry *last = queue_last(&queue->shared.waiting, (enum priority)priority);
        const struct slot_waiter *options =
            last ? &position_at(&last->link)->request->options : NULL;
        if (options && options->deadline_ns - now_ns >=
                           latency_history_fastest_ns(&queue->shared.history, options->method))
            return true;
    }
    return false;
}

bool slot_queue_shed(struct slot_queue *queue, const struct slot_waiter *waiter, int64_t now_ns) {
    pthread_mutex_lock(&queue->shared.lock);
    bool sheds = has_waiter_with_time(queue, now_ns) &&
                 latency_history_shed(&queue->shared.history, waiter->method,
                                      waiter->deadline_ns - now_ns, now_ns);
    pthread_mutex_unlock(&queue->shared.lock);
    return sheds;
}

/* Granting. */

static bool claim(struct slot_request *request) {
    return !atomic_exchange(&request->is_claimed, true);
}

static void post_result(struct slot_request *request, struct slot_queue *queue) {
    request->winner = queue;
    if (request->loop)
        loop_post(request->loop, &request->delivery);
    else
        request->delivery.run(&request->delivery);
}

/* Returns the first position, or NULL. Removes requests that are already claimed on the way. */
static struct position *first_waiter(struct slot_queue *queue) {
    for (struct queue_entry *entry; (entry = queue_first(&queue->shared.waiting));) {
        if (!atomic_load(&position_at(&entry->link)->request->is_claimed))
            return position_at(&entry->link);
        queue_remove(entry);
    }
    return NULL;
}

/* If a slot is free and a request waits, takes the slot for that request and returns it. */
static struct slot_request *grant_free_slot(struct slot_queue *queue) {
    while (queue->shared.running < queue->shared.capacity) {
        struct position *position = first_waiter(queue);
        if (position)
            queue_serve(&position->entry);
        else if (queue->shared.provisional.first)
            position = position_at(list_shift(&queue->shared.provisional));
        else
            break;
        if (claim(position->request)) {
            take_slot(queue, position->request);
            return position->request;
        }
    }
    return NULL;
}

void slot_queue_return_slot(struct slot_queue *queue) {
    pthread_mutex_lock(&queue->shared.lock);
    CHECK(queue->shared.running > 0);
    queue->shared.running--;
    struct slot_request *granted = grant_free_slot(queue);
    if (!granted) {
        unlock_or_free(queue);
        return;
    }
    pthread_mutex_unlock(&queue->shared.lock);
    post_result(granted, queue);
}

void slot_queue_configure(struct slot_queue *queue, const struct slot_queue_settings *settings) {
    struct list grants = {0};
    pthread_mutex_lock(&queue->shared.lock);
    queue->shared.settings = *settings;
    queue->shared.settings.name = queue->name;
    set_quota(queue, queue->shared.quota);
    for (struct slot_request *granted; (granted = grant_free_slot(queue));)
        list_append(&grants, &granted->delivery.link);
    pthread_mutex_unlock(&queue->shared.lock);
    for (struct link *link; (link = list_shift(&grants));)
        post_result(CONTAINER_OF(link, struct slot_request, delivery.link), queue);
}

/* Offers. */

static size_t count_offers(const struct slot_queue *queue) {
    return queue->shared.offers[OFFER_RESTARTABLE].count +
           queue->shared.offers[OFFER_STALLED].count + queue->shared.picked_offers +
           queue->shared.provisional_grants;
}

/* Counts the slots that a request, or another process, is waiting for. */
static size_t count_wanted(struct slot_queue *queue) {
    size_t running = queue->shared.running;
    return (first_waiter(queue) ? count_queued(queue) : 0) + running -
           size_min(running, queue->shared.quota);
}

/* Picks one offer for each slot that is wanted. */
static void pick_offers(struct slot_queue *queue) {
    for (int kind = 0; kind < OFFER_KIND_COUNT; kind++) {
        for (struct share *share; (share = shares_largest(&queue->shared.offers[kind])) &&
                                  queue->shared.picked_offers < count_wanted(queue);) {
            struct slot_offer *offer = CONTAINER_OF(share, struct slot_offer, share);
            share_remove(share);
            offer->is_picked = true;
            queue->shared.picked_offers++;
            loop_post(offer->loop, &offer->notification);
        }
    }
}

static void add_offer(struct slot_offer *offer) {
    shares_add(&offer->queue->shared.offers[offer->kind], &offer->share, offer->client, 1);
}

static void on_picked(struct task *task) {
    struct slot_offer *offer = CONTAINER_OF(task, struct slot_offer, notification);
    struct slot_queue *queue = offer->queue;
    pthread_mutex_lock(&queue->shared.lock);
    if (offer->holder && !count_wanted(queue)) { /* The request was served or withdrawn. */
        offer->is_picked = false;
        queue->shared.picked_offers--;
        add_offer(offer);
        pthread_mutex_unlock(&queue->shared.lock);
        return;
    }
    pthread_mutex_unlock(&queue->shared.lock);
    if (offer->holder)
        offer->holder->on_preempt(offer->holder);
    pthread_mutex_lock(&queue->shared.lock);
    queue->shared.picked_offers--;
    pick_offers(queue);
    queue->shared.references--;
    unlock_or_free(queue);
    free(offer);
}

struct slot_offer *slot_offer_new(struct slot_queue *queue, struct loop *loop,
                                  struct slot_holder *holder, uintptr_t client,
                                  enum offer_kind kind) {
    struct slot_offer *offer = malloc(sizeof *offer);
    if (!offer)
        return NULL;
    *offer = (struct slot_offer){queue, loop, client, kind, holder, .notification.run = on_picked};
    pthread_mutex_lock(&queue->shared.lock);
    queue->shared.references++;
    add_offer(offer);
    pick_offers(queue);
    pthread_mutex_unlock(&queue->shared.lock);
    return offer;
}

void slot_offer_withdraw(struct slot_offer *offer) {
    if (!offer)
        return;
    struct slot_queue *queue = offer->queue;
    offer->holder = NULL;
    pthread_mutex_lock(&queue->shared.lock);
    bool is_posted = offer->is_picked;
    share_remove(&offer->share);
    queue->shared.references -= !is_posted;
    unlock_or_free(queue);
    if (!is_posted)
        free(offer);
}

void slot_queue_demote(struct slot_queue *queue, uintptr_t client) {
    pthread_mutex_lock(&queue->shared.lock);
    queue_move_to_back(&queue->shared.waiting, client);
    pthread_mutex_unlock(&queue->shared.lock);
}

/* Quotas. */

static struct slot_demand demand_of(const struct slot_queue *queue) {
    return (struct slot_demand){.name = queue->name,
                                .slots = queue->shared.settings.slots,
                                .running = queue->shared.running,
                                .offered = count_offers(queue),
                                .queued = count_queued(queue),
                                .provisional = queue->shared.provisional.length};
}

void slot_queues_set_quotas(slot_quota_fn *choose, void *argument) {
    struct list grants = {0};
    pthread_mutex_lock(&all.lock);
    all.has_quotas = choose != NULL;
    LIST_EACH (link, &all.queues) {
        struct slot_queue *queue = CONTAINER_OF(link, struct slot_queue, link);
        pthread_mutex_lock(&queue->shared.lock);
        struct slot_demand demand = demand_of(queue);
        set_quota(queue, choose ? choose(argument, &demand) : SIZE_MAX);
        for (struct slot_request *granted; (granted = grant_free_slot(queue));) {
            granted->winner = queue;
            list_append(&grants, &granted->delivery.link);
        }
        pick_offers(queue);
        pthread_mutex_unlock(&queue->shared.lock);
    }
    pthread_mutex_unlock(&all.lock);
    for (struct link *link; (link = list_shift(&grants));) {
        struct slot_request *granted = CONTAINER_OF(link, struct slot_request, delivery.link);
        post_result(granted, granted->winner);
    }
}

/* Requests. */

static void leave_queues(struct slot_request *request) {
    for (size_t i = 0; i < request->position_count; i++) {
        struct position *position = &request->positions[i];
        if (!position->queue)
            continue;
        pthread_mutex_lock(&position->queue->shared.lock);
        if (request->options.is_provisional)
            link_remove(&position->entry.link);
        else
            queue_remove(&position->entry);
        pthread_mutex_unlock(&position->queue->shared.lock);
        position->queue = NULL;
    }
}

static void deliver(struct task *task) {
    struct slot_request *request = CONTAINER_OF(task, struct slot_request, delivery);
    struct slot_waiter *waiter = request->waiter;
    struct slot_queue *queue = request->winner;
    bool is_displaced = request->is_displaced, is_provisional = request->options.is_provisional;
    leave_queues(request);
    free(request);
    if (waiter)
        (is_displaced ? waiter->on_displaced : waiter->on_grant)(waiter, queue);
    bool is_orphaned = !waiter && !is_displaced;
    if (is_provisional) {
        pthread_mutex_lock(&queue->shared.lock);
        queue->shared.provisional_grants--;
        queue->shared.references -= is_orphaned; /* The slot still keeps the queue alive. */
        pthread_mutex_unlock(&queue->shared.lock);
    }
    if (is_orphaned)
        slot_queue_return_slot(queue);
    else if (is_provisional)
        slot_queue_release(queue);
}

struct slot_request *slot_request_new(struct loop *loop, struct slot_waiter *waiter,
                                      size_t position_count) {
    struct slot_request *request =
        calloc(1, sizeof *request + position_count * sizeof(struct position));
    if (!request)
        return NULL;
    request->loop = loop;
    request->options = *waiter;
    request->issued_ns = clock_now();
    request->delivery.run = deliver;
    request->waiter = waiter;
    request->position_count = position_count;
    return request;
}

static bool has_newer_provisional(const struct slot_queue *queue, int64_t arrival_ns) {
    struct link *first = queue->shared.provisional.first;
    return first && position_at(first)->request->options.arrival_ns > arrival_ns;
}

bool slot_queue_has_newer_provisional(struct slot_queue *queue, int64_t arrival_ns) {
    pthread_mutex_lock(&queue->shared.lock);
    bool has_newer = has_newer_provisional(queue, arrival_ns);
    pthread_mutex_unlock(&queue->shared.lock);
    return has_newer;
}

/* A request that loses one position keeps its others, and fails when it loses the last. That sets
 * `*displaced`, which the caller must answer. Each offer will free a slot, so it counts as room. */
static bool make_room(struct slot_queue *queue, const struct slot_waiter *options,
                      struct slot_request **displaced) {
    size_t slots = queue->shared.settings.slots; /* Those beyond the quota count as room too. */
    size_t withheld = slots - size_min(slots, queue->shared.running);
    if (count_queued(queue) < queue->shared.settings.queue_limit + count_offers(queue) + withheld)
        return true;
    struct queue_entry *victim =
        queue_victim(&queue->shared.waiting, options->priority, options->client);
    if (!victim)
        return false;
    struct slot_request *request = position_at(&victim->link)->request;
    queue_remove(victim);
    if (atomic_fetch_sub(&request->queue_count, 1) == 1 && claim(request)) {
        request->is_displaced = true;
        *displaced = request;
    }
    return true;
}

bool slot_request_join(struct slot_request *request, size_t index, struct slot_queue *queue,
                       bool was_admitted) {
    CHECK(index < request->position_count);
    struct position *position = &request->positions[index];
    const struct slot_waiter *options = &request->options;
    if (position->queue || atomic_load(&request->is_claimed))
        return true;
    struct slot_request *resolved = NULL;
    bool has_room = true;
    pthread_mutex_lock(&queue->shared.lock);
    if (queue->shared.running < queue->shared.capacity) {
        resolved = claim(request) ? request : NULL;
        if (resolved)
            take_slot(queue, request);
    } else if (options->is_provisional) {
        *position = (struct position){.request = request, .queue = queue};
        struct list *list = &queue->shared.provisional;
        list_insert_after(list,
                          has_newer_provisional(queue, options->arrival_ns) ? list->last : NULL,
                          &position->entry.link);
    } else if ((has_room = was_admitted || make_room(queue, options, &resolved))) {
        *position = (struct position){.request = request, .queue = queue};
        atomic_fetch_add(&request->queue_count, 1);
        queue_add(&queue->shared.waiting, &position->entry, options->priority, options->client,
                  options->arrival_ns);
        pick_offers(queue);
    }
    pthread_mutex_unlock(&queue->shared.lock);
    if (resolved)
        post_result(resolved, queue);
    return has_room;
}

void slot_request_withdraw(struct slot_request *request) {
    if (!request)
        return;
    bool is_posted = !claim(request);
    leave_queues(request);
    if (is_posted)
        request->waiter = NULL;
    else
        free(request);
}
