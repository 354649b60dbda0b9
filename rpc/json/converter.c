#include "rpc/json/converter.h"

#include "rpc/json/reply.h"

#include <stdlib.h>

/* It owns all that it reads, so it may outlive its converter. */
struct conversion {
    struct converter *_Atomic converter; /* NULL once given up. Only its loop follows this. */
    struct loop *loop;
    struct task task;
    struct converter_terms terms;
    struct json_position origin;
    struct buffer message; /* Holds `input`. */
    struct slice input;
    struct status status;
    struct string output;
};

static void convert(struct conversion *self) {
    const struct converter_terms *terms = &self->terms;
    struct json_options options = {.max_size = terms->message_size, .origin = self->origin};
    struct text input = slice_text(self->input);
    self->status = terms->is_for_replies
                       ? json_from_reply(terms->method, input, terms->message_size, &self->output)
                       : protobuf_from_json(terms->method->input, input, options, &self->output);
}

static void conclude(struct conversion *self, struct converter *converter) {
    buffer_clear(&self->message);
    if (converter)
        converter->on_result(converter, &self->status, &self->output);
    status_fini(&self->status);
    string_fini(&self->output);
}

static void on_return(struct task *task) {
    struct conversion *self = CONTAINER_OF(task, struct conversion, task);
    struct converter *converter = self->converter;
    conclude(self, converter);
    schema_release(self->terms.schema);
    free(self);
    if (!converter)
        return;
    converter->away = NULL;
    converter->on_idle(converter);
}

static void convert_away(struct task *task) {
    struct conversion *self = CONTAINER_OF(task, struct conversion, task);
    if (self->converter)
        convert(self);
    task->run = on_return;
    loop_post(self->loop, task);
}

static bool send_away(struct converter *converter, const struct conversion *conversion) {
    struct conversion *away = malloc(sizeof *away);
    if (!away)
        return false;
    *away = *conversion;
    if (!converter->offload->submit(converter->offload, &away->task)) {
        free(away);
        return false;
    }
    schema_retain(converter->terms.schema);
    converter->away = away;
    return true;
}

void converter_take(struct converter *converter, struct buffer *message,
                    struct json_position origin) {
    CHECK(!converter->away);
    struct conversion conversion = {.converter = converter,
                                    .loop = converter->loop,
                                    .task.run = convert_away,
                                    .terms = converter->terms,
                                    .origin = origin};
    buffer_splice(&conversion.message, message);
    if (!buffer_flatten(&conversion.message, &conversion.input))
        conversion.status = status_cannot_hold();
    else if (conversion.input.length >= OFFLOAD_FROM && send_away(converter, &conversion))
        return;
    else
        convert(&conversion);
    conclude(&conversion, converter);
}

void converter_stop(struct converter *converter) {
    if (converter->away)
        converter->away->converter = NULL;
    converter->away = NULL;
}
