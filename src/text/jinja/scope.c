#include "text/jinja/scope.h"

#include "text/jinja/heap.h"

typedef struct binding {
    struct binding *next;
    uint32_t hash;
    string name;
    value item;
} binding;

void scope_open(renderer *self, scope *opened, scope *around) {
    renderer_spend(self, 2);
    *opened = (scope){.around = around, .below = self->innermost, .number = ++self->scopes_opened};
    self->innermost = opened;
}

void scope_close(renderer *self) {
    self->innermost = self->innermost->below;
}

static binding *find(renderer *self, const scope *within, string name, uint32_t hash) {
    uint64_t passed = 0;
    binding *entry = within->bindings;
    while (entry != NULL && !(entry->hash == hash && string_equal(entry->name, name))) {
        entry = entry->next;
        passed++;
    }
    renderer_spend(self, passed / 8);
    return entry;
}

void scope_define(renderer *self, string name, uint32_t hash, value item) {
    binding *entry = heap_take(self, 1, sizeof(binding));
    *entry = (binding){self->innermost->bindings, hash, name, item};
    self->innermost->bindings = entry;
}

value scope_lookup(renderer *self, const node *name) {
    string spelling = value_bytes(name->constant);
    for (const scope *within = self->innermost; within != NULL; within = within->around) {
        const binding *entry = find(self, within, spelling, name->name_hash);
        if (entry != NULL) {
            return entry->item;
        }
    }
    if (name->function != NULL) {
        return (value){.kind = VALUE_FUNCTION, .function = name->function};
    }
    return value_undefined(spelling);
}

static void unpack(renderer *self, const node *targets, value item) {
    value sequence = sequence_from(self, item);
    uint32_t count = 0;
    for (const node *target = targets; target != NULL; target = target->next) {
        count++;
    }
    if (count != sequence_count(sequence)) {
        renderer_fail(self, "cannot unpack %u values into %u names", sequence_count(sequence),
                      count);
    }
    uint32_t index = 0;
    for (const node *target = targets; target != NULL; target = target->next) {
        scope_assign(self, target, sequence_at(sequence, index++));
    }
}

void scope_assign(renderer *self, const node *target, value item) {
    renderer_descend(self);
    if (target->kind == NODE_NAME) {
        /* A newer binding hides an older one. A scope has no more of them than its body has tags.
         */
        scope_define(self, value_bytes(target->constant), target->name_hash, item);
    } else if (target->kind == NODE_ATTRIBUTE) {
        value owner = scope_lookup(self, target->subject);
        if (owner.kind != VALUE_NAMESPACE) {
            value_reject(self, owner, "a namespace");
        }
        heap_note_change(self, owner.members);
        dict_set(self, owner, target->constant, item);
    } else {
        unpack(self, target->items, item);
    }
}

scope *scope_of(renderer *self, value closure) {
    for (scope *open = self->innermost; open != NULL; open = open->below) {
        if (open->number == closure.closure.scope_number) {
            return open;
        }
    }
    renderer_stop(self, PLIM_ERROR_UNSUPPORTED,
                  "using a %s after its block has ended is not supported",
                  value_type_name(closure));
}
