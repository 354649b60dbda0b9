#include "rpc/codecs/rest/template.h"

/* Each parse_ function returns the problem, or NULL if there is none. */
struct parser {
    struct text rest;
    struct template_segment segments[TEMPLATE_MAX_SEGMENTS];
    struct template_variable variables[TEMPLATE_MAX_SEGMENTS];
    size_t segment_count, variable_count;
    bool has_many;
};

static bool take(struct parser *parser, struct text token) {
    bool is_next = text_starts_with(parser->rest, token);
    if (is_next)
        parser->rest = text_after(parser->rest, token.length);
    return is_next;
}

static struct text take_until(struct parser *parser, const char *stops) {
    size_t length = 0;
    while (length < parser->rest.length && !strchr(stops, parser->rest.data[length]))
        length++;
    struct text taken = {parser->rest.data, length};
    parser->rest = text_after(parser->rest, length);
    return taken;
}

static const char *check_literal(struct text literal) {
    if (!literal.length)
        return "a segment or verb is empty";
    if (literal.length > TEMPLATE_MAX_LITERAL)
        return "a segment or verb is over 255 bytes";
    for (size_t i = 0; i < literal.length; i++)
        if ((uint8_t)literal.data[i] <= ' ' || strchr("*{}/?#\\\x7f", literal.data[i]))
            return "a literal has a space, a control character or one of * { } ? # \\";
    return text_is_utf8(literal) ? NULL : "it is not UTF-8";
}

static const char *add_segment(struct parser *parser, enum segment_kind kind, struct text literal) {
    if (parser->segment_count == TEMPLATE_MAX_SEGMENTS)
        return "it has over 64 segments";
    if (kind == SEGMENT_MANY && parser->has_many)
        return "it has ** twice";
    parser->has_many |= kind == SEGMENT_MANY;
    parser->segments[parser->segment_count++] = (struct template_segment){kind, literal};
    return NULL;
}

static const char *parse_segments(struct parser *parser, bool is_in_variable);

static const char *parse_variable(struct parser *parser) {
    struct template_variable variable = {take_until(parser, "=}"), parser->segment_count, 0};
    if (!variable.field_path.length || !text_is_made_of(variable.field_path, "_."))
        return "a variable does not start with the name of a field";
    const char *problem = take(parser, TEXT("="))
                              ? parse_segments(parser, true)
                              : add_segment(parser, SEGMENT_ONE, (struct text){0});
    if (problem)
        return problem;
    variable.end = parser->segment_count;
    parser->variables[parser->variable_count++] = variable;
    return take(parser, TEXT("}")) ? NULL : "a variable lacks its }";
}

static const char *parse_segment(struct parser *parser, bool is_in_variable) {
    if (take(parser, TEXT("{")))
        return is_in_variable ? "a variable contains another" : parse_variable(parser);
    if (take(parser, TEXT("**")))
        return add_segment(parser, SEGMENT_MANY, (struct text){0});
    if (take(parser, TEXT("*")))
        return add_segment(parser, SEGMENT_ONE, (struct text){0});
    /* The grammar has neither the path / nor a final slash, but real services use both. */
    bool is_at_end = !parser->rest.length;
    struct text literal = take_until(parser, "/}");
    const char *problem = is_at_end ? NULL : check_literal(literal);
    return problem ? problem : add_segment(parser, SEGMENT_LITERAL, literal);
}

static const char *parse_segments(struct parser *parser, bool is_in_variable) {
    const char *problem;
    do
        problem = parse_segment(parser, is_in_variable);
    while (!problem && take(parser, TEXT("/")));
    return problem;
}

/* Removes the verb from the end of the text. */
static struct text take_verb(struct parser *parser) {
    struct text all = parser->rest;
    for (size_t i = all.length; i-- && all.data[i] != '/' && all.data[i] != '}';) {
        if (all.data[i] == ':') {
            parser->rest.length = i;
            return text_after(all, i + 1);
        }
    }
    return (struct text){0};
}

static const char *parse_template(struct parser *parser, struct text *verb) {
    if (!take(parser, TEXT("/")))
        return "it does not start with /";
    *verb = take_verb(parser);
    const char *problem = parse_segments(parser, false);
    if (!problem && parser->rest.length)
        return "a wildcard or variable must be a whole segment";
    return problem || !verb->data ? problem : check_literal(*verb);
}

static void measure(struct path_template *template) {
    bool is_literal = true;
    template->many = template->segment_count;
    for (size_t i = 0; i < template->segment_count; i++) {
        const struct template_segment *segment = &template->segments[i];
        if (is_literal)
            template->prefix_length += 1 + segment->literal.length;
        is_literal &= segment->kind == SEGMENT_LITERAL;
        if (segment->kind == SEGMENT_MANY)
            template->many = i;
    }
    if (is_literal && template->verb.data)
        template->prefix_length += 1 + template->verb.length;
}

struct status path_template_parse(struct path_template *template, struct text source,
                                  struct arena *arena) {
    struct parser parser = {.rest = source};
    *template = (struct path_template){.source = source};
    const char *problem = parse_template(&parser, &template->verb);
    if (problem)
        return status_new(RPC_INVALID_ARGUMENT, "%s", problem);
    size_t segments_size = parser.segment_count * sizeof *parser.segments;
    size_t variables_size = parser.variable_count * sizeof *parser.variables;
    template->segments = arena_allocate(arena, 1, segments_size);
    template->variables = arena_allocate(arena, 1, variables_size);
    if (!template->segments || !template->variables)
        return status_no_memory();
    memcpy(template->segments, parser.segments, segments_size);
    memcpy(template->variables, parser.variables, variables_size);
    template->segment_count = parser.segment_count;
    template->variable_count = parser.variable_count;
    measure(template);
    return (struct status){0};
}

void path_template_capture(const struct path_template *template, struct text path,
                           struct text values[TEMPLATE_MAX_SEGMENTS]) {
    if (!template->variable_count)
        return;
    /* The slash before each segment, and then the end. Those after a ** are found from the end. */
    const char *slashes[TEMPLATE_MAX_SEGMENTS + 1];
    const char *end =
        template->verb.data ? memrchr(path.data, ':', path.length) : path.data + path.length;
    slashes[0] = path.data;
    for (size_t i = 0; i < template->many; i++) {
        const char *slash = memchr(slashes[i] + 1, '/', (size_t)(end - slashes[i] - 1));
        slashes[i + 1] = slash ? slash : end;
    }
    slashes[template->segment_count] = end;
    for (size_t i = template->segment_count - 1; i > template->many; i--)
        slashes[i] = memrchr(path.data, '/', (size_t)(slashes[i + 1] - path.data));
    for (size_t i = 0; i < template->variable_count; i++) {
        const char *from = slashes[template->variables[i].first];
        const char *to = slashes[template->variables[i].end];
        from += from < to; /* They are equal for a ** that matched nothing. */
        values[i] = (struct text){from, (size_t)(to - from)};
    }
}
