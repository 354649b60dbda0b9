/* How servers may read a request's path. Many decode it, once or more, take a backslash for a
 * slash, merge slashes, drop ;parameters, or ignore letter case. Any thread may use these
 * functions. */
#pragma once

#include "rpc/base/check.h"
#include "rpc/base/text.h"

/* In /a;b%2Fc, the order of the two steps decides whether c is a segment. */
enum path_order { PATH_DECODE_FIRST, PATH_DROP_PARAMETERS_FIRST };

/* Does all of the above, and returns the result in `storage`, which needs `path.length` bytes. The
 * time is linear in that length. */
struct text path_normalize(struct text path, enum path_order order, char *storage);

/* A normalized path with its own storage. It must not be moved. */
struct normal_path {
    struct text text;
    char *allocated;
    char storage[256];
};

/* False when memory runs out. It must be finished in either case. */
MUST_USE bool normal_path_init(struct normal_path *normal, struct text path, enum path_order order);
void normal_path_fini(struct normal_path *normal);

/* Whether a normalized path has the segment "." or "..". */
bool path_has_dot_segment(struct text normal);

/* Whether it has %2F or %5C. */
bool path_has_encoded_slash(struct text path);

/* Whether it has the form /package.Service/Method, in which the package is optional. */
bool path_has_method_form(struct text path);
