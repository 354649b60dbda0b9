#include "gateway/config/loader.h"

#include "gateway/config/spelling.h"
#include "rpc/base/file.h"
#include "rpc/base/log.h"

#include <err.h>
#include <errno.h>

enum { MESSAGE_SIZE = 768 };
/* Aliases and variables can make a small file expand to many entries, or to long values. */
enum { MAX_VISITS = 200000, MAX_TEXT_MIB = 32 };

/* One line of the file may be checked several times, as for each upstream of a split. */
static void report(struct loader *loader, unsigned line, const char *kind, char *message) {
    for (char *c = message; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = '?';
    struct string entry = {0};
    if (loader->config->path)
        string_printf(&entry, "%s:%u: %s%s\n", loader->config->path, line, kind, message);
    else
        string_printf(&entry, "command line: %s%s\n", kind, message);
    if (!strstr(string_text(loader->errors).data, string_text(&entry).data))
        string_add(loader->errors, string_text(&entry));
    loader->errors->is_broken |= entry.is_broken;
    string_fini(&entry);
}

void loader_error(struct loader *loader, unsigned line, const char *format, ...) {
    if (loader->error_count++ > MAX_ERRORS)
        return;
    char message[MESSAGE_SIZE] = "there are more mistakes; mend those above first";
    va_list arguments;
    va_start(arguments, format);
    if (loader->error_count <= MAX_ERRORS)
        vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    report(loader, line, "", message);
}

void loader_warn(struct loader *loader, unsigned line, const char *format, ...) {
    if (loader->error_count || loader->warning_count++ >= MAX_ERRORS)
        return;
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    report(loader, line, "warning: ", message);
}

static _Noreturn void exit_out_of_memory(void) {
    errx(1, "out of memory while reading the configuration");
}

void *loader_allocate(struct loader *loader, size_t count, size_t size) {
    void *memory = arena_allocate(&loader->config->arena, count, size);
    if (!memory)
        exit_out_of_memory();
    return memory;
}

char *loader_copy(struct loader *loader, struct text text) {
    return memcpy(loader_allocate(loader, text.length + 1, 1), text.data, text.length);
}

bool loader_read_file(struct loader *loader, unsigned line, const char *key, const char *path,
                      size_t limit_mib, struct string *out) {
    int error = file_read(path, limit_mib << 20, out);
    if (error == EFBIG)
        loader_error(loader, line, "%s \"%s\" cannot be read: it is over %zu MiB", key, path,
                     limit_mib);
    else if (error)
        loader_error(loader, line, "%s \"%s\" cannot be read: %s", key, path, errno_text(error));
    if (error)
        string_fini(out);
    return !error;
}

static size_t row_of(const struct config_item *item, const void *field) {
    for (size_t i = 0; i < item->section->option_count; i++)
        if ((const char *)item + item->section->options[i].offset == field)
            return i;
    check_fail("the field has a key", __FILE__, __LINE__);
}

unsigned config_line(const struct config_item *item, const void *field) {
    return item->key_lines[row_of(item, field)];
}

bool loader_is_stopped(const struct loader *loader) {
    return loader->error_count > MAX_ERRORS;
}

static void stop_at_limit(struct loader *loader, unsigned line, int limit, const char *unit) {
    loader_error(loader, line, "the file expands to over %d %s; use fewer aliases or variables",
                 limit, unit);
    loader->error_count += MAX_ERRORS;
}

bool loader_count_visit(struct loader *loader, unsigned line) {
    if (++loader->visits > MAX_VISITS)
        stop_at_limit(loader, line, MAX_VISITS, "entries");
    return !loader_is_stopped(loader);
}

bool loader_count_text(struct loader *loader, unsigned line, size_t length) {
    loader->text_size += length;
    if (loader->text_size > (size_t)MAX_TEXT_MIB << 20)
        stop_at_limit(loader, line, MAX_TEXT_MIB, "MiB of text");
    return !loader_is_stopped(loader);
}

/* One table serves all scopes, so each key starts with its scope's address. */
static struct text entry_key(struct loader *loader, const void *scope, struct text name) {
    char *key = loader_allocate(loader, sizeof scope + name.length, 1);
    memcpy(key, &scope, sizeof scope);
    memcpy(key + sizeof scope, name.data, name.length);
    return (struct text){key, sizeof scope + name.length};
}

void *loader_find_or_add(struct loader *loader, const void *scope, struct text name, void *item) {
    struct text key = entry_key(loader, scope, name);
    void *earlier = name_table_find(&loader->entries, key);
    if (!earlier && !name_table_add(&loader->entries, key, item))
        exit_out_of_memory();
    return earlier;
}

void *loader_resolve_name(struct loader *loader, const void *map, const struct config_item *item,
                          const char *const *name) {
    CONFIG_LIST(char) list;
    memcpy(&list, map, sizeof list);
    void *found = name_table_find(&loader->entries, entry_key(loader, list.at, text_of(*name)));
    if (found)
        return found;
    const struct option *option = &loader->root->options[row_of(&loader->config->item, map)];
    struct spelling spelling = {.word = *name};
    for (size_t i = 0; i < list.count && loader->error_count < MAX_ERRORS; i++)
        spelling_offer(&spelling, section_entry(option->section, list.at, i)->name);
    const char *noun = strchr(option->section->noun, ' ') + 1; /* Without the article. */
    const char *joint = !list.count ? "" : spelling.nearest ? "; " : ", or ";
    unsigned line = name == &item->name ? item->line : config_line(item, name);
    loader_error(loader, line, "there is no %s \"%s\"; define it under %s%s%s", noun, *name,
                 option->name, joint, spelling_advice(&spelling));
    return NULL;
}
