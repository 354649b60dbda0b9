#include "gateway/config/token_file.h"

#include "rpc/base/file.h"
#include "rpc/base/log.h"

#include <errno.h>

enum { LARGEST_FILE = 16 << 20 };

/* What is left without a comment and spaces. Files that were joined have a mark on any line. */
static struct text token_on(struct text line) {
    if (text_starts_with(line, TEXT(UTF8_BOM)))
        line = text_after(line, TEXT(UTF8_BOM).length);
    for (size_t i = 0; i < line.length; i++)
        if (line.data[i] == '#' && (i == 0 || line.data[i - 1] == ' ' || line.data[i - 1] == '\t'))
            line.length = i;
    return text_trim(line);
}

static const char *find_fault(struct text token) {
    for (size_t i = 0; i < token.length; i++) {
        char c = token.data[i];
        if (c == ' ' || c == '\t' || c == ',' || c == ';')
            return "has a space, comma or semicolon in it; write one token on each line, without "
                   "\"Bearer\", and put # before a comment";
        if (c == '"' || c == '\'')
            return "has quotes; write the token without them";
        if (c < ' ' || c > '~')
            return "has a character that is not printable ASCII, such as a curly quote or a "
                   "no-break space; type it afresh";
    }
    return NULL;
}

static struct token_set read_tokens(struct loader *loader, struct text content, const char *path,
                                    unsigned line) {
    size_t count = 0;
    for (struct text rest = content; rest.length;)
        count += token_on(text_split_line(&rest)).length > 0;
    if (count == 0)
        loader_error(loader, line,
                     "bearer_tokens_file \"%s\" has no tokens; write one on each line", path);
    struct token_set set = {.at = loader_allocate(loader, count + 1, sizeof *set.at)};
    for (size_t number = 1; content.length; number++) {
        struct text token = token_on(text_split_line(&content));
        const char *fault = find_fault(token);
        if (!fault && token.length && !token_digest_of(token, &set.at[set.count++]))
            fault = "cannot be held: out of memory";
        if (fault) {
            loader_error(loader, line, "line %zu of bearer_tokens_file \"%s\" %s", number, path,
                         fault);
            break;
        }
    }
    token_set_sort(&set);
    return set;
}

struct token_set read_token_file(struct loader *loader, const char *path, unsigned line) {
    struct string file = {0};
    struct token_set set = {0};
    int error = file_read(path, LARGEST_FILE, &file);
    struct text content = string_text(&file);
    if (error)
        loader_error(loader, line, "bearer_tokens_file \"%s\" cannot be read: %s", path,
                     error == EFBIG ? "it is over 16 MiB" : errno_text(error));
    else if (memchr(content.data, '\0', content.length))
        loader_error(loader, line,
                     "bearer_tokens_file \"%s\" is UTF-16 or binary; save it as UTF-8", path);
    else
        set = read_tokens(loader, content, path, line);
    string_fini(&file);
    return set;
}
