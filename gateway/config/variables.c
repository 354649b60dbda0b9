/* Expands environment variables in the configuration's values. */
#include "gateway/config/values.h"

#include <stdlib.h>

enum { MAX_DEPTH = 8 };

/* Returns the length of the ${...} that starts `text`, with nested ones. Zero if unclosed. */
static size_t measure_variable(struct text text) {
    size_t depth = 0;
    for (size_t i = 1; i < text.length; i++) {
        depth += text.data[i] == '{' && text.data[i - 1] == '$';
        if (text.data[i] == '}' && --depth == 0)
            return i + 1;
    }
    return 0;
}

static bool add_expanded(struct loader *loader, struct string *out, struct text text, unsigned line,
                         int depth);

static bool add_variable(struct loader *loader, struct string *out, struct text whole,
                         unsigned line, int depth) {
    struct text rest = {whole.data + 2, whole.length - 3};
    const char *name = loader_copy(loader, text_split(&rest, ':'));
    const char *value = getenv(name); // NOLINT(concurrency-mt-unsafe): nothing sets a variable.
    if (!*name || strpbrk(name, "-=?+${ ") || (rest.data && !text_starts_with(rest, TEXT("-")))) {
        loader_error(loader, line, "\"%.*s\" is not a variable; write ${NAME} or ${NAME:-default}",
                     TEXT_ARGS(text_clip(whole, 80)));
        return false;
    }
    if (rest.data && (!value || !*value))
        return add_expanded(loader, out, text_after(rest, 1), line, depth + 1);
    if (!value) {
        loader_error(loader, line,
                     "the variable \"%s\" is not set; set it, or write ${%s:-default}", name, name);
        return false;
    }
    if (!loader_count_text(loader, line, strlen(value)))
        return false;
    string_add(out, text_of(value));
    return true;
}

static bool add_expanded(struct loader *loader, struct string *out, struct text text, unsigned line,
                         int depth) {
    if (depth > MAX_DEPTH) {
        loader_error(loader, line, "variables are nested over %d deep; use fewer", MAX_DEPTH);
        return false;
    }
    for (const char *start; (start = memmem(text.data, text.length, "${", 2));) {
        struct text before = {text.data, (size_t)(start - text.data)};
        struct text rest = {start, text.length - before.length};
        size_t length = measure_variable(rest);
        if (length == 0) {
            loader_error(loader, line, "\"%.*s\" is not closed; add a }",
                         TEXT_ARGS(text_clip(rest, 80)));
            return false;
        }
        string_add(out, before);
        if (!add_variable(loader, out, (struct text){start, length}, line, depth))
            return false;
        text = (struct text){start + length, rest.length - length};
    }
    string_add(out, text);
    return true;
}

const char *expand_variables(struct loader *loader, const char *text, unsigned line) {
    struct string out = {0};
    bool is_valid = add_expanded(loader, &out, text_of(text), line, 0);
    if (out.is_broken)
        loader_error(loader, line, "this value cannot be stored: out of memory");
    const char *expanded =
        is_valid && !out.is_broken ? loader_copy(loader, string_text(&out)) : NULL;
    string_fini(&out);
    return expanded;
}
