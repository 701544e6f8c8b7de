#include "translate/parser.h"

node_list tw_parse_arguments(parser *p) {
    const location start = p->t->at;
    node_list arguments = {0};
    tw_expect(p, "(");
    while (!tw_accept(p, ")")) {
        if (arguments.count) tw_expect(p, ",");
        TW_PUSH(p->t, arguments, tw_parse_assignment(p));
    }
    p->t->at = start;
    return arguments;
}

static node *parse_name(parser *p, const symbol *name) {
    const meaning *known = name->meaning;
    const struct builtin *builtin = known || tw_only_checks(p) ? NULL : tw_find_builtin(name->spelling);
    if (builtin) return tw_call_builtin(&p->build, builtin, tw_parse_arguments(p));
    if (!known) tw_reject(p->t, "'%s' is not declared", name->spelling);
    if (known->type) tw_reject(p->t, "expected a value, not the type '%s'", name->spelling);
    tw_note_use(p, known);
    if (known->function && tw_only_checks(p)) return tw_parse_checked_call(p, known);
    return known->value ? tw_node(&p->build, *known->value)
                        : tw_call(&p->build, known->function, tw_parse_arguments(p));
}

/* In (f)(x), which a careful macro gives, the name moves up to its arguments. */
static void unwrap_function(parser *p) {
    token *at = p->next;
    const meaning *known = tw_is_next(p, "(") ? at[1].symbol->meaning : NULL;
    if (!known || !known->function || !tw_spells(at[2], ")")) return;
    const token name = at[1];
    at[1] = at[2], at[2] = name, at[0].written = at[1].written = "";
    p->next += 2;
}

static node *parse_primary(parser *p) {
    unwrap_function(p);
    const token_kind kind = p->next->symbol->kind;
    if (kind == NUMERAL || kind == CHARACTER) return tw_parse_literal(p);
    if (kind == STRING) return tw_parse_string(p);
    const symbol *name = tw_accept_name(p);
    if (name) return parse_name(p, name);
    if (!tw_accept(p, "(")) tw_reject_next(p, "an expression");
    node *inner = tw_parse_expression(p);
    tw_expect(p, ")");
    return inner;
}

static node *stepped(parser *p, token sign, node *target, bool is_postfix) {
    node *made =
        tw_update(&p->build, sign.symbol->spelling + 1, target, tw_whole_number(&p->build, tw_int_type(), 1));
    made->is_postfix = is_postfix;
    return made;
}

static node *parse_postfix(parser *p) {
    builder *b = &p->build;
    for (node *x = parse_primary(p);;) {
        if (tw_accept(p, "[")) {
            x = tw_prefix(b, "*", tw_infix(b, "+", x, tw_parse_expression(p)));
            tw_expect(p, "]");
        } else if (tw_is_next(p, ".") || tw_is_next(p, "->")) {
            if (tw_spells(tw_take_token(p), "->")) x = tw_prefix(b, "*", x);
            const symbol *name = tw_accept_name(p);
            if (!name) tw_reject_next(p, "a member's name");
            x = tw_member(b, x, name);
        } else if (tw_is_next(p, "++") || tw_is_next(p, "--")) {
            x = stepped(p, tw_take_token(p), x, true);
        } else {
            return x;
        }
    }
}

/* NULL unless a type in parentheses comes next. */
static const c_type *accept_enclosed_type(parser *p) {
    if (!tw_is_next(p, "(") || !tw_starts_type(p->next[1])) return NULL;
    tw_take_token(p);
    const c_type *type = tw_parse_type_name(p);
    tw_expect(p, ")");
    if (tw_is_next(p, "{")) tw_reject(p->t, "a compound literal is not in the dialect");
    return type;
}

static node *parse_unary(parser *p) {
    const token first = *p->next;
    const char *sign = first.symbol->spelling;
    const c_type *type;
    node *made;
    tw_descend(p->t);
    if (*sign && !sign[1] && strchr("+-!~*&", *sign)) {
        tw_take_token(p);
        made = tw_prefix(&p->build, sign, parse_unary(p));
    } else if (tw_accept(p, "++") || tw_accept(p, "--")) {
        made = stepped(p, first, parse_unary(p), false);
    } else if (tw_accept(p, "sizeof")) {
        if (!(type = accept_enclosed_type(p))) type = parse_unary(p)->type;
        tw_require_complete(p->t, type);
        made = tw_whole_number(&p->build, tw_integer_type(8, false), type->size);
    } else if ((type = accept_enclosed_type(p))) {
        made = tw_cast(&p->build, parse_unary(p), type);
    } else {
        made = parse_postfix(p);
    }
    tw_ascend(p->t);
    return made;
}

/* 0 for a token that is no infix operator. */
static int precedence(token sign) {
    static const char *const LEVELS[][4] = {
        {"||"},       {"&&"},     {"|"},          {"^"}, {"&"}, {"==", "!="}, {"<", ">", "<=", ">="},
        {"<<", ">>"}, {"+", "-"}, {"*", "/", "%"}};
    for (int level = 0; level < (int)TW_COUNT(LEVELS); level++)
        for (int i = 0; i < 4 && LEVELS[level][i]; i++)
            if (tw_spells(sign, LEVELS[level][i])) return level + 1;
    return 0;
}

static node *parse_infix(parser *p, int least) {
    node *left = parse_unary(p);
    for (int level; (level = precedence(*p->next)) >= least;) {
        const char *sign = tw_take_token(p).symbol->spelling;
        left = tw_infix(&p->build, sign, left, parse_infix(p, level + 1));
    }
    return left;
}

/* As in C++, the last part of a choice may be an assignment. */
node *tw_parse_assignment(parser *p) {
    node *made = parse_infix(p, 1);
    const symbol *sign = p->next->symbol;
    tw_descend(p->t);
    if (tw_accept(p, "?")) {
        node *first = tw_parse_expression(p);
        tw_expect(p, ":");
        made = tw_choice(&p->build, made, first, tw_parse_assignment(p));
    } else if (tw_accept(p, "=")) {
        made = tw_assign(&p->build, made, tw_parse_assignment(p));
    } else if (sign->kind == PUNCTUATION && strchr(sign->spelling, '=')) {
        const char *spelling = tw_take_token(p).symbol->spelling;
        const char infix[3] = {spelling[0], spelling[1] == '=' ? 0 : spelling[1]};
        made = tw_update(&p->build, infix, made, tw_parse_assignment(p));
    }
    tw_ascend(p->t);
    return made;
}

node *tw_parse_expression(parser *p) {
    node *made = tw_parse_assignment(p);
    while (tw_accept(p, ",")) made = tw_infix(&p->build, ",", made, tw_parse_assignment(p));
    return made;
}

int64_t tw_parse_constant(parser *p) {
    node *read = tw_value_of(&p->build, tw_parse_assignment(p));
    if (read->kind != NUMBER_NODE || !tw_is_whole(read->type)) tw_reject(p->t, "expected a constant integer");
    return (int64_t)tw_cast(&p->build, read, tw_integer_type(8, true))->value.bits;
}
