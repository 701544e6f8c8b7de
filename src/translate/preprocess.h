/* C's preprocessor, less #include, which the library has already expanded. */
#pragma once
#include "translate/lexer.h"

typedef struct macro {
    bool takes_arguments, is_variadic, is_expanding;
    token_list parameters, body;
} macro;

/* A token that waits to be read again, or else the mark that a macro's expansion ends here. */
typedef struct pending {
    token token;
    macro *ends;
} pending;

/* An #if that is still open. */
typedef struct condition {
    location at;
    bool is_active, is_settled, has_else; /* once it is settled, no later group is active */
} condition;

typedef struct preprocessor {
    translation *t;
    lexer source;
    TW_LIST(pending) pending; /* a stack, which is read before the source */
    TW_LIST(condition) conditions;
    const char *unrolling; /* for the next token */
} preprocessor;

/* The tokens of `text`, down to END_OF_TEXT. */
token_list tw_preprocess(preprocessor *p, const char *text);

/* ---- Between directives.c and macros.c ---- */

/* The next token of the source that is neither in a directive nor skipped by one. */
token tw_next_in_source(preprocessor *p);
token tw_next_expanded(preprocessor *p);
token_list tw_expand_macros(preprocessor *p, token_list given);
/* `line` is what follows #define. */
void tw_define_macro(preprocessor *p, token_list line);
