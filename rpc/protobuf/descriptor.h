/* The descriptors in a linked pool. The pool owns them and never changes them, so any thread may
 * read them while the pool lives. Full names have no leading dot. */
#pragma once

#include "rpc/protobuf/wire.h"

/* Numbered as in FieldDescriptorProto.Type. */
enum proto_type {
    PROTO_DOUBLE = 1,
    PROTO_FLOAT,
    PROTO_INT64,
    PROTO_UINT64,
    PROTO_INT32,
    PROTO_FIXED64,
    PROTO_FIXED32,
    PROTO_BOOL,
    PROTO_STRING,
    PROTO_GROUP,
    PROTO_MESSAGE,
    PROTO_BYTES,
    PROTO_UINT32,
    PROTO_ENUM,
    PROTO_SFIXED32,
    PROTO_SFIXED64,
    PROTO_SINT32,
    PROTO_SINT64,
};

/* The well-known types with a special JSON form. Linking has validated their fields. */
enum proto_well_known {
    PROTO_ORDINARY,
    PROTO_ANY,
    PROTO_DURATION,
    PROTO_TIMESTAMP,
    PROTO_FIELD_MASK,
    PROTO_VALUE,
    PROTO_WRAPPER, /* Written as its only field: Struct, ListValue and the scalar wrappers. */
};

struct proto_file {
    const struct proto_pool *pool;
    struct text name, package;
    struct text serialized; /* The FileDescriptorProto, as it was added. */
    /* File names. Some may be missing from the pool, and imports may form a cycle. */
    const struct text *imports;
    size_t import_count;
    size_t index; /* Less than proto_pool_file_count. */

    size_t version;                  /* Private to the pool. */
    struct proto_file *next_version; /* Private to the pool. */
};

struct proto_field {
    uint32_t number;
    enum proto_type type; /* A message that editions call DELIMITED is a PROTO_GROUP. */
    /* The index in `fields` of the first member of this field's oneof, or of this field itself if
     * it is not in a oneof. */
    uint32_t slot;
    bool is_repeated, is_packed, is_map, is_extension;
    bool has_presence; /* True if zero differs from unset. */
    bool verifies_utf8;
    bool is_in_message_set;
    const struct proto_message *message; /* The type of a message, group or map entry. */
    const struct proto_enum *enumeration;
    const struct proto_file *file;
    struct text name, json_name; /* For an extension, both are "[full.name]". */
    struct text json_key;        /* The quoted JSON name, followed by a colon. */

    /* The rest is private to the pool. */
    struct text type_name, oneof_name;
    uint32_t oneof; /* The oneof's index plus one, or zero. */
    bool is_delimited;
    bool is_alias; /* Only gives another version's name to the field with this number. */
};

struct proto_field_name {
    struct text name;
    const struct proto_field *field;
};

struct proto_message {
    struct text full_name;
    const struct proto_file *file;
    struct proto_field *fields; /* Sorted by number. Includes the pool's extensions. */
    size_t field_count;
    enum proto_well_known well_known;
    bool is_map_entry; /* If true, fields[0] is the key and fields[1] is the value. */
    bool is_extendable, is_message_set;

    struct proto_field_name *names; /* Private: both names of each field, sorted. */
    size_t name_count;
};

struct proto_enum_value {
    struct text name;
    int32_t number;
    uint32_t position; /* The order of declaration. */
};

struct proto_enum {
    struct text full_name;
    const struct proto_file *file;
    const struct proto_enum_value *by_number, *by_name;
    size_t value_count;
    bool is_closed;     /* Numbers that are not listed are not valid values. */
    bool is_null_value; /* google.protobuf.NullValue. */
};

struct proto_method {
    struct text name;
    struct text path; /* "/package.Service/Method". */
    const struct proto_service *service;
    const struct proto_message *input, *output;
    bool is_client_streaming, is_server_streaming;
    bool has_no_side_effects; /* Its idempotency_level is NO_SIDE_EFFECTS. */
    size_t position;          /* The order of declaration. */
    struct text options;      /* The serialized MethodOptions, with any custom options. */

    const char *problem; /* Why the method's types cannot be used, or NULL if they can. */

    struct text input_name, output_name; /* Private to the pool. */
};

struct proto_service {
    struct text full_name;
    const struct proto_file *file;
    struct proto_method *methods; /* Sorted by proto_name_compare. */
    size_t method_count;
};

/* These lookups return NULL if there is no match. */
const struct proto_field *proto_field_by_number(const struct proto_message *type, uint32_t number);
/* Matches JSON names first, and then the names in the .proto file. */
const struct proto_field *proto_field_by_name(const struct proto_message *type, struct text name);
/* If several aliases share the number, returns the first that was declared. */
const struct proto_enum_value *proto_enum_by_number(const struct proto_enum *type, int32_t number);
const struct proto_enum_value *proto_enum_by_name(const struct proto_enum *type, struct text name);
const struct proto_method *proto_method_by_name(const struct proto_service *service,
                                                struct text name);

/* The order of every name index. Shorter names sort first, which decides most comparisons early. */
static inline int proto_name_compare(struct text a, struct text b) {
    if (a.length != b.length)
        return a.length < b.length ? -1 : 1;
    for (size_t i = 0; i < a.length; i++)
        if (a.data[i] != b.data[i])
            return (uint8_t)a.data[i] - (uint8_t)b.data[i];
    return 0;
}

/* proto_name_compare for qsort and bsearch, over structs whose first member is the name. */
int proto_named_compare(const void *a, const void *b);
