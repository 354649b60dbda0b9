/* Caches linked descriptors, because linking them for each configuration would take most of a
 * fuzzer's time. The linker redirects a fuzzer's calls of schema_from_set here. */
#include "rpc/protobuf/schema.h"
#include "test/fuzz/support/fuzz.h"

typedef struct status schema_maker(struct text serialized, const struct proto_pool *fallback,
                                   struct schema **out);
schema_maker real_schema_from_set __asm__("__real_schema_from_set");
schema_maker cached_schema_from_set __asm__("__wrap_schema_from_set");

extern const unsigned char builtin_protoset[];

struct status cached_schema_from_set(struct text serialized, const struct proto_pool *fallback,
                                     struct schema **out) {
    static struct schema *builtin, *tests;
    bool is_builtin = serialized.data == (const char *)builtin_protoset;
    if (!is_builtin && !text_equals(serialized, fuzz_protoset()))
        return real_schema_from_set(serialized, fallback, out);
    struct schema **kept = is_builtin ? &builtin : &tests;
    CHECK(*kept || real_schema_from_set(serialized, fallback, kept).code == RPC_OK);
    *out = schema_retain(*kept);
    return (struct status){0};
}
