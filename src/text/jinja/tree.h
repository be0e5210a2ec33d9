/* A compiled template. Lists of nodes are chained through `next`. */
#ifndef TEXT_JINJA_TREE_H
#define TEXT_JINJA_TREE_H

#include "text/jinja/value.h"

typedef enum node_kind {
    /* Expressions */
    NODE_CONSTANT,    /* `constant` */
    NODE_NAME,        /* `constant` is the name; `function` the global of that name, if any */
    NODE_CONTAINER,   /* `items`, in the value_kind `variant` */
    NODE_ATTRIBUTE,   /* subject.constant */
    NODE_ITEM,        /* subject[other] */
    NODE_SLICE,       /* subject[items], with three items */
    NODE_CALL,        /* subject(items) */
    NODE_ARGUMENT,    /* `subject`, passed as the argument_kind `variant`, named `constant` */
    NODE_FILTER,      /* subject | constant(items); `function` is NULL if there is no such filter */
    NODE_TEST,        /* subject is constant(items); likewise */
    NODE_NOT,         /* not subject */
    NODE_NEGATE,      /* -subject */
    NODE_AND,         /* subject and other */
    NODE_OR,          /* subject or other */
    NODE_COMPUTE,     /* `subject`, the operator_kind `variant`, `other` */
    NODE_COMPARE,     /* `subject`, then `items` that each have a `variant` and a `subject` */
    NODE_CONDITIONAL, /* body if subject else other */
    NODE_CAPTURE,     /* what `body` writes */
    NODE_MACRO,       /* `constant` is its name, and `items` are arguments with their defaults */
    /* Statements */
    NODE_PRINT, /* {{ subject }} */
    NODE_IF,    /* if subject: body, else: other */
    NODE_FOR,   /* for target in subject if items: body, else: other; `variant` if recursive */
    NODE_SET,   /* set target = subject */
    NODE_WITH,  /* with items, which are NODE_SETs: body */
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

typedef enum argument_kind {
    ARGUMENT_POSITIONAL,
    ARGUMENT_NAMED,
    ARGUMENT_SPREAD,       /* *list */
    ARGUMENT_SPREAD_NAMED, /* **dict */
} argument_kind;

/* A NODE_MACRO's `variant`: the special names that its body uses. */
enum {
    MACRO_VARARGS = 1,
    MACRO_KWARGS = 2,
    MACRO_CALLER = 4,
};

typedef struct node {
    node_kind kind;
    int variant;
    uint32_t line;
    uint32_t name_hash; /* of a string in `constant` */
    value constant;
    const struct builtin *function;
    struct node *subject;
    struct node *other;
    struct node *items;
    struct node *body;
    struct node *target;
    struct node *next;
} node;

struct jinja_template {
    const node *body;
};

static inline uint32_t name_hash(string name) {
    uint32_t hash = 0;
    for (size_t i = 0; i < name.length; i++) {
        hash = hash * 31 + (uint8_t)name.data[i];
    }
    return hash;
}

#endif
