#include "rpc/base/buffer.h"

#include "rpc/base/budget.h"
#include "rpc/base/memory.h"

enum {
    SHARE_FROM = 1024,         /* Below this, a copy costs less than a view and an iovec. */
    SMALLEST_CHUNK = 96,       /* Room for a typical small message and its prefix. */
    SMALLEST_FOR_SOCKET = 960, /* Within malloc's per-thread cache. */
    LARGEST_GROWTH = 32 << 10,
};

/* A chunk either owns `storage` or is a view, which keeps another chunk alive. It is a member of
 * one buffer at most, and lives on after leaving it for as long as views refer to it. */
struct chunk {
    struct chunk *next;
    struct chunk *viewed;
    const uint8_t *data; /* The bytes that its buffer still holds. */
    size_t length;
    size_t room;   /* Unused storage after `data`. */
    size_t charge; /* Taken from the budget. */
    size_t references;
    uint8_t storage[];
};

static struct chunk *chunk_allocate(size_t capacity, size_t charge) {
    if (charge && !budget_take(charge))
        return NULL;
    struct chunk *chunk = memory_allocate(sizeof *chunk + capacity);
    if (!chunk) {
        budget_give(charge);
        return NULL;
    }
    *chunk =
        (struct chunk){.data = chunk->storage, .room = capacity, .charge = charge, .references = 1};
    return chunk;
}

struct chunk *chunk_new(size_t capacity) {
    return chunk_allocate(capacity, 0);
}

void chunk_release(struct chunk *chunk) {
    while (chunk && --chunk->references == 0) {
        struct chunk *viewed = chunk->viewed;
        budget_give(chunk->charge);
        memory_free(chunk);
        chunk = viewed;
    }
}

uint8_t *chunk_storage(struct chunk *chunk) {
    return chunk->storage;
}

bool slice_retain(struct slice slice) {
    if (!slice.chunk || !slice.chunk->charge)
        return false;
    slice.chunk->references++;
    return true;
}

bool chunk_is_shared(const struct chunk *chunk) {
    return chunk->references > 1;
}

static void buffer_link(struct buffer *buffer, struct chunk *first, struct chunk *last) {
    *(buffer->last ? &buffer->last->next : &buffer->first) = first;
    buffer->last = last;
}

static bool buffer_share(struct buffer *buffer, struct slice slice) {
    /* Bytes are charged once, by the first budgeted buffer to hold them. */
    size_t charge = sizeof(struct chunk) + (slice.chunk->charge ? 0 : slice.length);
    struct chunk *view = chunk_allocate(0, buffer->is_unbudgeted ? 0 : charge);
    if (!view)
        return false;
    view->viewed = slice.chunk;
    view->viewed->references++;
    view->data = slice.data;
    view->length = slice.length;
    buffer_link(buffer, view, view);
    return true;
}

static bool buffer_copy(struct buffer *buffer, struct slice slice) {
    struct chunk *last = buffer->last;
    if (!last || last->room < slice.length) {
        /* Capacity doubles along a run of copies, and starts again after a view. */
        size_t growth = last && !last->viewed ? size_min(2 * last->length, LARGEST_GROWTH) : 0;
        size_t smallest = buffer->is_unbudgeted ? SMALLEST_FOR_SOCKET : SMALLEST_CHUNK;
        size_t capacity = size_max(slice.length, size_max(growth, smallest));
        last = chunk_allocate(capacity, buffer->is_unbudgeted ? 0 : sizeof *last + capacity);
        if (!last)
            return false;
        buffer_link(buffer, last, last);
    }
    memcpy(last->storage + (last->data - last->storage) + last->length, slice.data, slice.length);
    last->length += slice.length;
    last->room -= slice.length;
    return true;
}

bool buffer_add(struct buffer *buffer, struct slice slice) {
    if (slice.length == 0)
        return true;
    bool is_worth_sharing = slice.chunk && slice.length >= SHARE_FROM;
    if (!(is_worth_sharing ? buffer_share(buffer, slice) : buffer_copy(buffer, slice)))
        return false;
    buffer->length += slice.length;
    return true;
}

bool buffer_hold(struct buffer *buffer, struct slice *slice) {
    if (!buffer_add(buffer, *slice))
        return false;
    if (slice->length) {
        slice->chunk = buffer->last;
        slice->data = buffer->last->data + buffer->last->length - slice->length;
    }
    return true;
}

bool buffer_add_from(struct buffer *buffer, const struct buffer *from, size_t length) {
    CHECK(length <= from->length);
    for (struct chunk *chunk = from->first; length; chunk = chunk->next) {
        struct slice slice = {chunk->data, size_min(length, chunk->length), chunk};
        if (!buffer_add(buffer, slice))
            return false;
        length -= slice.length;
    }
    return true;
}

void buffer_splice(struct buffer *buffer, struct buffer *from) {
    if (!from->first)
        return;
    buffer_link(buffer, from->first, from->last);
    buffer->length += from->length;
    *from = (struct buffer){.is_unbudgeted = from->is_unbudgeted};
}

bool buffer_flatten(struct buffer *buffer, struct slice *out) {
    if (buffer->first != buffer->last) {
        size_t length = buffer->length;
        struct chunk *whole =
            chunk_allocate(length, buffer->is_unbudgeted ? 0 : sizeof *whole + length);
        if (!whole)
            return false;
        whole->length = buffer_peek(buffer, whole->storage, length);
        whole->room = 0;
        buffer_clear(buffer);
        buffer_link(buffer, whole, whole);
        buffer->length = length;
    }
    *out = buffer_next(buffer, (struct slice){0});
    return true;
}

void buffer_drop(struct buffer *buffer, size_t length) {
    CHECK(length <= buffer->length);
    buffer->length -= length;
    while (buffer->first && length >= buffer->first->length) {
        struct chunk *chunk = buffer->first;
        length -= chunk->length;
        buffer->first = chunk->next;
        chunk_release(chunk);
    }
    if (buffer->first) {
        buffer->first->data += length;
        buffer->first->length -= length;
    } else {
        buffer->last = NULL;
    }
}

void buffer_clear(struct buffer *buffer) {
    if (buffer->first)
        buffer_drop(buffer, buffer->length);
}

size_t buffer_peek(const struct buffer *buffer, void *out, size_t length) {
    size_t copied = 0;
    for (struct chunk *chunk = buffer->first; chunk && copied < length; chunk = chunk->next) {
        size_t part = size_min(length - copied, chunk->length);
        memcpy((uint8_t *)out + copied, chunk->data, part);
        copied += part;
    }
    return copied;
}

struct slice buffer_next(const struct buffer *buffer, struct slice previous) {
    struct chunk *chunk = previous.chunk ? previous.chunk->next : buffer->first;
    return chunk ? (struct slice){chunk->data, chunk->length, chunk} : (struct slice){0};
}

size_t buffer_gather(const struct buffer *buffer, struct iovec *vector, size_t capacity) {
    size_t count = 0;
    for (struct chunk *chunk = buffer->first; chunk && count < capacity; chunk = chunk->next)
        vector[count++] = (struct iovec){(void *)chunk->data, chunk->length};
    return count;
}
