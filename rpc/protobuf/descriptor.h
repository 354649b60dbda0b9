/* What a linked pool knows about each type. The pool owns all of it, and none of it changes, so any
 * thread may read it for as long as the pool lives. Full names have no leading dot. */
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

/* The messages with a JSON form of their own. Linking has checked that their fields are right. */
enum proto_well_known {
    PROTO_ORDINARY,
    PROTO_ANY,
    PROTO_DURATION,
    PROTO_TIMESTAMP,
    PROTO_FIELD_MASK,
    PROTO_VALUE,
    PROTO_WRAPPER, /* Written as its only field: Int32Value and its kin, Struct and ListValue. */
};

struct proto_file {
    const struct proto_pool *pool;
    struct text name, package;
    struct text serialized; /* The FileDescriptorProto, as it was added. */
    /* File names. The pool may lack some, and they may form a cycle: mark what you have visited. */
    const struct text *imports;
    size_t import_count;
    size_t index; /* Below proto_pool_file_count. */

    size_t version;                  /* Private to the pool. */
    struct proto_file *next_version; /* Private to the pool. */
};

struct proto_field {
    uint32_t number;
    enum proto_type type; /* A message that editions call DELIMITED is a PROTO_GROUP. */
    /* The members of a oneof share a slot, and any other field has its own. It is the index in
     * `fields` of the first that uses it. */
    uint32_t slot;
    bool is_repeated, is_packed, is_map, is_extension;
    bool has_presence; /* Whether zero differs from absent. */
    bool verifies_utf8;
    bool is_in_message_set;
    const struct proto_message *message; /* Of a message or a group, or a map's entry. */
    const struct proto_enum *enumeration;
    const struct proto_file *file;
    struct text name, json_name; /* An extension's are both "[full.name]". */
    struct text json_key;        /* The JSON name, quoted, and a colon. */

    /* The rest is private to the pool. */
    struct text type_name, oneof_name;
    uint32_t oneof; /* The oneof's index plus one, or zero. */
    bool is_delimited;
    bool is_alias; /* Another version's name for the field of this number. */
};

struct proto_field_name {
    struct text name;
    const struct proto_field *field;
};

struct proto_message {
    struct text full_name;
    const struct proto_file *file;
    struct proto_field *fields; /* In order of number, with the pool's extensions among them. */
    size_t field_count;
    enum proto_well_known well_known;
    bool is_map_entry; /* Then fields[0] is the key and fields[1] the value. */
    bool is_extendable, is_message_set;

    struct proto_field_name *names; /* Private: both names of each field, sorted. */
    size_t name_count;
};

struct proto_enum_value {
    struct text name;
    int32_t number;
    uint32_t position; /* In the .proto file. */
};

struct proto_enum {
    struct text full_name;
    const struct proto_file *file;
    const struct proto_enum_value *by_number, *by_name;
    size_t value_count;
    bool is_closed;     /* A number that it does not list is not a value of it. */
    bool is_null_value; /* google.protobuf.NullValue. */
};

struct proto_method {
    struct text name;
    struct text path; /* "/package.Service/Method". */
    const struct proto_service *service;
    const struct proto_message *input, *output;
    bool is_client_streaming, is_server_streaming;

    const char *problem; /* Why its types cannot be used; or NULL. */

    struct text input_name, output_name; /* Private to the pool. */
};

struct proto_service {
    struct text full_name;
    const struct proto_file *file;
    struct proto_method *methods; /* In the order of proto_name_compare. */
    size_t method_count;
};

/* Each of these returns NULL when there is no such thing. */
const struct proto_field *proto_field_by_number(const struct proto_message *type, uint32_t number);
/* By its JSON name or, failing that, its name in the .proto file. */
const struct proto_field *proto_field_by_name(const struct proto_message *type, struct text name);
/* Of several aliases, the first that was declared. */
const struct proto_enum_value *proto_enum_by_number(const struct proto_enum *type, int32_t number);
const struct proto_enum_value *proto_enum_by_name(const struct proto_enum *type, struct text name);
const struct proto_method *proto_method_by_name(const struct proto_service *service,
                                                struct text name);

/* The order of every index by name: shorter first, which settles most comparisons at once. */
static inline int proto_name_compare(struct text a, struct text b) {
    if (a.length != b.length)
        return a.length < b.length ? -1 : 1;
    for (size_t i = 0; i < a.length; i++)
        if (a.data[i] != b.data[i])
            return (uint8_t)a.data[i] - (uint8_t)b.data[i];
    return 0;
}

/* The same, for qsort and bsearch over structures that begin with their name. */
int proto_named_compare(const void *a, const void *b);
