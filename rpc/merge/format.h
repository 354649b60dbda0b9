/* The interface through which a merge reads and writes protobuf or JSON. Both appear as a tree of
 * objects, lists and values. Private to rpc/merge/. */
#pragma once

#include "rpc/merge/plan.h"
#include "rpc/protobuf/scratch.h"

__extension__ typedef __int128 int128;

enum item_shape { ITEM_NULL, ITEM_NUMBER, ITEM_SCALAR, ITEM_OBJECT, ITEM_LIST };

/* A whole document, a member of an object, or an entry of a list. It borrows from the document. A
 * repeated protobuf field appears as several lists if its entries are not next to each other. */
struct item {
    enum item_shape shape;
    uint32_t number;        /* A protobuf field's number. Zero for a whole document. */
    struct text name;       /* A JSON member's name, or the string key of a protobuf map's entry. */
    struct text encoded;    /* The value's bytes, without a tag or a name. */
    struct text contents;   /* The bytes that hold its members or entries. */
    size_t reply;           /* The index of the document. */
    size_t position, group; /* For sorting the members of merged objects. */

    /* For protobuf. `field` is NULL if it is unknown, and `type` unless it is a message. */
    enum wire_type wire_type;
    uint64_t
        bits; /* A number as it is on the wire. For a map's entry, its key if that is a number. */
    const struct proto_field *field;
    const struct proto_message *type;
};

/* Values of different kinds, which only JSON can mix, sort in this order. */
enum value_kind { VALUE_BOOLEAN, VALUE_NUMBER, VALUE_JSON_TIME, VALUE_TEXT, VALUE_ABSENT };

/* An item, decoded for comparing or adding. NaN is VALUE_ABSENT. */
struct value {
    enum value_kind kind;
    bool is_integer;    /* `number` is whole, and exact. */
    int32_t nanos;      /* Of a Timestamp or a Duration, whose seconds are in `number`. */
    long double number; /* This type holds every 64-bit integer and every double exactly. */
    struct text text; /* A string, or the digits of a JSON number that is too long for `number`. */
};

/* The sum of some values. */
struct total {
    int128 integer, nanos;
    double real;
    bool is_integer;
};

/* One run of a merge. After a failure, reading yields nothing more. */
struct merger {
    const struct merge_plan *plan;
    const struct merge_format *format;
    struct string *out;
    struct status status;
    size_t reply_count;
    size_t memory_limit; /* For each working array, in bytes. */
    struct arena texts;  /* Holds the JSON strings that had escapes. */
};

struct merge_format {
    /* True if a list may be written in several parts, and `open` checks only the top level. */
    bool is_protobuf;

    /* Reading. `rest` starts as the parent's `contents`. These return false at the end, and after
     * failing the merger. `type` is the document's message type, if it has one. */
    bool (*open)(struct merger *merger, struct text document, const struct proto_message *type,
                 struct item *out);
    bool (*next_member)(struct merger *merger, const struct item *object, struct text *rest,
                        struct item *out);
    bool (*next_entry)(struct merger *merger, const struct item *list, struct text *rest,
                       struct item *out);
    /* Reads the value that `path` leads to, and returns whether it is there. If not, `out` is
     * absent, or the zero of a field that has no presence. A NULL path reads `start` itself. */
    bool (*read_value)(struct merger *merger, const struct item *start,
                       const struct merge_node *path, enum merge_text_form form, struct value *out);
    /* Optional, and only for speed. May skip the next entries of a list, if they are valid and
     * their `key` ranks after `worst`. */
    void (*skip_worse_entries)(const struct item *list, struct text *rest,
                               const struct merge_key *key, const struct value *worst);

    /* Writing. Each writes a member or an entry that has the name and the shape of `like`. */
    void (*write)(struct merger *merger, const struct item *item);
    size_t (*begin)(struct merger *merger, const struct item *like); /* Returns a mark for `end`. */
    void (*write_entry)(struct merger *merger, const struct item *list, struct text encoded);
    void (*end)(struct merger *merger, const struct item *like, size_t mark);
    /* Returns the name of the type if the total is out of its range, and otherwise NULL. */
    const char *(*write_total)(struct merger *merger, const struct item *like,
                               const struct total *total);
};

extern const struct merge_format protobuf_format, json_format;

static inline bool merger_is_ok(const struct merger *merger) {
    return merger->status.code == RPC_OK;
}

/* Keeps only the first failure. These return false. */
COLD PRINTF_LIKE(3) bool merger_fail(struct merger *merger, enum rpc_code code, const char *format,
                                     ...);
COLD bool merger_fail_no_memory(struct merger *merger);

/* Returns true if `item` has that shape. Otherwise fails the merger, and names the item. */
bool merger_expect(struct merger *merger, const struct item *item, enum item_shape shape);

/* Adds an item to a working array. Returns NULL after failing the merger. */
void *merger_push(struct merger *merger, struct scratch *array);

/* Adds the entries of `list` to a working array of items. Fails the merger if it is not a list. */
void merger_push_entries(struct merger *merger, const struct item *list, struct scratch *array);

/* Whether `member` is the field that `node` names. */
static inline bool node_names(const struct merge_node *node, const struct item *member) {
    return node->field ? node->field == member->field : text_equals(node->name, member->name);
}

/* Orders values by kind, and then by value. Strings are ordered by their bytes. */
int value_compare(const struct value *a, const struct value *b);
