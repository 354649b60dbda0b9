#include "gateway/config/loader.h"

#include "gateway/config/spelling.h"
#include "gateway/config/values.h"

#include <err.h>

enum {
    MOST_ERRORS = 20,
    MOST_ENTRIES = 16384,
    MOST_VISITS = 200000, /* Aliases can make a small file stand for a huge one. */
};

void loader_error(struct loader *loader, unsigned line, const char *format, ...) {
    if (++loader->error_count > MOST_ERRORS)
        return;
    char message[768];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (char *c = message; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = '?';
    if (loader->config->path)
        string_printf(loader->errors, "%s:%u: %s\n", loader->config->path, line, message);
    else
        string_printf(loader->errors, "command line: %s\n", message);
}

void *loader_allocate(struct loader *loader, size_t count, size_t size) {
    void *memory = arena_allocate(&loader->config->arena, count, size);
    if (!memory)
        errx(1, "out of memory while reading the configuration");
    return memory;
}

char *loader_copy(struct loader *loader, struct text text) {
    return memcpy(loader_allocate(loader, text.length + 1, 1), text.data, text.length);
}

unsigned config_line(const struct config_item *item, const void *field) {
    for (size_t i = 0; i < item->section->option_count; i++)
        if ((const char *)item + item->section->options[i].offset == field)
            return item->key_lines[i];
    CHECK(!"the field has a key");
    return 0;
}

static unsigned line_of(const yaml_node_t *node) {
    return (unsigned)node->start_mark.line + 1;
}

static const yaml_node_t *node_at(struct loader *loader, int index) {
    return yaml_document_get_node(loader->document, index);
}

static const char *text_in(const yaml_node_t *node) {
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static bool is_blank(const yaml_node_t *node) {
    const char *text = text_in(node);
    return text && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (!*text || strcmp(text, "~") == 0 || strcmp(text, "null") == 0);
}

static const char *describe(const yaml_node_t *node) {
    return text_in(node) ? text_in(node) : node->type == YAML_MAPPING_NODE ? "{...}" : "[...]";
}

static void read_scalar(struct loader *loader, const struct option *option, const char *key,
                        const yaml_node_t *node, void *out) {
    struct value value = {.option = option, .key = key, .line = line_of(node)};
    if (!text_in(node)) {
        loader_error(loader, value.line, "%s takes a single value, not a %s; remove the %s", key,
                     node->type == YAML_MAPPING_NODE ? "mapping" : "list",
                     node->type == YAML_MAPPING_NODE ? "keys under it" : "brackets or dashes");
    } else if (is_blank(node)) {
        loader_error(loader, value.line, "%s has no value; give it one, or remove the key", key);
    } else if (strlen(text_in(node)) != node->data.scalar.length) {
        loader_error(loader, value.line, "%s has a NUL character in it; remove that", key);
    } else {
        value.text = expand_variables(loader, text_in(node), value.line);
        if (value.text)
            option->parse(loader, value, out);
    }
}

static void apply_defaults(struct loader *loader, const struct section *section,
                           struct config_item *item) {
    CHECK(section->option_count <= CONFIG_MOST_KEYS);
    item->section = section;
    for (size_t i = 0; i < section->option_count; i++) {
        const struct option *option = &section->options[i];
        void *out = (char *)item + option->offset;
        if (option->default_text)
            option->parse(loader, (struct value){option, option->name, option->default_text, 0},
                          out);
        else if (option->section && option->shape == SHAPE_ONE)
            apply_defaults(loader, option->section, out);
    }
}

/* Collections. */

static struct config_item *entry_at(void *entries, const struct section *section, size_t index) {
    return (struct config_item *)(void *)((char *)entries + index * section->size);
}

static void name_entry(struct loader *loader, const struct option *option, void *entries,
                       size_t index, const yaml_node_t *key) {
    const char *name = text_in(key) ? text_in(key) : "";
    entry_at(entries, option->section, index)->name = loader_copy(loader, text_of(name));
    if (!*name)
        loader_error(loader, line_of(key), "an entry of %s has no name; write it as in `%s`",
                     option->name, option->section->example);
    for (size_t i = 0; i < index; i++) {
        const struct config_item *earlier = entry_at(entries, option->section, i);
        if (strcmp(earlier->name, name) == 0) {
            loader_error(loader, line_of(key),
                         "\"%s\" is already in %s, on line %u; rename or remove one of them", name,
                         option->name, earlier->line);
            return;
        }
    }
}

static size_t count_entries(const struct option *option, const yaml_node_t *node) {
    if (is_blank(node))
        return 0;
    if (option->shape == SHAPE_MAP)
        return (size_t)(node->data.mapping.pairs.top - node->data.mapping.pairs.start);
    if (node->type == YAML_SEQUENCE_NODE)
        return (size_t)(node->data.sequence.items.top - node->data.sequence.items.start);
    return 1;
}

static void read_collection(struct loader *loader, const struct option *option,
                            const yaml_node_t *node, void *out) {
    if (option->shape == SHAPE_MAP && node->type != YAML_MAPPING_NODE && !is_blank(node)) {
        loader_error(loader, line_of(node), "%s takes names as keys, not %s; write it as in `%s`",
                     option->name, describe(node), option->section->example);
        return;
    }
    CONFIG_LIST(void) list = {.count = count_entries(option, node)};
    if (list.count > MOST_ENTRIES || (list.count == 0 && option->is_required)) {
        loader_error(loader, line_of(node), "%s needs 1 to %d entries, such as `%s`, and has %zu",
                     option->name, MOST_ENTRIES, option->section->example, list.count);
        return;
    }
    list.at = loader_allocate(loader, list.count, option->section->size);
    for (size_t i = 0; i < list.count; i++) {
        struct config_item *item = entry_at(list.at, option->section, i);
        const yaml_node_t *entry = node;
        if (option->shape == SHAPE_MAP) {
            const yaml_node_t *key = node_at(loader, node->data.mapping.pairs.start[i].key);
            name_entry(loader, option, list.at, i, key);
            item->line = line_of(key);
            entry = node_at(loader, node->data.mapping.pairs.start[i].value);
        } else if (node->type == YAML_SEQUENCE_NODE) {
            entry = node_at(loader, node->data.sequence.items.start[i]);
        }
        loader_read(loader, option->section, entry, item);
    }
    memcpy(out, &list, sizeof list);
}

/* Mappings. */

/* Returns the row that was probably meant, or NULL. */
static const char *report_unknown_key(struct loader *loader, const struct section *section,
                                      const yaml_node_t *key) {
    struct spelling spelling = {.word = describe(key)};
    for (size_t i = 0; i < section->option_count; i++)
        spelling_offer(&spelling, section->options[i].name);
    loader_error(
        loader, line_of(key), "unknown key \"%.80s\" in %s; %s", spelling.word, section->noun,
        strchr(spelling.word, ':') ? "put a space after the colon" : spelling_advice(&spelling));
    return spelling.nearest;
}

static size_t find_row(const struct section *section, const char *name) {
    size_t row = 0;
    while (row < section->option_count && (!name || strcmp(section->options[row].name, name) != 0))
        row++;
    return row;
}

static void read_pair(struct loader *loader, struct config_item *item, const yaml_node_pair_t *pair,
                      bool is_misspelt[]) {
    const struct section *section = item->section;
    const yaml_node_t *key = node_at(loader, pair->key), *value = node_at(loader, pair->value);
    size_t row = find_row(section, text_in(key));
    if (row == section->option_count) {
        is_misspelt[find_row(section, report_unknown_key(loader, section, key))] = true;
        return;
    }
    const struct option *option = &section->options[row];
    if (item->key_lines[row]) {
        loader_error(loader, line_of(key),
                     "\"%s\" was already given on line %u; remove one of them", option->name,
                     item->key_lines[row]);
        return;
    }
    item->key_lines[row] = line_of(key);
    void *out = (char *)item + option->offset;
    if (option->parse) {
        read_scalar(loader, option, option->name, value, out);
    } else if (option->shape == SHAPE_ONE) {
        *(struct config_item *)out =
            (struct config_item){.name = option->name, .line = line_of(key)};
        loader_read(loader, option->section, value, out);
    } else {
        read_collection(loader, option, value, out);
    }
}

static void read_mapping(struct loader *loader, const yaml_node_t *node, struct config_item *item) {
    const struct section *section = item->section;
    bool is_misspelt[CONFIG_MOST_KEYS + 1] = {0};
    if (node->type == YAML_MAPPING_NODE)
        for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
             pair < node->data.mapping.pairs.top && loader->error_count <= MOST_ERRORS; pair++)
            read_pair(loader, item, pair, is_misspelt);
    for (size_t row = 0; row < section->option_count; row++)
        if (section->options[row].is_required && !item->key_lines[row] && !is_misspelt[row])
            loader_error(loader, item->line, "%s lacks \"%s\"; add it, as in `%s`", section->noun,
                         section->options[row].name, section->example);
}

void loader_read(struct loader *loader, const struct section *section, const yaml_node_t *node,
                 struct config_item *item) {
    size_t errors_before = loader->error_count;
    if (!item->line)
        item->line = line_of(node);
    apply_defaults(loader, section, item);
    if (++loader->visits > MOST_VISITS) {
        loader_error(loader, item->line, "the file stands for over %d entries; use fewer aliases",
                     MOST_VISITS);
        loader->error_count += MOST_ERRORS; /* Which stops the walk. */
    } else if (text_in(node) && section->has_shorthand) {
        item->key_lines[0] = line_of(node);
        read_scalar(loader, section->options, item->name ? item->name : section->options->name,
                    node, (char *)item + section->options->offset);
    } else if (node->type == YAML_MAPPING_NODE || is_blank(node)) {
        read_mapping(loader, node, item);
    } else {
        loader_error(loader, line_of(node), "%s needs keys and values, not \"%.80s\"; as in `%s`",
                     section->noun, describe(node), section->example);
    }
    if (section->check && loader->error_count == errors_before)
        section->check(loader, item);
}
