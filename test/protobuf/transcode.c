/* Lets the property tests call the transcoder: transcode PROTOSET.
 *
 * Each line of input is "to_json TYPE HEX" or "from_json TYPE HEX". Each line of output is a status
 * code's name, a space, and the result or the error's message in hex. */
#include "rpc/protobuf/json.h"

#include <stdio.h>
#include <stdlib.h>

static struct proto_pool *load_pool(const char *path) {
    struct string set = {0};
    char block[4096];
    FILE *file = fopen(path, "rb");
    CHECK(file);
    for (size_t length; (length = fread(block, 1, sizeof block, file));)
        string_add(&set, (struct text){block, length});
    fclose(file);
    struct proto_pool *pool = proto_pool_new(NULL);
    CHECK(pool);
    CHECK(proto_pool_add_set(pool, string_text(&set)).code == RPC_OK);
    CHECK(proto_pool_link(pool).code == RPC_OK);
    string_fini(&set);
    return pool;
}

static int hex_digit(char c) {
    return c <= '9' ? c - '0' : c - 'a' + 10;
}

static void answer(const struct proto_pool *pool, struct text line) {
    bool is_to_json = text_equals(text_split(&line, ' '), TEXT("to_json"));
    const struct proto_message *type = proto_pool_message(pool, text_split(&line, ' '));
    /* Exactly as long as the input, so that a sanitizer sees any read beyond it. */
    size_t length = line.length / 2;
    char *input = malloc(size_max(length, 1));
    CHECK(type && input);
    for (size_t i = 0; i < length; i++)
        input[i] = (char)(hex_digit(line.data[2 * i]) << 4 | hex_digit(line.data[2 * i + 1]));

    struct string output = {0};
    struct status status = (is_to_json ? protobuf_to_json : protobuf_from_json)(
        type, (struct text){input, length}, (struct json_options){0}, &output);
    struct text result = status.code ? status_message(&status) : string_text(&output);
    printf("%s ", rpc_code_name(status.code));
    for (size_t i = 0; i < result.length; i++)
        printf("%02x", (uint8_t)result.data[i]);
    printf("\n");
    fflush(stdout);
    status_fini(&status);
    string_fini(&output);
    free(input);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    struct proto_pool *pool = load_pool(argv[1]);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;)
        answer(pool, (struct text){line, (size_t)length - 1});
    free(line);
    proto_pool_free(pool);
    return 0;
}
