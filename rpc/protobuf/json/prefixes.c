#include "rpc/protobuf/json/prefixes.h"

struct mark {
    size_t start; /* The offset of the contents in the string, before widening. */
    union {
        size_t growth_before; /* Used while the prefix is open. */
        size_t length;        /* Used once the prefix is closed. */
    };
};

void prefixes_init(struct prefixes *prefixes, struct string *out) {
    prefixes->out = out;
    prefixes->growth = 0;
    scratch_init(&prefixes->marks, sizeof(struct mark));
}

void prefixes_fini(struct prefixes *prefixes) {
    scratch_fini(&prefixes->marks);
}

size_t prefixes_open(struct prefixes *prefixes, uint32_t number) {
    wire_write_tag(prefixes->out, number, WIRE_BYTES);
    output_byte(prefixes->out, 0);
    size_t handle = prefixes->marks.count;
    struct mark *mark = scratch_push(&prefixes->marks, 1);
    if (mark)
        *mark = (struct mark){.start = prefixes->out->length, .growth_before = prefixes->growth};
    else
        prefixes->out->is_broken = true;
    return handle;
}

size_t prefixes_close(struct prefixes *prefixes, size_t handle) {
    if (prefixes->out->is_broken)
        return 0;
    struct mark *mark = scratch_at(&prefixes->marks, handle);
    size_t length = prefixes->out->length - mark->start + prefixes->growth - mark->growth_before;
    if (wire_varint_size(length) == 1) {
        prefixes->out->data[mark->start - 1] = (char)length;
        prefixes->marks.count = handle;
    } else {
        mark->length = length;
        prefixes->growth += wire_varint_size(length) - 1;
    }
    return length;
}

void prefixes_widen(struct prefixes *prefixes) {
    struct string *out = prefixes->out;
    size_t end = out->length, shift = prefixes->growth;
    if (!string_extend(out, shift))
        return;
    for (size_t i = prefixes->marks.count; i--;) {
        const struct mark *mark = scratch_at(&prefixes->marks, i);
        memmove(out->data + mark->start + shift, out->data + mark->start, end - mark->start);
        shift -= wire_varint_size(mark->length) - 1;
        end = mark->start - 1;
        wire_put_varint(out->data + end + shift, mark->length);
    }
}
