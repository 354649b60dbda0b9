#include "gateway/server/upgrade/object_sender.h"

#include "gateway/server/upgrade/protocol.h"
#include "rpc/base/cgroup.h"
#include "rpc/base/file.h"
#include "rpc/base/log.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>

enum { PENDING_TIMEOUT_S = 5, POLL_MS = 20, CHUNKS_PER_TURN = 16, MIB_SHIFT = 20 };

static void finish(struct object_sender *sender, struct status status) {
    sender->on_done(sender, &status);
    status_fini(&status);
}

static void release_job(struct object_sender *sender) {
    job_release(sender->job, &(struct status){.code = RPC_CANCELLED});
    sender->job = NULL;
}

static void free_list(struct object_sender *sender) {
    for (size_t i = 0; i < sender->count; i++)
        status_fini(&sender->objects[i].status);
    free(sender->objects);
    sender->objects = NULL;
    sender->count = sender->next = 0;
}

static bool must_be_sent(const struct object_report *object) {
    return object->is_only_in_memory && object->status.code == RPC_OK;
}

static void await_room(struct object_sender *sender) {
    if (event_add(sender->writable, NULL) < 0)
        finish(sender, status_no_memory());
}

/* Starts reading the next object. After the last, only the empty head is left to send. */
static void begin_object(struct object_sender *sender) {
    release_job(sender);
    sender->has_sent_head = false;
    while (sender->next < sender->count && !must_be_sent(&sender->objects[sender->next]))
        sender->next++;
    if (sender->next == sender->count) {
        await_room(sender);
    } else if ((sender->job = job_new(sender->engine, sender->loop, JOB_READ))) {
        job_add_object(sender->job, text_of(sender->objects[sender->next].name));
        job_start(sender->job, &sender->owner);
    } else {
        finish(sender, status_no_memory());
    }
}

static void on_read(struct job_owner *owner, struct status *status) {
    struct object_sender *sender = CONTAINER_OF(owner, struct object_sender, owner);
    const struct object_report *object = &sender->objects[sender->next];
    if (status->code == RPC_OK) {
        sender->unsent = job_value(sender->job, 0).bytes;
        await_room(sender);
    } else if (status->code == RPC_NOT_FOUND && object->is_evictable) {
        sender->next++;
        begin_object(sender);
    } else {
        finish(sender, status_new(status->code, "cannot read the object \"%s\": %s", object->name,
                                  status_message(status).data));
    }
}

static bool send_head(struct object_sender *sender, int fd) {
    struct upgrade_object head;
    memset(&head, 0, sizeof head);
    if (sender->job) {
        const struct object_report *object = &sender->objects[sender->next];
        memcpy(head.name, object->name, sizeof head.name);
        head.layout = *job_value(sender->job, 0).layout;
        head.first_id = object->first_id;
        head.is_evictable = object->is_evictable;
    }
    return sender->has_sent_head = send(fd, &head, sizeof head, MSG_NOSIGNAL) >= 0;
}

static void on_writable(evutil_socket_t fd, short what, void *argument) {
    struct object_sender *sender = argument;
    sender->on_progress(sender);
    bool is_ok = sender->has_sent_head || send_head(sender, fd);
    for (int i = 0; i < CHUNKS_PER_TURN && is_ok && sender->unsent.length; i++) {
        size_t length = size_min(sender->unsent.length, UPGRADE_CHUNK_SIZE);
        if ((is_ok = send(fd, sender->unsent.data, length, MSG_NOSIGNAL) >= 0))
            sender->unsent = text_after(sender->unsent, length);
    }
    if (!is_ok && errno != EAGAIN) {
        finish(sender, status_new(RPC_UNAVAILABLE, "the new process did not take the objects: %s",
                                  errno_text(errno)));
    } else if (!is_ok || sender->unsent.length) {
        await_room(sender);
    } else if (sender->job) {
        sender->sent_count++;
        sender->next++;
        begin_object(sender);
    } else {
        finish(sender, (struct status){0});
    }
}

/* Reads a line such as "MemAvailable: 1024 kB". Returns `fallback` if there is none. */
static size_t read_size(const char *path, const char *key, size_t fallback) {
    struct string text = {0};
    const char *line =
        file_read(path, 1 << MIB_SHIFT, &text) == 0 ? strstr(string_text(&text).data, key) : NULL;
    size_t size = line ? strtoul(line + strlen(key), NULL, 10) << 10 : fallback;
    string_fini(&text);
    return size;
}

/* Both processes hold the objects until the old one exits, and the kernel kills rather than fail
 * an allocation. */
static struct status check_memory(size_t needed) {
    size_t limit = cgroup_memory(), used = read_size("/proc/self/status", "RssAnon:", 0);
    size_t room = size_min(read_size("/proc/meminfo", "MemAvailable:", SIZE_MAX),
                           limit - size_min(limit, used));
    if (needed <= room)
        return (struct status){0};
    return status_new(RPC_RESOURCE_EXHAUSTED,
                      "a copy of the objects needs %zu MiB of memory, and %zu MiB is free; delete "
                      "some objects",
                      needed >> MIB_SHIFT, room >> MIB_SHIFT);
}

/* The objects are sealed, so the list is final once none of them is pending. */
static void list_objects(struct timer *timer) {
    struct object_sender *sender = CONTAINER_OF(timer, struct object_sender, poll);
    free_list(sender);
    sender->objects = engine_list_objects(sender->engine, &sender->count);
    if (!sender->objects) {
        finish(sender, status_no_memory());
        return;
    }
    const char *pending = NULL;
    size_t size = 0;
    for (size_t i = 0; i < sender->count; i++) {
        const struct object_report *object = &sender->objects[i];
        pending = object->is_pending ? object->name : pending;
        size += must_be_sent(object) ? object->layout.size : 0;
    }
    if (pending && loop_now(sender->loop) < sender->deadline_ns) {
        timer_start_in(timer, sender->loop, POLL_MS * MILLISECOND);
        return;
    }
    struct status status =
        pending ? status_new(RPC_FAILED_PRECONDITION,
                             "the object \"%s\" is still being computed or copied", pending)
                : check_memory(size);
    if (status.code == RPC_OK)
        begin_object(sender);
    else
        finish(sender, status);
}

void object_sender_start(struct object_sender *sender, int fd) {
    sender->sent_count = 0;
    sender->unsent = (struct text){0};
    sender->owner.on_done = on_read;
    sender->poll.on_due = list_objects;
    sender->deadline_ns = loop_after(sender->loop, PENDING_TIMEOUT_S * SECOND);
    sender->writable = event_new(loop_base(sender->loop), fd, EV_WRITE, on_writable, sender);
    if (sender->writable)
        list_objects(&sender->poll);
    else
        finish(sender, status_no_memory());
}

void object_sender_stop(struct object_sender *sender) {
    timer_stop(&sender->poll);
    release_job(sender);
    free_list(sender);
    if (sender->writable)
        event_free(sender->writable);
    sender->writable = NULL;
}
