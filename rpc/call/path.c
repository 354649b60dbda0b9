#include "rpc/call/path.h"

#include <stdlib.h>

/* Decodes until no escape is left, so %252F becomes a slash. Returns the length. */
static size_t decode(struct text path, enum path_order order, char *out) {
    size_t length = 0;
    bool is_parameter = false;
    for (size_t i = 0; i < path.length; i++) {
        char c = path.data[i];
        is_parameter =
            order == PATH_DROP_PARAMETERS_FIRST && c != '/' && (is_parameter || c == ';');
        if (is_parameter)
            continue;
        out[length++] = c;
        while (length >= 3 && out[length - 3] == '%') {
            struct text escape = {out + length - 3, 3};
            char decoded = text_take_unescaped(&escape);
            if (escape.length)
                break;
            length -= 3;
            if (decoded) /* Some servers drop a NUL. */
                out[length++] = decoded;
        }
    }
    return length;
}

struct text path_normalize(struct text path, enum path_order order, char *storage) {
    size_t decoded_length = decode(path, order, storage), length = 0;
    bool is_parameter = false;
    for (size_t i = 0; i < decoded_length; i++) {
        char c = storage[i];
        if (c == '\\')
            c = '/';
        else if (c >= 'A' && c <= 'Z')
            c = (char)(c - 'A' + 'a');
        /* A server that parses the decoded path again ends a name at ? and # too. */
        is_parameter = c != '/' && (is_parameter || c == ';' || c == '?' || c == '#');
        if (!is_parameter && !(c == '/' && length && storage[length - 1] == '/'))
            storage[length++] = c;
    }
    return (struct text){storage, length};
}

bool normal_path_init(struct normal_path *normal, struct text path, enum path_order order) {
    bool is_long = path.length > sizeof normal->storage;
    normal->allocated = is_long ? malloc(path.length) : NULL;
    if (is_long && !normal->allocated)
        return false;
    normal->text = path_normalize(path, order, is_long ? normal->allocated : normal->storage);
    return true;
}

void normal_path_fini(struct normal_path *normal) {
    free(normal->allocated);
}

bool path_has_dot_segment(struct text normal) {
    while (normal.data) {
        struct text segment = text_split(&normal, '/');
        if (text_equals(segment, TEXT(".")) || text_equals(segment, TEXT("..")))
            return true;
    }
    return false;
}

bool path_has_encoded_slash(struct text path) {
    for (text_split(&path, '%'); path.data; text_split(&path, '%')) {
        struct text digits = {path.data, size_min(2, path.length)};
        if (text_equals_ignoring_case(digits, TEXT("2f")) ||
            text_equals_ignoring_case(digits, TEXT("5c")))
            return true;
    }
    return false;
}

bool path_has_method_form(struct text path) {
    struct text root = text_split(&path, '/'), service = text_split(&path, '/');
    return !root.length && service.length && service.data[0] != '.' &&
           text_is_made_of(service, "._-") && path.length && text_is_made_of(path, "_-");
}
