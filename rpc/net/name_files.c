#include "rpc/net/name_files.h"

#include <stdio.h>

enum { MAX_NDOTS = 15 };

/* Returns empty text when no word is left. */
static struct text take_word(struct text *rest) {
    if (!rest->length)
        return TEXT("");
    *rest = text_trim(*rest);
    struct text word = {rest->data, 0};
    while (word.length < rest->length && word.data[word.length] != ' ' &&
           word.data[word.length] != '\t')
        word.length++;
    *rest = text_after(*rest, word.length);
    return word;
}

/* Returns the next line, without its comment. */
static struct text take_line(struct text *rest) {
    struct text line = text_split_line(rest);
    if (text_starts_with(line, TEXT(UTF8_BOM)))
        line = text_after(line, TEXT(UTF8_BOM).length);
    return text_split(&line, '#');
}

static struct text without_final_dot(struct text name) {
    name.length -= name.length && name.data[name.length - 1] == '.';
    return name;
}

static bool has_name(struct text names, struct text name) {
    for (struct text word; (word = take_word(&names)).length;)
        if (text_equals_ignoring_case(without_final_dot(word), without_final_dot(name)))
            return true;
    return false;
}

static bool is_listed(const struct address_list *list, const struct address *address) {
    for (size_t i = 0; i < list->count; i++)
        if (address_equals(&list->at[i], address))
            return true;
    return false;
}

bool hosts_file_find(struct text file, struct text name, int family, struct address_list *out) {
    while (file.length) {
        struct text line = take_line(&file), ip = take_word(&line);
        struct address address;
        if (has_name(line, name) && address_parse_ip(ip, family, 0, &address) &&
            !is_listed(out, &address) && !address_list_add(out, address))
            return false;
    }
    return true;
}

bool name_is_localhost(struct text name) {
    struct text last_label = {0};
    for (name = without_final_dot(name); name.data;)
        last_label = text_split(&name, '.');
    return text_equals_ignoring_case(last_label, TEXT("localhost"));
}

static void read_options(struct search_list *list, struct text options) {
    for (struct text word; (word = take_word(&options)).length;) {
        uint64_t ndots;
        if (text_equals(text_split(&word, ':'), TEXT("ndots")) &&
            text_to_number(word, UINT32_MAX, &ndots))
            list->ndots = size_min(ndots, MAX_NDOTS);
    }
}

bool search_list_init(struct search_list *list, const struct search_settings *settings) {
    *list = (struct search_list){.ndots = 1};
    struct text domains = settings->hostname;
    if (domains.length)
        text_split(&domains, '.');
    for (struct text file = settings->resolv_conf; file.length;) {
        struct text commented = take_line(&file), line = text_split(&commented, ';');
        struct text keyword = take_word(&line);
        if (text_equals(keyword, TEXT("options")))
            read_options(list, line);
        else if (text_equals(keyword, TEXT("search")) && text_trim(line).length)
            domains = line;
        else if (text_equals(keyword, TEXT("domain")) && text_trim(line).length)
            domains = take_word(&line);
    }
    read_options(list, settings->res_options);
    string_add(&list->domains, settings->localdomain.data ? settings->localdomain : domains);
    return !list->domains.is_broken;
}

void search_list_fini(struct search_list *list) {
    string_fini(&list->domains);
}

static bool join(struct text name, struct text domain, char out[ABSOLUTE_NAME_SIZE]) {
    name = without_final_dot(name);
    int length = snprintf(out, ABSOLUTE_NAME_SIZE, "%.*s.%.*s%s", TEXT_ARGS(name),
                          TEXT_ARGS(domain), domain.length ? "." : "");
    return length > 0 && length < ABSOLUTE_NAME_SIZE;
}

bool search_list_name(const struct search_list *list, struct text name, size_t index,
                      char out[ABSOLUTE_NAME_SIZE]) {
    if (without_final_dot(name).length < name.length)
        return index == 0 && join(name, TEXT(""), out);
    size_t dots = 0;
    for (size_t i = 0; i < name.length; i++)
        dots += name.data[i] == '.';
    bool is_plain_first = dots >= list->ndots;
    if (is_plain_first && index-- == 0)
        return join(name, TEXT(""), out);
    struct text rest = string_text(&list->domains);
    for (struct text word; (word = take_word(&rest)).length;) {
        struct text domain = without_final_dot(word);
        if (domain.length && join(name, domain, out) && index-- == 0)
            return true;
    }
    return !is_plain_first && index == 0 && join(name, TEXT(""), out);
}
