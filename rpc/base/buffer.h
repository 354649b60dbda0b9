/* Queues of bytes that share storage, so that a payload crosses the gateway, or fans out to many
 * endpoints, without being copied. Buffers, and the chunks they share, belong to one thread. */
#pragma once

#include "rpc/base/budget.h"
#include "rpc/base/string.h"

#include <sys/uio.h>

/* Reference-counted storage. Bytes in it never change while anything else refers to it. */
struct chunk;

/* Bytes on loan for the length of one function call. To keep them, add them to a buffer. */
struct slice {
    const uint8_t *data;
    size_t length;
    struct chunk *chunk; /* What keeps `data` alive; NULL if the bytes can only be copied. */
};

/* A zeroed buffer is empty, and counts against the budget. */
struct buffer {
    struct chunk *first, *last;
    size_t length;
    /* Who pays for what is added: see request.account. It must be open whenever bytes are added. */
    struct budget_account *account;
    /* Set on a socket's own queues. They are bounded by other means, and must not fail because
     * some call has spent the budget. They are counted only if they have an account. */
    bool is_unbudgeted;
    /* buffer_add keeps the contents in one piece, by copying bytes as they come. So a large message
     * is never copied all at once. */
    bool is_contiguous;
};

static inline struct slice slice_of(struct text text) {
    return (struct slice){.data = (const uint8_t *)text.data, .length = text.length};
}

static inline struct text slice_text(struct slice slice) {
    return (struct text){slice.data ? (const char *)slice.data : "", slice.length};
}

/* Splits off the first `length` bytes, or as many as there are. */
static inline struct slice slice_take(struct slice *slice, size_t length) {
    struct slice head = {slice->data, size_min(length, slice->length), slice->chunk};
    slice->data += head.length;
    slice->length -= head.length;
    return head;
}

/* Storage to read into, outside the budget. The caller has the only reference. */
struct chunk *chunk_new(size_t capacity);
void chunk_release(struct chunk *chunk);
uint8_t *chunk_storage(struct chunk *chunk);
/* Keeps a slice's bytes with no copy, until chunk_release, if the budget counts them already. */
MUST_USE bool slice_retain(struct slice slice);
bool chunk_is_shared(const struct chunk *chunk);

/* Empties the buffer and frees what it held. */
void buffer_clear(struct buffer *buffer);

/* Shares a large slice and copies a small one. Every function that adds to a buffer returns false
 * when memory or the budget runs out. */
MUST_USE bool buffer_add(struct buffer *buffer, struct slice slice);

/* Moves a string's bytes, with no copy if they are many. It leaves the string empty in any case. */
MUST_USE bool buffer_add_string(struct buffer *buffer, struct string *string);

/* As buffer_add, and points `slice` at the held bytes, which others can then share. */
MUST_USE bool buffer_hold(struct buffer *buffer, struct slice *slice);

/* Adds the first `length` bytes of `from`, and leaves them there. */
MUST_USE bool buffer_add_from(struct buffer *buffer, const struct buffer *from, size_t length);

/* Moves everything from one buffer to the end of another. */
void buffer_splice(struct buffer *buffer, struct buffer *from);

/* Joins the contents into one piece, if they are not so already, and lends that until the buffer
 * next changes. */
MUST_USE bool buffer_flatten(struct buffer *buffer, struct slice *out);

void buffer_drop(struct buffer *buffer, size_t length);

/* Copies up to `length` bytes from the front, and returns how many. */
size_t buffer_peek(const struct buffer *buffer, void *out, size_t length);

/* Walks the buffer in order. Start with an empty slice; the end is an empty slice too. */
struct slice buffer_next(const struct buffer *buffer, struct slice previous);

/* Describes the front of the buffer for writev, and returns how many entries it used. */
size_t buffer_gather(const struct buffer *buffer, struct iovec *vector, size_t capacity);

/* Sends for the start of its first piece, if it has one. */
static inline void buffer_prefetch(const struct buffer *buffer) {
    enum { SMALL_PIECE = 192 };
    if (buffer->first)
        prefetch(buffer->first, SMALL_PIECE);
}
