#include "rpc/protobuf/descriptor.h"

#include <stdlib.h>

int proto_named_compare(const void *a, const void *b) {
    return proto_name_compare(*(const struct text *)a, *(const struct text *)b);
}

static int compare_field_number(const void *key, const void *member) {
    uint32_t a = *(const uint32_t *)key, b = ((const struct proto_field *)member)->number;
    return (a > b) - (a < b);
}

const struct proto_field *proto_field_by_number(const struct proto_message *type, uint32_t number) {
    /* Most messages number their fields 1, 2, 3 and so on. */
    if (number - 1 < type->field_count && type->fields[number - 1].number == number)
        return &type->fields[number - 1];
    return bsearch(&number, type->fields, type->field_count, sizeof *type->fields,
                   compare_field_number);
}

const struct proto_field *proto_field_by_name(const struct proto_message *type, struct text name) {
    const struct proto_field_name *found =
        bsearch(&name, type->names, type->name_count, sizeof *found, proto_named_compare);
    return found ? found->field : NULL;
}

const struct proto_enum_value *proto_enum_by_number(const struct proto_enum *type, int32_t number) {
    size_t low = 0;
    for (size_t high = type->value_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (type->by_number[middle].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    bool is_found = low < type->value_count && type->by_number[low].number == number;
    return is_found ? &type->by_number[low] : NULL;
}

const struct proto_enum_value *proto_enum_by_name(const struct proto_enum *type, struct text name) {
    return bsearch(&name, type->by_name, type->value_count, sizeof *type->by_name,
                   proto_named_compare);
}

const struct proto_method *proto_method_by_name(const struct proto_service *service,
                                                struct text name) {
    return bsearch(&name, service->methods, service->method_count, sizeof *service->methods,
                   proto_named_compare);
}
