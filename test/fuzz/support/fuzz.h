/* What every fuzz target includes. A target defines the two functions below, and states its
 * properties with CHECK. docs/contributing.md says how to run one. */
#pragma once

#include "rpc/protobuf/pool.h"

/* Once, before the first input. */
void fuzz_set_up(void);
void fuzz_one(struct text input);

/* Takes the input's first byte, for a target that has choices to make. Zero if there is none. */
uint8_t fuzz_take_byte(struct text *input);

/* A copy with nothing after it, so that a sanitizer sees any read beyond it. */
struct text fuzz_isolate(struct text text);
void fuzz_release(struct text isolated);

/* The descriptors of test/protobuf/, serialized and linked. */
struct text fuzz_protoset(void);
const struct proto_pool *fuzz_pool(void);

/* The files that a configuration may name: "tokens", "types" and "vectors", which is 3 × 2. */
void fuzz_set_files(void);

bool fuzz_is_utf8(struct text text);

/* Frees the status. A failure must have that code, and name its cause. */
bool fuzz_succeeded(struct status status, enum rpc_code failure);

/* Shows both texts if they differ. */
#define CHECK_SAME(a, b) CHECK(fuzz_are_same(a, b))
bool fuzz_are_same(struct text a, struct text b);

/* libFuzzer's entry, which replay.c calls too. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
