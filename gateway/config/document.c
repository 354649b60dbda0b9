/* Parses text into a YAML document, and explains common syntax errors. */
#include "gateway/config/reader.h"

enum { MAX_DEPTH = 32 };

static struct text line_at(struct text file, size_t index) {
    struct text line = text_split_line(&file);
    while (index-- && file.data)
        line = text_split_line(&file);
    return line;
}

static bool has(struct text line, const char *part) {
    return memmem(line.data, line.length, part, strlen(part)) != NULL;
}

static const char *advice_for(const yaml_parser_t *parser, struct text line) {
    if (parser->error == YAML_COMPOSER_ERROR)
        return "each *NAME needs exactly one &NAME before it";
    if (parser->context && strstr(parser->context, "alias"))
        return "YAML reads * as an alias; put the value in quotes";
    if (has(line, "\t"))
        return "YAML does not allow tabs here; use spaces";
    if (has(line, "\xc2\xa0"))
        return "it has a no-break space; type an ordinary one";
    if (has(line, "```"))
        return "remove the Markdown fence";
    if (has(line, "${"))
        return "inside [ ] or { }, put a variable in quotes: \"${NAME}\"";
    if (has(line, "]:"))
        return "put an IPv6 address in quotes: \"[::1]:8080\"";
    return "check the indentation, the space after each colon, and that brackets and quotes close";
}

static bool lacks_colon(struct text line) {
    line = text_trim(text_split(&line, '#'));
    return line.length && line.data[line.length - 1] != ':' && !has(line, ": ");
}

static void report_syntax(struct loader *loader, const yaml_parser_t *parser, struct text file) {
    const char *problem = parser->problem ? parser->problem : "out of memory";
    if (parser->error == YAML_READER_ERROR) {
        unsigned line = 0;
        for (file.length = size_min(file.length, parser->problem_offset); file.data; line++)
            text_split_line(&file);
        loader_error(loader, line, "%s; save the file as UTF-8 text", problem);
        return;
    }
    /* libyaml notices a missing colon, bracket or quote only on a later line. */
    bool began_earlier = parser->context && parser->context_mark.line < parser->problem_mark.line &&
                         (strstr(parser->context, "flow") || strstr(parser->context, "quoted") ||
                          strstr(parser->context, "simple key"));
    size_t index = began_earlier ? parser->context_mark.line : parser->problem_mark.line;
    if (parser->encoding != YAML_UTF8_ENCODING) {
        loader_error(loader, (unsigned)index + 1,
                     "%s; check the indentation, the spaces, the brackets and the quotes", problem);
        return;
    }
    /* A line that lacks its colon, or the space after the colon, runs on into the next line.
     * If it is the first line and has a comment, libyaml takes it for the whole document. */
    bool may_run_on = strstr(problem, "mapping values") || strstr(problem, "<document start>");
    if (index && may_run_on && lacks_colon(line_at(file, index - 1)))
        index--;
    struct text line = line_at(file, index);
    loader_error(loader, (unsigned)index + 1, "%s in `%.*s`; %s", problem,
                 TEXT_ARGS(text_clip(text_trim(line), 100)), advice_for(parser, line));
}

/* Rejects deep nesting, which takes libyaml's loader quadratic time, and a second document, which
 * the loader would silently ignore. */
static bool check_structure(struct loader *loader, yaml_parser_t *parser, struct text file) {
    int depth = 0, roots = 0;
    for (;;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event)) {
            report_syntax(loader, parser, file);
            return false;
        }
        yaml_event_type_t type = event.type;
        unsigned line = (unsigned)event.start_mark.line + 1;
        bool opens = type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
        roots += depth == 0 && (opens || (type == YAML_SCALAR_EVENT && event.data.scalar.length));
        depth += opens - (type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT);
        yaml_event_delete(&event);
        if (depth > MAX_DEPTH)
            loader_error(loader, line, "this is nested over %d deep; close some brackets",
                         MAX_DEPTH);
        else if (roots > 1)
            loader_error(loader, line, "a second document starts here; remove the --- before it");
        else if (type == YAML_STREAM_END_EVENT && roots == 0)
            loader_error(loader, 1, "the file is empty; it needs listeners, upstreams and routes");
        else if (type != YAML_STREAM_END_EVENT)
            continue;
        return loader->error_count == 0;
    }
}

static bool open_parser(yaml_parser_t *parser, struct text file) {
    if (!yaml_parser_initialize(parser))
        return false;
    yaml_parser_set_input_string(parser, (const unsigned char *)file.data, file.length);
    return true;
}

bool document_parse(struct loader *loader, struct text text, yaml_document_t *out) {
    yaml_parser_t first = {0}, second = {0};
    bool is_valid = open_parser(&first, text) && check_structure(loader, &first, text) &&
                    open_parser(&second, text);
    if (is_valid && !yaml_parser_load(&second, out)) {
        report_syntax(loader, &second, text);
        is_valid = false;
    }
    yaml_parser_delete(&first);
    yaml_parser_delete(&second);
    return is_valid;
}
