/* Reads a few fields of one message, protobuf or JSON, for routing and for keys. The message is
 * forwarded unchanged, so the set also records where a backend could read it differently.
 *
 * A zeroed set is empty. It borrows only descriptors, and one thread at a time may use it. */
#pragma once

#include "rpc/protobuf/descriptor.h"
#include "rpc/protobuf/json.h"

/* The limits on a path, such as user.id, and on a value that a field is compared with. */
enum { FIELD_PATH_LENGTH = 120, FIELD_PATH_DEPTH = 8, FIELD_VALUE_LENGTH = 256 };

struct field_set {
    /* Why the message could not be read, or NULL. If it is set, every field is absent. */
    const char *problem;
    bool is_doubtful; /* A backend may take the message to be in another format. */

    /* The rest is private. */
    struct field *at;
    size_t count;
};

/* Returns why `path` cannot name a field, or NULL. The other functions take only valid paths. */
const char *field_path_problem(const char *path);
/* Returns the field of `type` that `path` names, or NULL if it has none that can be read: a
 * singular string, bytes, integer, bool or enum, within singular messages. */
const struct proto_field *field_path_resolve(const char *path, const struct proto_message *type);
/* Whether a field that field_path_resolve returned can have the value that `text` spells. */
bool field_can_equal(const struct proto_field *field, struct text text);

/* Copies `path`, unless the set has it. Returns false when memory runs out. */
MUST_USE bool field_set_add(struct field_set *set, const char *path);
/* Forgets the message, and keeps the paths. */
void field_set_reset(struct field_set *set);
void field_set_fini(struct field_set *set);

struct message_view {
    struct text bytes;
    bool is_json;
    const struct proto_message *type; /* Optional for JSON. It must outlive the set's use. */
};

/* Call it once, until the set is reset. A malformed message sets `problem`, and is not a failure. A
 * message that gives a field twice is INVALID_ARGUMENT. `progress` may be NULL. */
MUST_USE struct status field_set_read(struct field_set *set, struct message_view message,
                                      struct json_progress *progress);

/* Whether the field has the value that `text` spells. */
bool field_set_equals(const struct field_set *set, const char *path, struct text text);
/* Whether some backend may disagree with field_set_equals. True if the set lacks the path. */
bool field_set_is_uncertain(const struct field_set *set, const char *path, struct text text);
/* Whether some backend may find a value there, other than a zero that protobuf leaves out. */
bool field_set_may_have(const struct field_set *set, const char *path);
/* Hashes the field's value as text_hash does. Returns false if it is absent, or is the zero that
 * protobuf cannot tell from absent. */
bool field_set_hash(const struct field_set *set, const char *path, uint64_t *hash);

/* Appends what the message has at `path`, for an error message. */
void field_set_describe(const struct field_set *set, const char *path, struct string *out);
