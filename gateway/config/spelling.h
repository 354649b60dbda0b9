/* Suggests a correction for a word that is not among the valid choices. */
#pragma once

#include "rpc/base/string.h"

/* Returns the Levenshtein distance, ignoring case, or SIZE_MAX if either text is very long. */
size_t spelling_distance(struct text a, struct text b);

/* Set `word` and zero the rest, then offer each valid choice, then ask for the advice. */
struct spelling {
    const char *word;
    const char *nearest; /* The choice that was probably meant, or NULL. */
    size_t distance, choice_count;
    char choices[240];
};

void spelling_offer(struct spelling *spelling, const char *choice);

/* Returns `did you mean "x"?` or `write one of: a, b, c`. The text is stored in `spelling`. */
const char *spelling_advice(struct spelling *spelling);
