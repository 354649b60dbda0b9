/* Fuzzes the reading of a file of bearer tokens. */
#include "gateway/config/token_file.h"
#include "test/fuzz/offline.h"
#include "test/fuzz/support/fuzz.h"

void fuzz_set_up(void) {}

static bool admits(const struct token_set *set, struct text token) {
    struct token_digest digest;
    CHECK(token_digest_of(token, &digest));
    return token_set_has(set, &digest);
}

/* In a file that was accepted, a line's first word is a token unless it starts a comment. */
static void check_words(struct text file, const struct token_set *set) {
    struct string copy = {0};
    string_add(&copy, file);
    size_t count = 0;
    for (char *line, *rest = copy.data; (line = strsep(&rest, "\r\n"));) {
        line += text_starts_with(text_of(line), TEXT("\xef\xbb\xbf")) ? 3 : 0;
        line += strspn(line, " \t");
        struct text word = {line, strcspn(line, " \t")};
        bool is_token = word.length && *line != '#';
        CHECK(admits(set, word) == is_token);
        count += is_token;
    }
    CHECK(count > 0 && count == set->count);
    string_fini(&copy);
}

void fuzz_one(struct text input) {
    struct config config = {0};
    struct string errors = {0};
    struct loader loader = {.config = &config, .errors = &errors};
    offline_set_file("tokens", input);
    struct token_set set = read_token_file(&loader, "tokens", 1);
    if (loader.error_count == 0)
        check_words(input, &set);
    /* A message never quotes the file. */
    CHECK(!strstr(string_text(&errors).data, "secret"));
    arena_fini(&config.arena);
    string_fini(&errors);
}
