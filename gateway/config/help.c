/* Prints the option table for --help. */
#include "gateway/config/sections/sections.h"

static void print_keys(FILE *out, const struct section *section, const char *prefix) {
    static const char *const joints[] = {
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
        fprintf(out, "\n      %s\n", option->help);
        if (option->section) {
            char inner[80];
            snprintf(inner, sizeof inner, "%s%s%s", prefix, option->name, joints[option->shape]);
            print_keys(out, option->section, inner);
        }
    }
}

void config_print_keys(FILE *out) {
    print_keys(out, &config_section, "");
}
