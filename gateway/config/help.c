/* Prints the option table for --help. The man page and the reference are made from this output. */
#include "gateway/config/sections/sections.h"

enum { TEXT_WIDTH = 84 };

/* Breaks lines only outside backquotes, because deploy/man/generate reads one line at a time. */
static void print_wrapped(FILE *out, const char *text) {
    while (*text) {
        size_t length = strlen(text), end = length;
        bool is_quoted = false;
        for (size_t i = 0; length > TEXT_WIDTH && i <= TEXT_WIDTH; i++) {
            is_quoted ^= text[i] == '`';
            if (text[i] == ' ' && !is_quoted)
                end = i;
        }
        fprintf(out, "      %.*s\n", (int)end, text);
        text += end + (end < length);
    }
}

static void print_accepted_values(FILE *out, const struct option *option) {
    static const char *const shapes[] = {[SHAPE_ONE] = "a mapping",
                                         [SHAPE_LIST] = "a list of mappings",
                                         [SHAPE_MAP] = "a mapping for each name"};
    struct string detail = {0};
    if (option->type)
        describe_range(option, &detail);
    else if (option->section->has_shorthand)
        string_printf(&detail, ". `VALUE` is short for `{%s: VALUE}`",
                      option->section->options[0].name);
    fprintf(out, "      Accepts %s%s.\n",
            option->type ? option->type->description : shapes[option->shape],
            string_text(&detail).data);
    string_fini(&detail);
}

static void print_keys(FILE *out, const struct section *section, const char *prefix) {
    static const char *const separators[] = {
        [SHAPE_ONE] = ".", [SHAPE_LIST] = "[].", [SHAPE_MAP] = ".NAME."};
    for (const struct option *option = section->options;
         option < section->options + section->option_count; option++) {
        fprintf(out, "  %s%s", prefix, option->name);
        for (size_t i = 0; option->keywords && option->keywords[i]; i++)
            fprintf(out, "%s%s", i ? "|" : ": ", option->keywords[i]);
        if (option->is_required)
            fputs("  (required)", out);
        else if (option->default_text)
            fprintf(out, "  (default: %s)", option->default_text);
        fputc('\n', out);
        print_wrapped(out, option->help);
        if (!option->keywords)
            print_accepted_values(out, option);
        if (option->section) {
            char inner[128];
            snprintf(inner, sizeof inner, "%s%s%s", prefix, option->name,
                     separators[option->shape]);
            print_keys(out, option->section, inner);
        }
    }
}

void config_print_keys(FILE *out) {
    print_keys(out, &config_section, "");
}
