/* Defines and expands macros. An expansion is pushed back in front of the input, and read again. */
#include <stdio.h>

#include "translate/preprocess.h"

typedef struct argument {
    token_list given, expanded;
} argument;

static token made_of(preprocessor *p, const char *text) {
    return (token){tw_symbol(&p->source, text), p->t->at};
}

/* Returns how many of the line's tokens come before the body. */
static int read_parameters(preprocessor *p, token_list line, macro *made) {
    if (line.count > 2 && tw_spells(line.items[2], ")")) return 3;
    for (int i = 2; i + 1 < line.count && !made->is_variadic; i += 2) {
        made->is_variadic = tw_spells(line.items[i], "...");
        const token name = made->is_variadic ? made_of(p, "__VA_ARGS__") : line.items[i];
        if (name.symbol->kind != WORD || made->parameters.count == TW_MOST_PARAMETERS) break;
        TW_PUSH(p->t, made->parameters, name);
        if (tw_spells(line.items[i + 1], ")")) return i + 2;
        if (!tw_spells(line.items[i + 1], ",")) break;
    }
    tw_reject(p->t, "a macro's parameters must be up to %d names, in parentheses", TW_MOST_PARAMETERS);
}

void tw_define_macro(preprocessor *p, token_list line) {
    macro *made = tw_zeros(p->t, sizeof *made);
    made->takes_arguments = line.count > 1 && tw_spells(line.items[1], "(") && !line.items[1].follows_space;
    const int head = made->takes_arguments ? read_parameters(p, line, made) : 1;
    made->body = (token_list){line.items + head, line.count - head};
    if (head < line.count &&
        (tw_spells(line.items[head], "##") || tw_spells(line.items[line.count - 1], "##")))
        tw_reject(p->t, "## needs a token on each side");
    line.items[0].symbol->macro = made;
}

/* ---- The input ---- */

static void push_back(preprocessor *p, token_list tokens) {
    tw_spend(p->t, tokens.count);
    for (int i = tokens.count - 1; i >= 0; i--) TW_PUSH(p->t, p->pending, (pending){tokens.items[i]});
}

static token next_token(preprocessor *p) {
    while (p->pending.count) {
        pending top = p->pending.items[--p->pending.count];
        if (!top.ends) {
            top.token.is_spent |= top.token.symbol->macro && top.token.symbol->macro->is_expanding;
            return top.token;
        }
        top.ends->is_expanding = false;
    }
    return tw_next_in_source(p);
}

static argument *read_arguments(preprocessor *p, const macro *called, token name) {
    const int wanted = called->parameters.count;
    argument *arguments = tw_zeros(p->t, (size_t)(wanted + 1) * sizeof *arguments);
    int commas = 0;
    for (int depth = 1;;) {
        const token next = next_token(p);
        p->t->at = name.at;
        if (next.symbol->kind == END_OF_TEXT)
            tw_reject(p->t, "the arguments of the macro '%s' never end", name.symbol->spelling);
        depth += tw_spells(next, "(") - tw_spells(next, ")");
        if (depth == 0) break;
        if (depth == 1 && tw_spells(next, ",") && !(called->is_variadic && commas == wanted - 1))
            commas++;
        else if (commas <= wanted)
            TW_PUSH(p->t, arguments[commas].given, next);
    }
    const int count = wanted == 0 && commas == 0 ? arguments->given.count > 0 : commas + 1;
    if (count > wanted || count < wanted - called->is_variadic)
        tw_reject(p->t, "the macro '%s' takes %d arguments, not %d", name.symbol->spelling, wanted, count);
    return arguments;
}

/* ---- Substitution ---- */

static argument *argument_named(const macro *called, argument *arguments, int index) {
    for (int i = 0; index < called->body.count && i < called->parameters.count; i++)
        if (called->parameters.items[i].symbol == called->body.items[index].symbol) return &arguments[i];
    return NULL;
}

static token stringized(preprocessor *p, token_list tokens) {
    TW_LIST(char) text = {0};
    TW_PUSH(p->t, text, '"');
    for (int i = 0; i < tokens.count; i++) {
        if (i > 0 && tokens.items[i].follows_space) TW_PUSH(p->t, text, ' ');
        for (const char *c = tokens.items[i].symbol->spelling; *c; c++) {
            if (*c == '"' || *c == '\\') TW_PUSH(p->t, text, '\\');
            TW_PUSH(p->t, text, *c);
        }
    }
    TW_PUSH(p->t, text, '"');
    TW_PUSH(p->t, text, 0);
    return made_of(p, text.items);
}

static token pasted(preprocessor *p, token left, token right) {
    const char *first = left.symbol->spelling, *second = right.symbol->spelling;
    char *text = tw_zeros(p->t, strlen(first) + strlen(second) + 1);
    stpcpy(stpcpy(text, first), second);
    const token both = made_of(p, text);
    if (!both.symbol) tw_reject(p->t, "pasting '%s' and '%s' does not make a token", first, second);
    return both;
}

/* The body's own tokens take the location of the macro's name, and arguments keep theirs. */
static token_list substituted(preprocessor *p, const macro *called, argument *arguments, location at) {
    token_list result = {0};
    int run_start = 0; /* of the tokens that come from one chain of ## */
    for (int i = 0; i < called->body.count; i++) {
        const bool joins = i > 0 && tw_spells(called->body.items[i], "##") && i + 1 < called->body.count;
        token own = called->body.items[i += joins];
        token_list piece = {&own, 1};
        argument *named = argument_named(called, arguments, i);
        p->t->at = own.at = at;
        if (!joins) run_start = result.count;
        if (tw_spells(own, "#") && (named = argument_named(called, arguments, i + 1))) {
            own = stringized(p, named->given), i++;
        } else if (named &&
                   (joins || (i + 1 < called->body.count && tw_spells(called->body.items[i + 1], "##")))) {
            piece = named->given;
        } else if (named) {
            if (!named->expanded.items) named->expanded = tw_expand_macros(p, named->given);
            piece = named->expanded;
        }
        for (int j = 0; j < piece.count; j++) {
            token next = piece.items[j];
            if (j == 0 && result.count > run_start) next = pasted(p, result.items[--result.count], next);
            TW_PUSH(p->t, result, next);
        }
    }
    return result;
}

static token line_of(preprocessor *p, token name) {
    char digits[16];
    snprintf(digits, sizeof digits, "%d", name.at.line);
    name.symbol = tw_symbol(&p->source, digits);
    return name;
}

token tw_next_expanded(preprocessor *p) {
    for (;;) {
        const token name = next_token(p);
        macro *called = name.symbol->macro;
        if (tw_spells(name, "__LINE__")) return line_of(p, name);
        if (!called || name.is_spent) return name;
        argument *arguments = NULL;
        if (called->takes_arguments) {
            token next = next_token(p);
            if (!tw_spells(next, "(")) return push_back(p, (token_list){&next, 1}), name;
            arguments = read_arguments(p, called, name);
        }
        const token_list expansion = substituted(p, called, arguments, name.at);
        called->is_expanding = true;
        TW_PUSH(p->t, p->pending, (pending){.ends = called});
        push_back(p, expansion);
    }
}

token_list tw_expand_macros(preprocessor *p, token_list given) {
    token_list result = {0};
    token next = made_of(p, "");
    tw_descend(p->t);
    push_back(p, (token_list){&next, 1});
    push_back(p, given);
    while ((next = tw_next_expanded(p)).symbol->kind != END_OF_TEXT) TW_PUSH(p->t, result, next);
    tw_ascend(p->t);
    return result;
}
