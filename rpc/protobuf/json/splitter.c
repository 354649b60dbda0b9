#include "rpc/protobuf/json/splitter.h"

#include "rpc/protobuf/json/lexer.h"

enum step { STEP_SKIP, STEP_KEEP, STEP_END_AFTER, STEP_END_BEFORE, STEP_BROKEN_BOM };

static enum step end_value(struct json_splitter *splitter, enum step step) {
    splitter->state = SPLITTER_BETWEEN_VALUES;
    splitter->depth = 0;
    return step;
}

static enum step step_in_brackets(struct json_splitter *splitter, char c) {
    if (c == '"')
        splitter->state = SPLITTER_IN_STRING;
    else if (c == '{' || c == '[')
        splitter->depth++;
    else if ((c == '}' || c == ']') && --splitter->depth == 0)
        return end_value(splitter, STEP_END_AFTER);
    return STEP_KEEP;
}

static bool is_opening(char c) {
    return c == '{' || c == '[' || c == '"';
}

static enum step step_between_values(struct json_splitter *splitter, char c) {
    if (json_is_space(c))
        return STEP_SKIP;
    splitter->origin = (struct json_position){splitter->line_count + 1, splitter->column_count + 1};
    if (c == UTF8_BOM[0]) {
        splitter->state = SPLITTER_IN_BOM;
        splitter->bom_length = 1;
        return STEP_SKIP;
    }
    splitter->state = is_opening(c) ? SPLITTER_IN_BRACKETS : SPLITTER_IN_WORD;
    return is_opening(c) ? step_in_brackets(splitter, c) : STEP_KEEP;
}

/* The stream may be a concatenation of files, each with its own byte order mark. */
static enum step step_in_bom(struct json_splitter *splitter, char c) {
    if (c != UTF8_BOM[splitter->bom_length])
        return end_value(splitter, STEP_BROKEN_BOM);
    if (++splitter->bom_length < sizeof UTF8_BOM - 1)
        return STEP_SKIP;
    splitter->column_count--;
    return end_value(splitter, STEP_SKIP);
}

static enum step step_in_string(struct json_splitter *splitter, char c) {
    /* No string spans lines. Ending here reports a missing quote now, not when the stream ends. */
    if (c == '\n' || (c == '"' && splitter->depth == 0))
        return end_value(splitter, STEP_END_AFTER);
    if (c == '"')
        splitter->state = SPLITTER_IN_BRACKETS;
    else if (c == '\\')
        splitter->state = SPLITTER_IN_ESCAPE;
    return STEP_KEEP;
}

static enum step step(struct json_splitter *splitter, char c) {
    switch (splitter->state) {
    case SPLITTER_IN_BOM:
        return step_in_bom(splitter, c);
    case SPLITTER_BETWEEN_VALUES:
        return step_between_values(splitter, c);
    case SPLITTER_IN_WORD:
        return json_is_space(c) || is_opening(c) || c == UTF8_BOM[0]
                   ? end_value(splitter, STEP_END_BEFORE)
                   : STEP_KEEP;
    case SPLITTER_IN_BRACKETS:
        return step_in_brackets(splitter, c);
    case SPLITTER_IN_STRING:
        return step_in_string(splitter, c);
    case SPLITTER_IN_ESCAPE:
        splitter->state = SPLITTER_IN_STRING;
        break;
    }
    return STEP_KEEP;
}

bool json_splitter_next(struct json_splitter *splitter, struct text *piece, struct text *part) {
    *part = (struct text){piece->data, 0};
    while (piece->length) {
        char c = piece->data[0];
        enum step next = step(splitter, c);
        if (next == STEP_BROKEN_BOM)
            *part = (struct text){UTF8_BOM, splitter->bom_length};
        if (next == STEP_END_BEFORE || next == STEP_BROKEN_BOM)
            return true;
        *piece = text_after(*piece, 1);
        splitter->line_count += c == '\n';
        splitter->column_count = c == '\n' ? 0 : splitter->column_count + json_starts_character(c);
        if (next == STEP_SKIP)
            part->data++;
        else
            part->length++;
        if (next == STEP_END_AFTER)
            return true;
    }
    return false;
}
