/* Obeys the lines that start with #. */
#include <stdlib.h>

#include "translate/parser.h"
#include "translate/preprocess.h"

static bool is_active(const preprocessor *p) {
    return p->conditions.count == 0 || p->conditions.items[p->conditions.count - 1].is_active;
}

static symbol *name_at(preprocessor *p, token_list line, int index) {
    if (index >= line.count || line.items[index].symbol->kind != WORD)
        tw_reject(p->t, "expected a macro's name");
    return line.items[index].symbol;
}

static bool holds(preprocessor *p, token_list line) {
    symbol *const truth[] = {tw_symbol(&p->source, "0"), tw_symbol(&p->source, "1")};
    const token end = {tw_symbol(&p->source, ""), p->t->at};
    token_list terms = {0};
    for (int i = 0; i < line.count; i++) {
        token next = line.items[i];
        if (tw_spells(next, "defined")) {
            const bool is_enclosed = i + 1 < line.count && tw_spells(line.items[i + 1], "(");
            next.symbol = truth[name_at(p, line, i + 1 + is_enclosed)->macro != NULL];
            i += is_enclosed ? 3 : 1;
            if (is_enclosed && (i >= line.count || !tw_spells(line.items[i], ")")))
                tw_reject(p->t, "expected ')'");
        }
        TW_PUSH(p->t, terms, next);
    }
    terms = tw_expand_macros(p, terms);
    for (int i = 0; i < terms.count; i++)
        if (terms.items[i].symbol->kind == WORD) terms.items[i].symbol = truth[0];
    TW_PUSH(p->t, terms, end);
    return tw_parse_condition(p->t, terms);
}

/* Returns false for a directive that is not one of #if's family. */
static bool obey_conditional(preprocessor *p, token name, token_list line) {
    const bool asks_for_macro = tw_spells(name, "ifdef") || tw_spells(name, "ifndef");
    if (asks_for_macro || tw_spells(name, "if")) {
        const condition opened = {name.at, .is_settled = !is_active(p)};
        TW_PUSH(p->t, p->conditions, opened);
    } else if (!tw_spells(name, "elif") && !tw_spells(name, "else") && !tw_spells(name, "endif")) {
        return false;
    }
    if (p->conditions.count == 0) tw_reject(p->t, "#%s without #if", name.symbol->spelling);
    if (tw_spells(name, "endif")) return p->conditions.count--, true;
    condition *open = &p->conditions.items[p->conditions.count - 1];
    if (open->has_else) tw_reject(p->t, "#%s after #else", name.symbol->spelling);
    open->has_else = tw_spells(name, "else");
    open->is_active = open->is_settled ? false
                      : asks_for_macro ? !name_at(p, line, 0)->macro == tw_spells(name, "ifndef")
                                       : open->has_else || holds(p, line);
    open->is_settled |= open->is_active;
    return true;
}

static void set_line(preprocessor *p, token_list line) {
    enum { LAST_LINE = 1 << 30 };
    const long number = line.count ? strtol(line.items[0].symbol->spelling, NULL, 10) : 0;
    if (number < 1 || number > LAST_LINE) tw_reject(p->t, "#line needs a number from 1 to %d", LAST_LINE);
    p->source.at.line = (int)number - 1;
    if (line.count < 2 || line.items[1].symbol->kind != STRING) return;
    const char *quoted = line.items[1].symbol->spelling;
    p->source.at.file = memcpy(tw_zeros(p->t, strlen(quoted)), quoted + 1, strlen(quoted) - 2);
}

/* It is only a hint, so one with more than a plain count is dropped. */
static void note_unrolling(preprocessor *p, token_list line) {
    if (line.count == 1) p->unrolling = "";
    if (line.count == 2 && line.items[1].symbol->kind == NUMERAL)
        p->unrolling = line.items[1].symbol->spelling;
}

static void obey(preprocessor *p, token name) {
    const char *rest = p->source.next;
    token_list line = {0};
    while (!tw_is_at_line_end(&p->source)) TW_PUSH(p->t, line, tw_lex(&p->source));
    p->t->at = name.at;
    if (obey_conditional(p, name, line) || !is_active(p)) return;
    if (tw_spells(name, "define"))
        name_at(p, line, 0), tw_define_macro(p, line);
    else if (tw_spells(name, "undef"))
        name_at(p, line, 0)->macro = NULL;
    else if (tw_spells(name, "line"))
        set_line(p, tw_expand_macros(p, line));
    else if (tw_spells(name, "error"))
        tw_reject(p->t, "#error%.*s", (int)strcspn(rest, "\n"), rest);
    else if (tw_spells(name, "pragma") && line.count && tw_spells(line.items[0], "unroll"))
        note_unrolling(p, tw_expand_macros(p, line));
    else if (!tw_spells(name, "pragma") && !tw_spells(name, "warning"))
        tw_reject(p->t, "#%s is not in the dialect", name.symbol->spelling);
}

token tw_next_in_source(preprocessor *p) {
    for (;;) {
        token next = tw_lex(&p->source);
        tw_spend(p->t, 1);
        if (next.starts_line && tw_spells(next, "#")) {
            if (!tw_is_at_line_end(&p->source)) obey(p, tw_lex(&p->source));
        } else if (next.symbol->kind == END_OF_TEXT && p->conditions.count) {
            p->t->at = p->conditions.items[p->conditions.count - 1].at;
            tw_reject(p->t, "#if without #endif");
        } else if (is_active(p)) {
            next.unrolling = p->unrolling, p->unrolling = NULL;
            return next;
        }
    }
}

token_list tw_preprocess(preprocessor *p, const char *text) {
    token_list tokens = {0};
    p->source = tw_open_lexer(p->t, text);
    do TW_PUSH(p->t, tokens, tw_next_expanded(p));
    while (tokens.items[tokens.count - 1].symbol->kind != END_OF_TEXT);
    return tokens;
}
