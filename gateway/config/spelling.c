#include "gateway/config/spelling.h"

#include <ctype.h>
#include <stdio.h>

enum { MAX_WORD_LENGTH = 127 };

size_t spelling_distance(struct text a, struct text b) {
    size_t row[MAX_WORD_LENGTH + 1], length = b.length;
    if (length > MAX_WORD_LENGTH || a.length > MAX_WORD_LENGTH)
        return SIZE_MAX;
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; i < a.length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (tolower((unsigned char)a.data[i]) !=
                                          tolower((unsigned char)b.data[j - 1]));
            diagonal = row[j];
            row[j] = size_min(replaced, size_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

void spelling_offer(struct spelling *spelling, const char *choice) {
    size_t edits = spelling_distance(text_of(spelling->word), text_of(choice));
    if (edits <= (strlen(choice) + 2) / 3 && (!spelling->nearest || edits < spelling->distance)) {
        spelling->nearest = choice;
        spelling->distance = edits;
    }
    size_t used = strlen(spelling->choices), room = sizeof spelling->choices - used;
    const char *lead = spelling->choice_count++ ? ", " : "write one of: ";
    if (strlen(lead) + strlen(choice) + sizeof ", ..." <= room)
        snprintf(spelling->choices + used, room, "%s%s", lead, choice);
    else if (used && spelling->choices[used - 1] != '.')
        snprintf(spelling->choices + used, room, ", ...");
}

const char *spelling_advice(struct spelling *spelling) {
    if (spelling->nearest)
        snprintf(spelling->choices, sizeof spelling->choices, "did you mean \"%s\"?",
                 spelling->nearest);
    return spelling->choices;
}
