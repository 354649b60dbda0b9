#include "rpc/protobuf/pool/features.h"

#include "rpc/protobuf/wire.h"

/* The fields of google.protobuf.FeatureSet, and values of their enums. Zero always means unset. */
enum { FIELD_PRESENCE = 1, ENUM_TYPE, REPEATED_FIELD_ENCODING, UTF8_VALIDATION, MESSAGE_ENCODING };
enum { IMPLICIT = 2, CLOSED = 2, PACKED = 1, VERIFY = 2, DELIMITED = 2 };

struct features features_of_syntax(struct text syntax) {
    if (text_equals(syntax, TEXT("proto3")))
        return (struct features){.is_packed = true, .verifies_utf8 = true};
    if (text_equals(syntax, TEXT("editions"))) /* 2023 and 2024 agree on these. */
        return (struct features){.has_presence = true, .is_packed = true, .verifies_utf8 = true};
    return (struct features){.has_presence = true, .is_enum_closed = true};
}

static void override(struct features *features, struct text feature_set) {
    struct wire_reader reader = {.rest = feature_set};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (!field.value)
            continue;
        if (field.number == FIELD_PRESENCE)
            features->has_presence = field.value != IMPLICIT;
        else if (field.number == ENUM_TYPE)
            features->is_enum_closed = field.value == CLOSED;
        else if (field.number == REPEATED_FIELD_ENCODING)
            features->is_packed = field.value == PACKED;
        else if (field.number == UTF8_VALIDATION)
            features->verifies_utf8 = field.value == VERIFY;
        else if (field.number == MESSAGE_ENCODING)
            features->is_delimited = field.value == DELIMITED;
    }
}

struct features features_inherit(struct features parent, struct text options,
                                 enum features_field number) {
    struct wire_reader reader = {.rest = options};
    for (struct text feature_set; wire_next_bytes(&reader, number, &feature_set);)
        override(&parent, feature_set);
    return parent;
}
