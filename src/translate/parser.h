/* From tokens to trees, by recursive descent. parser.c has the cursor and the scopes, and each parse_*.c a
 * part of the grammar. */
#pragma once
#include "translate/tree.h"

/* What a name stands for. Exactly one of the first three is set. */
typedef struct meaning {
    const c_type *type; /* a typedef's, or a tag's */
    const node *value;  /* a variable, or an enumerator */
    function *function;
    bool is_const; /* of a typedef, as is `space` */
    space space;
    const char *header; /* that defines one of the language's names: see check.h */
    int depth;
    struct meaning **slot, *hidden, *earlier; /* in its symbol; what it shadows; the one declared before */
} meaning;

typedef struct parser {
    builder build;
    translation *t;
    token *next;
    bool has_wide_integers; /* as in #if */
    meaning *latest;
    int depth;
    function *function;
    frame *frame;
    int loops, switches; /* that are open */
    const char *header;  /* for what is declared now */
} parser;

parser tw_open_parser(program *ir, const lexer *names, token_list tokens);
/* Down to the end of the text. */
void tw_parse_declarations(parser *p);
/* Parses the whole source, and returns the function `entry`. */
function *tw_parse(program *ir, const lexer *names, token_list tokens, const char *entry);
/* The expression of an #if. */
bool tw_parse_condition(translation *t, token_list tokens);

/* ---- The cursor, and scopes ---- */

token tw_take_token(parser *p);
static inline bool tw_is_next(const parser *p, const char *text) { return tw_spells(*p->next, text); }
static inline bool tw_accept(parser *p, const char *text) {
    return tw_is_next(p, text) && (tw_take_token(p), true);
}
void tw_expect(parser *p, const char *text);
_Noreturn void tw_reject_next(parser *p, const char *wanted);
/* NULL unless a name comes next. */
symbol *tw_accept_name(parser *p);

/* Gives a symbol's `meaning` or `tag` a value until the scope is closed. */
void tw_declare(parser *p, const symbol *name, meaning **slot, meaning given);
static inline void tw_open_scope(parser *p) { p->depth++; }
void tw_close_scope(parser *p);

/* ---- Types ---- */

/* What comes before the declarators. */
typedef struct specifiers {
    const c_type *type;
    space space;
    bool is_const, is_typedef, is_static;
    int threads; /* of a kernel */
} specifiers;

typedef struct declarator {
    symbol *name; /* NULL if it has none */
    const c_type *type;
    bool is_const;
    space space; /* that no pointer has taken */
} declarator;

bool tw_starts_type(token first);
specifiers tw_parse_specifiers(parser *p);
/* It stops before a function's parameters. */
declarator tw_parse_declarator(parser *p, specifiers given);
const c_type *tw_parse_type_name(parser *p);

/* ---- Expressions, statements and declarations ---- */

node *tw_parse_literal(parser *p);
node *tw_parse_string(parser *p);
/* From the opening parenthesis. */
node_list tw_parse_arguments(parser *p);
node *tw_parse_expression(parser *p);
node *tw_parse_assignment(parser *p);
int64_t tw_parse_constant(parser *p);

node *tw_parse_statement(parser *p);
/* Adds the assignments that initialize its variables to `statements`, which is NULL outside a function. */
void tw_parse_declaration(parser *p, node_list *statements);

/* ---- A user's kernel that is only checked: names.c ---- */

/* What it takes from the language. */
typedef struct usage {
    TW_LIST(token) headers; /* the first name that was used of each, with the header as `written` */
    bool takes_room;
    int variable_bytes, most_variable_bytes;
} usage;

static inline bool tw_only_checks(const parser *p) { return p->t->usage; }
static inline bool tw_reads_language(const parser *p) { return tw_only_checks(p) && p->depth == 0; }

/* Declares one of the language's functions, whose parameters have just been read. */
void tw_declare_overload(parser *p, symbol *name, function read);
/* The token just taken has this meaning. */
void tw_note_use(parser *p, const meaning *known);
/* That token names a function, and its arguments come next. */
node *tw_parse_checked_call(parser *p, const meaning *known);
void tw_note_variable(parser *p, const c_type *type);
/* Refuses recursion, and calls of what has no body. */
void tw_check_calls(parser *p, function *caller);

/* Refuses what only the other devices' compilers take, unless the kernel is only checked. */
void tw_allow_if_checking(parser *p, const char *what);
