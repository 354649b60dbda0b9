#include "rpc/jwt/json_tree.h"

#include "rpc/base/buffer.h"
#include "rpc/protobuf/json/lexer.h"

#include <stdlib.h>

enum { MAX_DEPTH = 32 };

/* A tree is one allocation: its nodes, and then their text, which is no longer than the JSON. */
struct parser {
    struct lexer lexer;
    struct json_node *next_node, *nodes_end;
    char *next_text;
};

static struct text keep(struct parser *parser, struct text text) {
    struct text kept = {parser->next_text, text.length};
    if (text.length)
        memcpy(parser->next_text, text.data, text.length);
    parser->next_text += text.length;
    return kept;
}

static bool read_string(struct parser *parser, struct text *out) {
    struct text value;
    if (!lexer_string(&parser->lexer, "a string", &value))
        return false;
    *out = keep(parser, value);
    return true;
}

static bool read_value(struct parser *parser, struct json_node *node, int depth);

static bool read_children(struct parser *parser, struct json_node *parent, char closer, int depth) {
    struct lexer *lexer = &parser->lexer;
    if (lexer_take(lexer, closer))
        return true;
    const struct json_node **tail = &parent->first_child;
    do {
        if (parser->next_node == parser->nodes_end || depth == MAX_DEPTH)
            return false;
        struct json_node *child = parser->next_node++;
        *child = (struct json_node){0};
        *tail = child;
        tail = &child->next;
        if (parent->kind == NODE_OBJECT &&
            !(read_string(parser, &child->name) && lexer_take(lexer, ':')))
            return false;
        if (!read_value(parser, child, depth + 1))
            return false;
    } while (lexer_take(lexer, ','));
    return lexer_take(lexer, closer);
}

static bool read_value(struct parser *parser, struct json_node *node, int depth) {
    struct lexer *lexer = &parser->lexer;
    struct decimal number;
    if (lexer_take(lexer, '{')) {
        node->kind = NODE_OBJECT;
        return read_children(parser, node, '}', depth);
    }
    if (lexer_take(lexer, '[')) {
        node->kind = NODE_ARRAY;
        return read_children(parser, node, ']', depth);
    }
    if (lexer_peek(lexer) == '"') {
        node->kind = NODE_STRING;
        return read_string(parser, &node->text);
    }
    if (lexer_take_word(lexer, TEXT("null")))
        return true;
    if (lexer_take_word(lexer, TEXT("true")) || lexer_take_word(lexer, TEXT("false")))
        node->kind = NODE_BOOLEAN;
    else if (lexer_number(lexer, "a value", &number))
        node->kind = NODE_NUMBER;
    else
        return false;
    node->text = keep(parser, lexer_token(lexer));
    return true;
}

/* Every value but the root follows a comma or an opening bracket. */
static size_t most_values_in(struct text json) {
    size_t count = 1;
    for (size_t i = 0; i < json.length; i++)
        count += json.data[i] == ',' || json.data[i] == '[' || json.data[i] == '{';
    return count;
}

struct json_node *json_tree_parse(struct text json, size_t max_nodes, size_t *size) {
    size_t count = size_min(most_values_in(json), max_nodes);
    size_t bytes = count * sizeof(struct json_node) + json.length;
    struct json_node *root = json.length ? malloc(bytes) : NULL;
    if (!root)
        return NULL;
    *root = (struct json_node){0};
    struct json_error error;
    json_error_init(&error, NULL);
    struct parser parser = {{.at = json.data, .end = json.data + json.length, .error = &error},
                            root + 1,
                            root + count,
                            (char *)(root + count)};
    bool is_valid = read_value(&parser, root, 0) && root->kind == NODE_OBJECT &&
                    !lexer_peek(&parser.lexer) && parser.lexer.at == parser.lexer.end;
    string_fini(&parser.lexer.unescaped);
    status_fini(&error.status);
    if (!is_valid) {
        free(root);
        return NULL;
    }
    *size += bytes;
    return root;
}

const struct json_node *json_node_member(const struct json_node *object, struct text name) {
    const struct json_node *found = NULL;
    if (object && object->kind == NODE_OBJECT)
        for (const struct json_node *member = object->first_child; member; member = member->next)
            if (text_equals(member->name, name))
                found = member;
    return found;
}

struct text json_node_string(const struct json_node *object, struct text name) {
    const struct json_node *member = json_node_member(object, name);
    return member && member->kind == NODE_STRING ? member->text : (struct text){0};
}

static bool is_scalar(const struct json_node *node, struct text value) {
    return node->text.data && text_equals(node->text, value);
}

bool json_node_includes(const struct json_node *node, struct text value) {
    if (!node || node->kind != NODE_ARRAY)
        return node && is_scalar(node, value);
    for (const struct json_node *entry = node->first_child; entry; entry = entry->next)
        if (is_scalar(entry, value))
            return true;
    return false;
}
