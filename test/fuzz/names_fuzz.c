/* Parses the input both as a hosts file and as resolv.conf. */
#include "rpc/net/name_files.h"
#include "test/fuzz/support/fuzz.h"

void fuzz_set_up(void) {}

/* Appending a line for a name adds that line's address and no other, whatever precedes it. */
static void check_hosts(struct text file) {
    struct string longer = {0};
    struct address_list before = {0}, after = {0};
    string_add(&longer, file);
    string_add(&longer, TEXT("\n10.0.0.1 shard\n10.0.0.1 other\n10.0.0.2 other"));
    CHECK(hosts_file_find(file, TEXT("shard"), AF_INET, &before));
    CHECK(hosts_file_find(string_text(&longer), TEXT("SHARD."), AF_INET, &after));
    struct location own;
    CHECK(!location_parse("10.0.0.1:0", &own));
    size_t others = 0;
    for (size_t i = 0; i < before.count; i++) {
        CHECK(i < after.count && address_equals(&before.at[i], &after.at[i]));
        others += !address_equals(&before.at[i], &own.address);
    }
    CHECK(after.count == others + 1);
    address_list_fini(&after);
    CHECK(hosts_file_find(file, TEXT("shard"), AF_INET6, &after));
    for (size_t i = 0; i < after.count; i++)
        CHECK(after.at[i].any.sa_family == AF_INET6);
    address_list_fini(&before);
    address_list_fini(&after);
    string_fini(&longer);
}

/* Every name in a search is absolute, and exactly one is the name as it was given. */
static void check_search(struct text file) {
    struct search_list list;
    char name[ABSOLUTE_NAME_SIZE];
    size_t plain = 0;
    CHECK(search_list_init(&list, &(struct search_settings){.resolv_conf = file}));
    for (size_t i = 0; search_list_name(&list, TEXT("a.b"), i, name); i++) {
        CHECK(text_starts_with(text_of(name), TEXT("a.b.")) && name[strlen(name) - 1] == '.');
        plain += strcmp(name, "a.b.") == 0;
    }
    CHECK(plain == 1);
    search_list_fini(&list);
}

void fuzz_one(struct text input) {
    check_hosts(input);
    check_search(input);
}
