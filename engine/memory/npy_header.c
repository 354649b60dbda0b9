#include "engine/memory/npy_header.h"

#include <ctype.h>

enum { VERSION_AT = 6, LENGTH_AT = 8 };
enum key { KEY_DESCR = 1, KEY_ORDER = 2, KEY_SHAPE = 4, ALL_KEYS = 7 };

static struct status invalid(const char *why) {
    return status_new(RPC_INVALID_ARGUMENT, "%s", why);
}

static struct status malformed(void) {
    return invalid("its header is not a dictionary of descr, fortran_order and shape");
}

static struct text advance(struct text *rest, size_t length) {
    struct text taken = {rest->data, length};
    *rest = text_after(*rest, length);
    return taken;
}

static void skip_space(struct text *rest) {
    while (rest->length && isspace((unsigned char)*rest->data))
        advance(rest, 1);
}

static bool take(struct text *rest, const char *token) {
    skip_space(rest);
    bool is_present = text_starts_with(*rest, text_of(token));
    advance(rest, is_present ? strlen(token) : 0);
    return is_present;
}

static bool take_string(struct text *rest, struct text *out) {
    if (!take(rest, "'") && !take(rest, "\""))
        return false;
    const char *end = memchr(rest->data, rest->data[-1], rest->length);
    if (!end)
        return false;
    *out = advance(rest, (size_t)(end - rest->data));
    advance(rest, 1);
    return true;
}

static const char *name_of_kind(char kind) {
    static const char *const names[128] = {
        ['b'] = "booleans", ['i'] = "integers", ['u'] = "integers",       ['c'] = "complex numbers",
        ['S'] = "strings",  ['U'] = "strings",  ['O'] = "pickled objects"};
    return kind > 0 && names[(int)kind] ? names[(int)kind] : "values";
}

static struct status read_type(struct text *rest, struct npy_format *out) {
    struct text descr;
    if (take(rest, "["))
        return invalid("it is a structured array; save one field, as float32");
    if (!take_string(rest, &descr) || descr.length < 2)
        return malformed();
    const char *code = descr.data;
    if (descr.length != 3 || (code[0] != '<' && code[0] != '>' && code[0] != '=') ||
        code[1] != 'f' || (code[2] != '2' && code[2] != '4' && code[2] != '8'))
        return status_new(RPC_INVALID_ARGUMENT,
                          "it holds %s of dtype '%.*s', not float16, float32 or float64; save it "
                          "with .astype(numpy.float32)",
                          name_of_kind(code[1]), TEXT_ARGS(text_clip(descr, 20)));
    out->is_big_endian = code[0] == '>';
    out->item_size = (size_t)(code[2] - '0');
    return (struct status){0};
}

static struct status read_shape(struct text *rest, struct layout *layout) {
    if (!take(rest, "("))
        return malformed();
    for (bool may_continue = true; !take(rest, ")"); may_continue = take(rest, ",")) {
        size_t digits = 0;
        while (digits < rest->length && isdigit((unsigned char)rest->data[digits]))
            digits++;
        uint64_t length;
        if (!may_continue || !text_to_number(advance(rest, digits), INT64_MAX, &length))
            return invalid("its shape is not a tuple of lengths");
        if (layout->rank == LAYOUT_MAX_DIMENSIONS)
            return status_new(RPC_INVALID_ARGUMENT, "it has over %d dimensions",
                              LAYOUT_MAX_DIMENSIONS);
        layout->shape[layout->rank++] = length;
        take(rest, "L"); /* Python 2 wrote this suffix. */
    }
    if (layout->rank == 0)
        layout->shape[layout->rank++] = 1;
    return layout_measure(layout);
}

static struct status read_entry(struct text *rest, struct npy_format *out, unsigned *seen) {
    struct text name;
    if (!take_string(rest, &name) || !take(rest, ":"))
        return malformed();
    unsigned key = text_equals(name, TEXT("descr"))           ? KEY_DESCR
                   : text_equals(name, TEXT("fortran_order")) ? KEY_ORDER
                   : text_equals(name, TEXT("shape"))         ? KEY_SHAPE
                                                              : 0;
    if (!key || (*seen & key))
        return malformed();
    *seen |= key;
    if (key != KEY_ORDER)
        return key == KEY_DESCR ? read_type(rest, out) : read_shape(rest, &out->layout);
    out->is_fortran = take(rest, "True");
    return out->is_fortran || take(rest, "False") ? (struct status){0} : malformed();
}

static struct status read_dictionary(struct text rest, struct npy_format *out) {
    unsigned seen = 0;
    if (!take(&rest, "{"))
        return malformed();
    for (bool may_continue = true; !take(&rest, "}"); may_continue = take(&rest, ",")) {
        struct status status = may_continue ? read_entry(&rest, out, &seen) : malformed();
        if (status.code != RPC_OK)
            return status;
    }
    skip_space(&rest);
    return seen == ALL_KEYS && rest.length == 0 ? (struct status){0} : malformed();
}

struct status npy_parse(struct text start, struct npy_format *out) {
    *out = (struct npy_format){.layout.type = TENSOR_FLOAT32};
    if (start.length == 0)
        return invalid("it is empty");
    if (text_starts_with(start, TEXT("PK")))
        return invalid("it is a zip archive, such as .npz; save one array with numpy.save");
    if (!text_starts_with(start, TEXT(NPY_MAGIC)))
        return invalid("it is not a .npy file, as numpy.save writes");
    const uint8_t *bytes = (const uint8_t *)start.data;
    if (start.length < LENGTH_AT + 4)
        return invalid("it is truncated within its header");
    if (bytes[VERSION_AT] < 1 || bytes[VERSION_AT] > 3)
        return status_new(RPC_INVALID_ARGUMENT, "its format is version %u.%u, not 1, 2 or 3",
                          bytes[VERSION_AT], bytes[VERSION_AT + 1]);
    size_t width = bytes[VERSION_AT] == 1 ? 2 : 4, length = 0;
    for (size_t i = width; i-- > 0;)
        length = length << 8 | bytes[LENGTH_AT + i];
    out->offset = LENGTH_AT + width + length;
    if (out->offset > start.length)
        return status_new(RPC_INVALID_ARGUMENT,
                          "its header of %zu bytes is truncated, or is too long", length);
    return read_dictionary((struct text){start.data + LENGTH_AT + width, length}, out);
}
