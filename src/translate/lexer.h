/* Cuts text into C's preprocessing tokens. */
#pragma once
#include "translate/context.h"

typedef enum token_kind { END_OF_TEXT, WORD, NUMERAL, CHARACTER, STRING, PUNCTUATION } token_kind;

/* There is one for each spelling, so it can hold what that spelling now stands for. */
typedef struct symbol {
    struct symbol *next;
    token_kind kind;
    bool is_keyword;
    bool is_member; /* of one of the language's structs */
    struct macro *macro;
    struct meaning *meaning, *tag;
    char spelling[];
} symbol;

typedef struct token {
    symbol *symbol;
    location at;
    bool follows_space, starts_line;
    bool is_spent; /* it came out of the macro that it names, and so is never expanded */
    /* For printing a user's kernel again: see check.h. */
    enum { NO_ROOM, DECLARES_ROOM, PASSES_ROOM } room; /* of a function's opening parenthesis */
    const char *written, *unrolling; /* the library's name for it; what #pragma unroll adds */
} token;

typedef TW_LIST(token) token_list;

enum { TW_SYMBOL_BUCKETS = 4096 };

typedef struct lexer {
    translation *t;
    symbol **symbols; /* by bucket */
    const char *next;
    location at;
    bool follows_space, starts_line;
} lexer;

lexer tw_open_lexer(translation *t, const char *text);
/* After the last token comes END_OF_TEXT, again and again. */
token tw_lex(lexer *from);
bool tw_is_at_line_end(lexer *from);
/* The symbol of a text that is exactly one token, or else NULL. */
symbol *tw_symbol(const lexer *from, const char *text);

static inline bool tw_spells(token given, const char *text) {
    return given.symbol->spelling[0] == text[0] && strcmp(given.symbol->spelling, text) == 0;
}
