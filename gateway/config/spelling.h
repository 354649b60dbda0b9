/* Advice for a word that is not among those allowed. */
#pragma once

#include "rpc/base/string.h"

/* Levenshtein's distance, ignoring letter case. SIZE_MAX if either text is very long. */
size_t spelling_distance(struct text a, struct text b);

/* Set `word`, and leave the rest zero. */
struct spelling {
    const char *word;
    const char *nearest; /* The choice that was probably meant, or NULL. */
    size_t distance, choice_count;
    char choices[240];
};

void spelling_offer(struct spelling *spelling, const char *choice);

/* Either `did you mean "x"?` or `write one of: a, b, c`. It lives in `spelling`. */
const char *spelling_advice(struct spelling *spelling);
