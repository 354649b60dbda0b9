/* Normalizes a request's path in all the ways that servers may. Many decode it once or more, treat
 * a backslash as a slash, merge slashes, drop ;parameters, or ignore letter case. Any thread may
 * use these functions. */
#pragma once

#include "rpc/base/text.h"

/* In /a;b%2Fc, the order of the two steps decides whether c is a segment. */
enum path_order { PATH_DECODE_FIRST, PATH_DROP_PARAMETERS_FIRST };

/* Applies every normalization, in linear time. The result is in `storage`, which needs
 * `path.length` bytes. */
struct text path_normalize(struct text path, enum path_order order, char *storage);

/* A normalized path with its own storage. It must not be moved. */
struct normal_path {
    struct text text;
    char *allocated;
    char storage[256];
};

/* Returns false when memory runs out. Call normal_path_fini in either case. */
MUST_USE bool normal_path_init(struct normal_path *normal, struct text path, enum path_order order);
void normal_path_fini(struct normal_path *normal);

/* Whether a normalized path has the segment "." or "..". */
bool path_has_dot_segment(struct text normal);

/* Whether the path contains %2F or %5C. */
bool path_has_encoded_slash(struct text path);

/* Whether the path has the form /package.Service/Method. The package is optional. */
bool path_has_method_form(struct text path);
