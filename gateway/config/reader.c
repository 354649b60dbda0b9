#include "gateway/config/reader.h"

#include "gateway/config/spelling.h"
#include "gateway/config/values.h"

enum { MAX_ENTRIES = 16384, MAX_MERGE_DEPTH = 16, MAX_SECTION_DEPTH = 3, QUOTED_SIZE = 80 };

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

static struct text quote(const yaml_node_t *node) {
    return text_clip(text_of(describe(node)), QUOTED_SIZE);
}

static bool is_merge_key(const yaml_node_t *key) {
    return strcmp(describe(key), "<<") == 0;
}

static bool count_text_in(struct loader *loader, const yaml_node_t *node) {
    return loader_count_text(loader, line_of(node), text_in(node) ? node->data.scalar.length : 0);
}

/* Returns advice if a plain scalar has a character that is typical of text pasted from a document,
 * which YAML would take as part of the value. Otherwise returns NULL. */
static const char *advice_on_typography(const yaml_node_t *node) {
    struct text text = text_of(text_in(node));
    if (node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return NULL;
    if (text_starts_with(text, TEXT("\u201c")) || text_starts_with(text, TEXT("\u2018")))
        return "curly quotes; type straight quotes";
    if (strstr(text.data, "\u00a0"))
        return "a no-break space; remove it, or type an ordinary one";
    return strstr(text.data, "\u200b") ? "a zero-width space; retype the value" : NULL;
}

/* A value under a name that the user chose (`is_named`), such as a header's, may be empty. */
static void read_scalar(struct loader *loader, const struct option *option, const char *key,
                        bool is_named, const yaml_node_t *node, void *out) {
    struct value value = {.option = option, .key = key, .line = line_of(node)};
    if (!count_text_in(loader, node))
        return;
    if (!text_in(node)) {
        loader_error(loader, value.line, "%s takes a single value, not a %s; remove the %s", key,
                     node->type == YAML_MAPPING_NODE ? "mapping" : "list",
                     node->type == YAML_MAPPING_NODE ? "keys under it" : "brackets or dashes");
    } else if (is_blank(node)) {
        loader_error(loader, value.line, "%s has no value; give it one, or remove the key", key);
    } else if (strlen(text_in(node)) != node->data.scalar.length) {
        loader_error(loader, value.line, "%s has a NUL character in it; remove that", key);
    } else if (node->tag[0] == '!') {
        loader_error(loader, value.line, "%s has the tag %.80s; remove it, or write ${NAME}", key,
                     (const char *)node->tag);
    } else if (strchr(text_in(node), '\n')) {
        loader_error(loader, value.line, "%s has a line break in it; write it on one line", key);
    } else if (advice_on_typography(node)) {
        loader_error(loader, value.line, "%s `%.*s` has %s", key, TEXT_ARGS(quote(node)),
                     advice_on_typography(node));
    } else {
        value.text = expand_variables(loader, text_in(node), value.line);
        if (value.text && !*value.text && !is_named)
            loader_error(loader, value.line, "%s is empty; give it a value, or remove the key",
                         key);
        else if (value.text)
            option->type->parse(loader, value, out);
    }
}

static void apply_defaults(struct loader *loader, const struct section *section,
                           struct config_item *item) {
    CHECK(section->option_count <= CONFIG_MAX_KEYS);
    item->section = section;
    for (size_t i = 0; i < section->option_count; i++) {
        const struct option *option = &section->options[i];
        void *out = (char *)item + option->offset;
        if (option->default_text)
            option->type->parse(loader,
                                (struct value){option, option->name, option->default_text, 0}, out);
        else if (option->section && option->shape == SHAPE_ONE)
            apply_defaults(loader, option->section, out);
    }
}

/* Collections. */

static void name_entry(struct loader *loader, const struct option *option, void *entries,
                       size_t index, const yaml_node_t *key) {
    const char *name = text_in(key) && count_text_in(loader, key) ? text_in(key) : "";
    struct config_item *entry = section_entry(option->section, entries, index);
    entry->name = loader_copy(loader, text_of(name));
    if (is_merge_key(key))
        loader_error(loader, line_of(key), "<< cannot add names to %s; merge into one entry",
                     option->name);
    if (!*name)
        loader_error(loader, line_of(key), "an entry of %s has no name; write it as in `%s`",
                     option->name, option->section->example);
    const struct config_item *earlier = loader_find_or_add(loader, entries, text_of(name), entry);
    if (earlier)
        loader_error(loader, line_of(key),
                     "\"%s\" is already in %s, on line %u; rename or remove one of them", name,
                     option->name, earlier->line);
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
    if (list.count > MAX_ENTRIES || (list.count == 0 && option->is_required)) {
        loader_error(loader, line_of(node), "%s needs 1 to %d entries, such as `%s`, and has %zu",
                     option->name, MAX_ENTRIES, option->section->example, list.count);
        return;
    }
    list.at = loader_allocate(loader, list.count, option->section->size);
    for (size_t i = 0; i < list.count; i++) {
        struct config_item *item = section_entry(option->section, list.at, i);
        const yaml_node_t *entry = node;
        if (option->shape == SHAPE_MAP) {
            const yaml_node_t *key = node_at(loader, node->data.mapping.pairs.start[i].key);
            name_entry(loader, option, list.at, i, key);
            item->line = line_of(key);
            entry = node_at(loader, node->data.mapping.pairs.start[i].value);
        } else if (node->type == YAML_SEQUENCE_NODE) {
            entry = node_at(loader, node->data.sequence.items.start[i]);
        }
        read_section(loader, option->section, entry, item);
    }
    memcpy(out, &list, sizeof list);
}

/* Mappings. */

static size_t find_row(const struct section *section, const char *name) {
    size_t row = 0;
    while (row < section->option_count && (!name || strcmp(section->options[row].name, name) != 0))
        row++;
    return row;
}

/* Adds the nouns of the sections, `depth` levels below this one, that have `key`. */
static void list_owners(const struct section *section, int depth, const char *key,
                        struct string *out) {
    if (depth == 0 && find_row(section, key) < section->option_count)
        string_printf(out, "%s%s", out->length ? " or " : "it belongs in ", section->noun);
    for (size_t i = 0; depth && i < section->option_count; i++)
        if (section->options[i].section)
            list_owners(section->options[i].section, depth - 1, key, out);
}

/* Returns the name of the key that was probably meant, or NULL. */
static const char *report_unknown_key(struct loader *loader, const struct section *section,
                                      const yaml_node_t *key) {
    struct spelling spelling = {.word = describe(key)};
    for (size_t i = 0; i < section->option_count; i++)
        spelling_offer(&spelling, section->options[i].name);
    struct string owners = {0};
    bool is_unlike_any = !spelling.nearest || spelling.distance > 1;
    for (int depth = 0; is_unlike_any && depth <= MAX_SECTION_DEPTH && !owners.length; depth++)
        list_owners(loader->root, depth, spelling.word, &owners);
    loader_error(loader, line_of(key), "unknown key \"%.*s\" in %s; %s", TEXT_ARGS(quote(key)),
                 section->noun,
                 strchr(spelling.word, ':') ? "put a space after the colon"
                 : owners.length            ? owners.data
                                            : spelling_advice(&spelling));
    string_fini(&owners);
    return spelling.nearest;
}

static void read_pair(struct loader *loader, struct config_item *item, const yaml_node_pair_t *pair,
                      bool is_merged, bool is_misspelt[]) {
    const struct section *section = item->section;
    const yaml_node_t *key = node_at(loader, pair->key), *value = node_at(loader, pair->value);
    if (!count_text_in(loader, key))
        return;
    size_t row = find_row(section, text_in(key));
    if (row == section->option_count) {
        is_misspelt[find_row(section, report_unknown_key(loader, section, key))] = true;
        return;
    }
    const struct option *option = &section->options[row];
    if (item->key_lines[row]) {
        bool is_in_list = !item->name && section != loader->root;
        if (!is_merged)
            loader_error(loader, line_of(key),
                         "\"%s\" was already given on line %u; remove one of them%s", option->name,
                         item->key_lines[row],
                         is_in_list ? ", or start a new entry with \"- \"" : "");
        return;
    }
    item->key_lines[row] = line_of(key);
    void *out = (char *)item + option->offset;
    if (option->type) {
        read_scalar(loader, option, option->name, false, value, out);
    } else if (option->shape == SHAPE_ONE) {
        *(struct config_item *)out =
            (struct config_item){.name = option->name, .line = line_of(key)};
        read_section(loader, option->section, value, out);
    } else {
        read_collection(loader, option, value, out);
    }
}

/* Reads a mapping's own keys, then any other keys that `<<: *alias` merges into it. */
static void read_pairs(struct loader *loader, struct config_item *item, const yaml_node_t *node,
                       int depth, bool is_misspelt[]);

static void read_merged(struct loader *loader, struct config_item *item, const yaml_node_t *node,
                        int depth, bool is_misspelt[]) {
    if (!loader_count_visit(loader, item->line))
        return;
    if (depth > MAX_MERGE_DEPTH)
        loader_error(loader, item->line, "<< goes over %d deep; do not merge an entry into itself",
                     MAX_MERGE_DEPTH);
    else if (node->type == YAML_MAPPING_NODE)
        read_pairs(loader, item, node, depth, is_misspelt);
    else if (node->type == YAML_SEQUENCE_NODE)
        for (const yaml_node_item_t *entry = node->data.sequence.items.start;
             entry < node->data.sequence.items.top; entry++)
            read_merged(loader, item, node_at(loader, *entry), depth + 1, is_misspelt);
    else
        loader_error(loader, line_of(node), "<< cannot merge \"%.*s\"; write `<<: *NAME`",
                     TEXT_ARGS(quote(node)));
}

static void read_pairs(struct loader *loader, struct config_item *item, const yaml_node_t *node,
                       int depth, bool is_misspelt[]) {
    const yaml_node_pair_t *start = node->data.mapping.pairs.start, *pair;
    const yaml_node_pair_t *end = node->data.mapping.pairs.top;
    for (pair = start; pair < end && !loader_is_stopped(loader); pair++)
        if (!is_merge_key(node_at(loader, pair->key)))
            read_pair(loader, item, pair, depth > 0, is_misspelt);
    for (pair = start; pair < end && !loader_is_stopped(loader); pair++)
        if (is_merge_key(node_at(loader, pair->key)))
            read_merged(loader, item, node_at(loader, pair->value), depth + 1, is_misspelt);
}

static void read_mapping(struct loader *loader, const yaml_node_t *node, struct config_item *item) {
    const struct section *section = item->section;
    bool is_misspelt[CONFIG_MAX_KEYS + 1] = {0};
    if (node->type == YAML_MAPPING_NODE)
        read_pairs(loader, item, node, 0, is_misspelt);
    for (size_t row = 0; row < section->option_count; row++)
        if (section->options[row].is_required && !item->key_lines[row] && !is_misspelt[row])
            loader_error(loader, item->line, "%s lacks \"%s\"; add it, as in `%s`", section->noun,
                         section->options[row].name, section->example);
}

void read_section(struct loader *loader, const struct section *section, const yaml_node_t *node,
                  struct config_item *item) {
    size_t errors_before = loader->error_count;
    if (!item->line)
        item->line = line_of(node);
    apply_defaults(loader, section, item);
    if (!loader_count_visit(loader, item->line))
        return;
    if (text_in(node) && section->has_shorthand) {
        item->key_lines[0] = line_of(node);
        read_scalar(loader, section->options, item->name ? item->name : section->options->name,
                    item->name != NULL, node, (char *)item + section->options->offset);
    } else if (node->type == YAML_MAPPING_NODE || is_blank(node)) {
        read_mapping(loader, node, item);
    } else {
        loader_error(loader, line_of(node), "%s needs keys and values, not \"%.*s\"; as in `%s`",
                     section->noun, TEXT_ARGS(quote(node)), section->example);
    }
    if (section->check && loader->error_count == errors_before)
        section->check(loader, item);
}
