/* A descriptor pool: a set of .proto files, built from untrusted descriptors.
 *
 * One thread adds files, in any order, and then links the pool. A linked pool is immutable, and any
 * thread may use the lookups without a lock. Their results live as long as the pool.
 *
 * An invalid descriptor is INVALID_ARGUMENT. It hides from lookups only the file, type or method
 * that has the error, and whatever depends on that. Running out of memory is RESOURCE_EXHAUSTED.
 * After that, adding and linking return the same error, and the pool can only be freed. */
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
/* Adds each file of a FileDescriptorSet, which is the format that `protoc -o` writes. */
MUST_USE struct status proto_pool_add_set(struct proto_pool *pool, struct text serialized);

/* Starts a new version, whose files may redefine earlier files and symbols. A symbol gets the
 * members of all its versions. Where versions conflict, the earliest wins. */
void proto_pool_next_version(struct proto_pool *pool);

/* Returns the name of an import that has not been added, or absent text if none is left. Each name
 * is returned once, so a loop that fetches imports ends even if some are unavailable. */
struct text proto_pool_next_missing(struct proto_pool *pool);

/* Returns the next full name that is used as a type but not defined, or absent text if none is
 * left. A name is returned once for each use. */
struct text proto_pool_next_missing_type(struct proto_pool *pool);

/* Links the pool, unless memory has run out, and returns the first error since it was created. A
 * missing import is an error only if a needed type is missing too, because servers often cannot
 * supply a file that is imported only for its options. */
MUST_USE struct status proto_pool_link(struct proto_pool *pool);

/* The lookups below need a linked pool, and return NULL if there is no match. */

/* `path` is "/package.Service/Method". */
const struct proto_method *proto_pool_method(const struct proto_pool *pool, struct text path);
/* Returns why the method cannot be used, or NULL if it is usable or does not exist. */
const char *proto_pool_method_problem(const struct proto_pool *pool, struct text path);
const struct proto_service *proto_pool_service(const struct proto_pool *pool, struct text name);
const struct proto_message *proto_pool_message(const struct proto_pool *pool, struct text name);

/* Looks up a URL such as "type.googleapis.com/package.Message" in the pool, and then in its
 * fallback. Accepts a NULL pool. */
const struct proto_message *proto_pool_any_type(const struct proto_pool *pool, struct text url);

/* Services are listed in the order of addition, once for each version of their file. */
size_t proto_pool_service_count(const struct proto_pool *pool);
const struct proto_service *proto_pool_service_at(const struct proto_pool *pool, size_t index);

/* The count includes each version of a file, and is also available before linking. */
size_t proto_pool_file_count(const struct proto_pool *pool);
const struct proto_file *proto_pool_file(const struct proto_pool *pool, struct text name);

/* `name` is the full name of a service, method, message, enum, field or extension. */
const struct proto_file *proto_pool_file_of_symbol(const struct proto_pool *pool, struct text name);

/* To list all the extensions of a message, look for `is_extension` in its `fields`. */
const struct proto_file *proto_pool_file_of_extension(const struct proto_pool *pool,
                                                      struct text message_name, uint32_t number);
