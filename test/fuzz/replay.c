/* Stands in for libFuzzer in an ordinary build: TARGET FILE... runs each input of each file.
 *
 * A line is one input, percent-encoded. Those that are blank or start with # are left out. */
#include "test/fuzz/support/fuzz.h"

#include <stdio.h>
#include <stdlib.h>

static void run_line(const char *line) {
    struct string decoded = {0};
    for (const char *at = line; *at && *at != '\n'; at++) {
        char byte = *at;
        if (byte == '%') {
            CHECK(strspn(at + 1, "0123456789ABCDEF") >= 2);
            byte = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
        output_byte(&decoded, byte);
    }
    struct text input = fuzz_isolate(string_text(&decoded));
    LLVMFuzzerTestOneInput((const uint8_t *)input.data, input.length);
    fuzz_release(input);
    string_fini(&decoded);
}

static void run_file(const char *path) {
    FILE *file = fopen(path, "re");
    CHECK(file);
    char *line = NULL;
    size_t capacity = 0, count = 0;
    for (size_t number = 1; getline(&line, &capacity, file) > 0; number++) {
        if (*line == '#' || *line == '\n')
            continue;
        fprintf(stderr, "%s:%zu\n", path, number);
        run_line(line);
        count++;
    }
    CHECK(count > 0);
    free(line);
    fclose(file);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    for (int i = 1; i < argc; i++)
        run_file(argv[i]);
    return 0;
}
