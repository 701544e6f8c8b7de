#include "translate/parser.h"

static const char *const KEYWORDS[] = {
    "void", "bool", "_Bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double",
    "struct", "union", "enum", "typedef", "static", "extern", "inline", "register", "const", "volatile", "if",
    "else", "switch", "case", "default", "while", "do", "for", "break", "continue", "return", "goto",
    "sizeof", "asm", "__asm__", "__attribute__", "__kernel", "__global", "__shared", "__vector", "__matrix",
    "__unrolled", "__rolled", "__volatile__", "__restrict__",
    /* These are macros, except while a user's kernel is checked. */
    "FN", "GLOBAL", "SHARED", "UNROLLED", "ROLLED"};

token tw_take_token(parser *p) {
    const token read = *p->next;
    p->next += read.symbol->kind != END_OF_TEXT;
    p->t->at = read.at;
    return read;
}

void tw_reject_next(parser *p, const char *wanted) {
    const symbol *found = tw_take_token(p).symbol;
    if (found->kind == END_OF_TEXT) tw_reject(p->t, "expected %s, but the text ends", wanted);
    tw_reject(p->t, "expected %s before '%s'", wanted, found->spelling);
}

/* What is missing belongs after the last token, which may be lines before the next. */
void tw_expect(parser *p, const char *text) {
    if (!tw_accept(p, text)) tw_reject(p->t, "expected '%s' before '%s'", text, p->next->symbol->spelling);
}

symbol *tw_accept_name(parser *p) {
    return p->next->symbol->kind == WORD && !p->next->symbol->is_keyword ? tw_take_token(p).symbol : NULL;
}

void tw_declare(parser *p, const symbol *name, meaning **slot, meaning given) {
    const meaning *old = *slot;
    if (old && old->depth == p->depth && !(old->type && given.type && tw_same_type(old->type, given.type)))
        tw_reject(p->t, "'%s' is already declared", name->spelling);
    given.depth = p->depth, given.slot = slot, given.hidden = *slot, given.earlier = p->latest;
    given.header = p->header;
    p->latest = *slot = memcpy(tw_zeros(p->t, sizeof given), &given, sizeof given);
}

void tw_close_scope(parser *p) {
    p->depth--;
    for (; p->latest && p->latest->depth > p->depth; p->latest = p->latest->earlier)
        *p->latest->slot = p->latest->hidden;
}

void tw_allow_if_checking(parser *p, const char *what) {
    if (!tw_only_checks(p)) tw_reject(p->t, "%s cannot be translated for this device", what);
}

parser tw_open_parser(program *ir, const lexer *names, token_list tokens) {
    for (size_t i = 0; i < TW_COUNT(KEYWORDS); i++) tw_symbol(names, KEYWORDS[i])->is_keyword = true;
    return (parser){{ir->t, ir}, ir->t, tokens.items};
}

void tw_parse_declarations(parser *p) {
    while (p->next->symbol->kind != END_OF_TEXT)
        if (!tw_accept(p, ";")) tw_parse_declaration(p, NULL);
}

function *tw_parse(program *ir, const lexer *names, token_list tokens, const char *entry) {
    parser p = tw_open_parser(ir, names, tokens);
    tw_parse_declarations(&p);
    const symbol *name = tw_symbol(names, entry);
    function *kernel = name && name->meaning ? name->meaning->function : NULL;
    if (!kernel || !kernel->threads || !kernel->body) tw_reject(p.t, "there is no kernel '%s'", entry);
    return kernel;
}

bool tw_parse_condition(translation *t, token_list tokens) {
    program constants = {t}; /* without names, nothing is emitted */
    parser p = {{t, &constants}, t, tokens.items, .has_wide_integers = true};
    const bool holds = tw_parse_constant(&p) != 0;
    if (p.next->symbol->kind != END_OF_TEXT) tw_reject_next(&p, "the end of the line");
    return holds;
}
