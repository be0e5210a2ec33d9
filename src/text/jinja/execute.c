/* Running statements. */
#include "text/jinja/heap.h"
#include "text/jinja/jinja.h"
#include "text/jinja/print.h"
#include "text/jinja/scope.h"
#include "text/jinja/text.h"

capture capture_begin(renderer *self) {
    capture begun = {self->output, draft_begin(self)};
    self->output = &self->drafts;
    return begun;
}

value capture_end(renderer *self, capture begun) {
    self->output = begun.output;
    return draft_end(self, begun.draft);
}

/* Nothing refers to the printed value afterwards, so a large one is freed at once. */
static void execute_print(renderer *self, const node *statement) {
    heap_region region = heap_open_region(self);
    value text = print_string(self, jinja_evaluate(self, statement->subject));
    sink_write(self, self->output, text);
    heap_tidy(self, &region);
}

static flow execute_with(renderer *self, const node *statement) {
    value items = container_new(self, VALUE_TUPLE, 0);
    for (const node *each = statement->items; each != NULL; each = each->next) {
        container_push(self, items, jinja_evaluate(self, each->subject));
    }
    scope block;
    scope_open(self, &block, self->innermost);
    uint32_t index = 0;
    for (const node *each = statement->items; each != NULL; each = each->next) {
        scope_assign(self, each->target, items.members->items[index++]);
    }
    flow ending = jinja_execute(self, statement->body);
    scope_close(self);
    return ending;
}

static flow execute_statement(renderer *self, const node *statement) {
    switch (statement->kind) {
    case NODE_IF:
        return jinja_execute(self, value_is_true(jinja_evaluate(self, statement->subject))
                                       ? statement->body
                                       : statement->other);
    case NODE_FOR:
        return loop_execute(self, statement);
    case NODE_WITH:
        return execute_with(self, statement);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    case NODE_SET:
        scope_assign(self, statement->target, jinja_evaluate(self, statement->subject));
        return FLOW_ON;
    default:
        execute_print(self, statement);
        return FLOW_ON;
    }
}

flow jinja_execute(renderer *self, const node *body) {
    flow ending = FLOW_ON;
    for (; body != NULL && ending == FLOW_ON; body = body->next) {
        self->line = body->line;
        renderer_descend(self);
        ending = execute_statement(self, body);
    }
    return ending;
}

flow jinja_execute_block(renderer *self, const node *body) {
    scope block;
    scope_open(self, &block, self->innermost);
    flow ending = jinja_execute(self, body);
    scope_close(self);
    return ending;
}

void jinja_render(renderer *self, const jinja_template *compiled, value variables, sink *output) {
    size_t capacity = output->capacity;
    char *drafts = heap_take(self, capacity, 2);
    self->drafts = (sink){drafts, (uint8_t *)drafts + capacity, capacity, 0};
    self->output = output;
    scope outermost;
    scope_open(self, &outermost, NULL);
    for (uint32_t i = 0; i < variables.members->count; i += 2) {
        string name = value_bytes(variables.members->items[i]);
        scope_define(self, name, name_hash(name), variables.members->items[i + 1]);
    }
    jinja_execute(self, compiled->body);
    scope_close(self);
}
