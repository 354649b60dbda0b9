/* A set of .proto files, built from descriptors that need not be trusted.
 *
 * One thread adds files, in any order, and then links the pool. From then on it never changes, and
 * any thread may use the look-ups with no lock. What they return lives as long as the pool.
 *
 * A bad descriptor is INVALID_ARGUMENT. It costs only the file, type or method that has it, and
 * whatever uses that: the look-ups do not find those. A lack of memory is RESOURCE_EXHAUSTED, after
 * which adding and linking repeat the failure, and the pool can only be freed. */
#pragma once

#include "rpc/call/status.h"
#include "rpc/protobuf/descriptor.h"

struct proto_pool;

/* `fallback` is NULL, or a linked pool that outlives this one. Only proto_pool_any_type consults
 * it. Returns NULL when memory runs out. */
struct proto_pool *proto_pool_new(const struct proto_pool *fallback);
void proto_pool_free(struct proto_pool *pool);

/* Copies in a FileDescriptorProto, unless the current version has a file of that name. */
MUST_USE struct status proto_pool_add_file(struct proto_pool *pool, struct text serialized);
/* Likewise each file of a FileDescriptorSet, which is what `protoc -o` writes. */
MUST_USE struct status proto_pool_add_set(struct proto_pool *pool, struct text serialized);

/* Files that are added from now on may be other versions of those before. A symbol then has the
 * members of all its versions, and the earliest wins where they disagree. */
void proto_pool_next_version(struct proto_pool *pool);

/* The name of a file that is imported but has not been added, or absent text. Each name is given
 * once, so a loop that fetches them ends even if some cannot be had. */
struct text proto_pool_next_missing(struct proto_pool *pool);

/* Likewise the full name of a type that is used and not defined. A name may be given again, for
 * another use. */
struct text proto_pool_next_missing_type(struct proto_pool *pool);

/* Returns the first failure since the pool was made, and links it unless memory has run out. A
 * missing import is an error only if a type is missing with it: servers often cannot supply a file
 * that is imported just for its options. */
MUST_USE struct status proto_pool_link(struct proto_pool *pool);

/* The look-ups need a linked pool, and return NULL when there is no such thing. */

/* By "/package.Service/Method". */
const struct proto_method *proto_pool_method(const struct proto_pool *pool, struct text path);
/* If the pool has that method and it cannot be used, why. */
const char *proto_pool_method_problem(const struct proto_pool *pool, struct text path);
const struct proto_service *proto_pool_service(const struct proto_pool *pool, struct text name);
const struct proto_message *proto_pool_message(const struct proto_pool *pool, struct text name);

/* By a URL such as "type.googleapis.com/package.Message", here or in the fallback. Accepts a NULL
 * pool. */
const struct proto_message *proto_pool_any_type(const struct proto_pool *pool, struct text url);

/* In the order in which they were added, and once for each version of a service's file. */
size_t proto_pool_service_count(const struct proto_pool *pool);
const struct proto_service *proto_pool_service_at(const struct proto_pool *pool, size_t index);

/* Each version of a file counts. This one works before linking too. */
size_t proto_pool_file_count(const struct proto_pool *pool);
const struct proto_file *proto_pool_file(const struct proto_pool *pool, struct text name);

/* By the full name of a service, method, message, enum, field or extension. */
const struct proto_file *proto_pool_file_of_symbol(const struct proto_pool *pool, struct text name);

/* All the extensions of a message are those of its `fields` that have `is_extension`. */
const struct proto_file *proto_pool_file_of_extension(const struct proto_pool *pool,
                                                      struct text message_name, uint32_t number);
