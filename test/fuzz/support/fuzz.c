#include "test/fuzz/support/fuzz.h"

#include "test/fuzz/offline.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bool is_set_up;
    if (!is_set_up)
        fuzz_set_up();
    is_set_up = true;
    fuzz_one((struct text){(const char *)data, size});
    return 0;
}

uint8_t fuzz_take_byte(struct text *input) {
    if (input->length == 0)
        return 0;
    input->length--;
    return (uint8_t)*input->data++;
}

struct text fuzz_isolate(struct text text) {
    char *copy = malloc(size_max(text.length, 1));
    CHECK(copy);
    if (text.length)
        memcpy(copy, text.data, text.length);
    return (struct text){copy, text.length};
}

void fuzz_release(struct text isolated) {
    free((char *)isolated.data);
}

struct text fuzz_protoset(void) {
    static struct string set;
    if (!set.length) {
        FILE *file = fopen(TEST_PROTOSET, "rbe");
        CHECK(file);
        char block[4096];
        for (size_t length; (length = fread(block, 1, sizeof block, file));)
            string_add(&set, (struct text){block, length});
        fclose(file);
    }
    return string_text(&set);
}

const struct proto_pool *fuzz_pool(void) {
    static struct proto_pool *pool;
    if (!pool) {
        pool = proto_pool_new(NULL);
        CHECK(proto_pool_add_set(pool, fuzz_protoset()).code == RPC_OK);
        CHECK(proto_pool_link(pool).code == RPC_OK);
    }
    return pool;
}

void fuzz_set_files(void) {
    offline_set_file("tokens", TEXT("secret\n"));
    offline_set_file("types", fuzz_protoset());
    offline_set_file("vectors", TEXT("\x93NUMPY\x01\x00\x3a\x00"
                                     "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2)}\n"
                                     "111122223333444455556666"));
}

bool fuzz_is_utf8(struct text text) {
    for (size_t length; text.length && (length = text_character_length(text));)
        text = (struct text){text.data + length, text.length - length};
    return text.length == 0;
}

bool fuzz_succeeded(struct status status, enum rpc_code failure) {
    bool is_ok = status.code == RPC_OK;
    if (!is_ok && status.code != failure)
        fprintf(stderr, "%s: %s\n", rpc_code_name(status.code), status_message(&status).data);
    CHECK(is_ok || (status.code == failure && status_message(&status).length));
    status_fini(&status);
    return is_ok;
}

bool fuzz_are_same(struct text a, struct text b) {
    if (text_equals(a, b))
        return true;
    fprintf(stderr, "These differ:\n%.*s\n%.*s\n", TEXT_ARGS(a), TEXT_ARGS(b));
    return false;
}
