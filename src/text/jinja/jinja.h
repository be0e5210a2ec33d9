/* Jinja as transformers sets it up for chat templates: trim_blocks, lstrip_blocks, loop controls,
 * the generation tag, Python's json.dumps as tojson, raise_exception and strftime_now.
 *
 *     source -> lexer.c -> statement.c, expression.c -> a tree -> execute.c, evaluate.c -> text
 *
 * It differs from jinja2 in these ways:
 *  - Templates stand alone: include, import, extends and block are refused.
 *  - The filters filesizeformat, groupby, pprint, random, striptags, urlencode, urlize, wordcount,
 *    wordwrap and xmlattr are refused, as are cycler, joiner, lipsum and the rarer Python methods.
 *  - Integers have 64 bits. Larger ones from JSON can be printed, but not computed with.
 *  - Filters such as map and select run at once, and their results can be read twice.
 *  - Lists and dicts have append, pop and the like, which published templates use although
 *    transformers' sandbox forbids them. */
#ifndef TEXT_JINJA_JINJA_H
#define TEXT_JINJA_JINJA_H

#include "text/jinja/value.h"

enum {
    JINJA_SOURCE_BYTES_MAX = 1 << 20
};

typedef struct jinja_template jinja_template;

/* The result lies in `kept` and does not refer to `source`. NULL on failure, with `kept` as it
 * was. */
const jinja_template *jinja_compile(string source, arena *kept, arena *scratch, plim_error *error);

/* Appends to `output`, with the members of the dict `variables` in scope. No string on the way may
 * be longer than the output's capacity. Call it under renderer_try. */
void jinja_render(renderer *self, const jinja_template *compiled, value variables, sink *output);

#endif
