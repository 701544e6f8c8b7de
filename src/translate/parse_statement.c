/* Statements. `__unrolled` or `__rolled` may come before a loop. */
#include "translate/parser.h"

static node *open_block(parser *p) {
    tw_open_scope(p);
    p->frame = TW_NEW(p->t, frame, tw_new_record(p->t, "frame"));
    return tw_node(&p->build, (node){BLOCK_NODE, .frame = p->frame});
}

static node *close_block(parser *p, node *block, frame *outer) {
    tw_complete_record(block->frame->record);
    tw_close_scope(p);
    p->frame = outer;
    return block;
}

static node *parse_label(parser *p, const c_type *switched, node_list earlier) {
    node *value = tw_spells(tw_take_token(p), "case")
                      ? tw_whole_number(&p->build, switched, tw_parse_constant(p))
                      : NULL;
    tw_expect(p, ":");
    tw_spend(p->t, earlier.count);
    for (int i = 0; i < earlier.count; i++) {
        const node *other = earlier.items[i];
        if (other->kind == CASE_NODE &&
            (value && other->a ? tw_same(value->value, other->a->value) : value == other->a))
            tw_reject(p->t, "this switch has that label already");
    }
    return tw_node(&p->build, (node){CASE_NODE, .a = value});
}

static bool is_at_label(const parser *p) { return tw_is_next(p, "case") || tw_is_next(p, "default"); }

static bool is_at_target(const parser *p) {
    return p->next->symbol->kind == WORD && !p->next->symbol->is_keyword && tw_spells(p->next[1], ":");
}

static void parse_item(parser *p, node *block) {
    if (tw_starts_type(*p->next) && !is_at_target(p))
        tw_parse_declaration(p, &block->parts);
    else
        TW_PUSH(p->t, block->parts, tw_parse_statement(p));
}

/* A switch's block has the type of its labels. */
static node *parse_block(parser *p, const c_type *switched) {
    frame *outer = p->frame;
    tw_expect(p, "{");
    node *block = open_block(p);
    while (!tw_accept(p, "}")) {
        if (p->next->symbol->kind == END_OF_TEXT) tw_reject_next(p, "'}'");
        if (switched && is_at_label(p))
            TW_PUSH(p->t, block->parts, parse_label(p, switched, block->parts));
        else
            parse_item(p, block);
    }
    return close_block(p, block, outer);
}

static node *parse_enclosed(parser *p) {
    tw_expect(p, "(");
    node *inner = tw_parse_expression(p);
    tw_expect(p, ")");
    return inner;
}

static node *parse_if(parser *p) {
    node *made = tw_node(&p->build, (node){CHOICE_NODE, .a = tw_condition(&p->build, parse_enclosed(p))});
    made->b = tw_parse_statement(p);
    made->c = tw_accept(p, "else") ? tw_parse_statement(p) : NULL;
    return made;
}

static node *parse_switch(parser *p) {
    node *made = tw_node(&p->build, (node){SWITCH_NODE, .a = tw_promoted(&p->build, parse_enclosed(p))});
    if (!tw_is_whole(made->a->type))
        tw_reject(p->t, "a switch needs an integer, not '%s'", made->a->type->name);
    p->switches++;
    made->b =
        tw_only_checks(p) && !tw_is_next(p, "{") ? tw_parse_statement(p) : parse_block(p, made->a->type);
    p->switches--;
    return made;
}

static node *parse_loop_body(parser *p) {
    p->loops++;
    node *body = tw_parse_statement(p);
    p->loops--;
    return body;
}

static node *parse_for(parser *p, node *loop) {
    frame *outer = p->frame;
    node *block = open_block(p);
    tw_expect(p, "(");
    parse_item(p, block);
    loop->a = tw_condition(&p->build, tw_is_next(p, ";") ? tw_whole_number(&p->build, tw_int_type(), 1)
                                                         : tw_parse_expression(p));
    tw_expect(p, ";");
    loop->c = tw_is_next(p, ")") ? NULL : tw_parse_expression(p);
    tw_expect(p, ")");
    loop->b = parse_loop_body(p);
    TW_PUSH(p->t, block->parts, loop);
    return close_block(p, block, outer);
}

static node *parse_loop(parser *p, unrolling wanted) {
    node *loop = tw_node(&p->build, (node){LOOP_NODE, .unrolling = wanted});
    if (tw_accept(p, "for")) return parse_for(p, loop);
    if ((loop->is_postfix = tw_accept(p, "do"))) loop->b = parse_loop_body(p);
    tw_expect(p, "while");
    loop->a = tw_condition(&p->build, parse_enclosed(p));
    if (loop->is_postfix)
        tw_expect(p, ";");
    else
        loop->b = parse_loop_body(p);
    return loop;
}

/* UNROLLED(name, count) or ROLLED, which are no macros in a kernel that is only checked. */
static node *parse_counted(parser *p) {
    frame *outer = p->frame;
    node *block = open_block(p);
    tw_expect(p, "(");
    symbol *name = tw_accept_name(p);
    if (!name) tw_reject_next(p, "a name");
    const node *counter = tw_node(&p->build, (node){VARIABLE_NODE, .type = tw_int_type()});
    tw_declare(p, name, &name->meaning, (meaning){.value = counter});
    tw_expect(p, ",");
    tw_promoted(&p->build, tw_parse_assignment(p));
    tw_expect(p, ")");
    parse_loop_body(p);
    return close_block(p, block, outer);
}

/* Only the operands mean anything here. */
static void parse_asm(parser *p) {
    tw_allow_if_checking(p, "'asm'");
    p->next[-1].written = "TW_ASM";
    if (tw_accept(p, "volatile") || tw_accept(p, "__volatile__")) p->next[-1].written = "volatile";
    tw_expect(p, "(");
    while (!tw_accept(p, ")")) {
        if (tw_is_next(p, "("))
            parse_enclosed(p);
        else if (p->next->symbol->kind == STRING)
            tw_parse_string(p);
        else if (!tw_accept(p, ":"))
            tw_expect(p, ",");
    }
}

static void parse_goto(parser *p) {
    tw_allow_if_checking(p, "'goto'");
    if (!tw_accept_name(p)) tw_reject_next(p, "a label");
}

/* A label for goto, or a switch's that is not directly in its braces. */
static node *parse_labelled(parser *p) {
    const token label = tw_take_token(p);
    const bool is_of_switch = label.symbol->is_keyword;
    if (is_of_switch && !p->switches) tw_reject(p->t, "'%s' is outside any switch", label.symbol->spelling);
    tw_allow_if_checking(p, is_of_switch ? "a label that is not directly in the braces of its switch"
                                         : "a label for 'goto'");
    if (tw_spells(label, "case")) tw_parse_constant(p);
    tw_expect(p, ":");
    return tw_parse_statement(p);
}

static node *parse_return(parser *p) {
    const c_type *type = p->function->result;
    node *value = tw_is_next(p, ";") ? NULL : tw_parse_expression(p);
    if ((type->kind == VOID_TYPE) != (!value || value->type->kind == VOID_TYPE))
        tw_reject(p->t, "'%s' must return '%s'", p->function->name, type->name);
    if (type->kind != VOID_TYPE)
        value = tw_assign(
            &p->build, tw_node(&p->build, (node){VARIABLE_NODE, .type = type, .frame = &p->function->frame}),
            value);
    return tw_node(&p->build, (node){RETURN_NODE, .a = value});
}

/* Those that end in a semicolon. */
static node *parse_simple(parser *p) {
    if (tw_accept(p, "return")) return parse_return(p);
    if (tw_accept(p, "break")) {
        if (!p->loops && !p->switches) tw_reject(p->t, "'break' is outside any loop or switch");
        return tw_node(&p->build, (node){BREAK_NODE});
    }
    if (tw_accept(p, "continue")) {
        if (!p->loops) tw_reject(p->t, "'continue' is outside any loop");
        return tw_node(&p->build, (node){CONTINUE_NODE});
    }
    if (tw_accept(p, "goto"))
        parse_goto(p);
    else if (tw_accept(p, "asm") || tw_accept(p, "__asm__"))
        parse_asm(p);
    else if (!tw_is_next(p, ";"))
        return tw_parse_expression(p);
    return tw_whole_number(&p->build, tw_int_type(), 0);
}

node *tw_parse_statement(parser *p) {
    node *made;
    tw_descend(p->t);
    if (tw_is_next(p, "{")) {
        made = parse_block(p, NULL);
    } else if (tw_accept(p, "if")) {
        made = parse_if(p);
    } else if (tw_accept(p, "switch")) {
        made = parse_switch(p);
    } else if (is_at_label(p) || is_at_target(p)) {
        made = parse_labelled(p);
    } else if (tw_only_checks(p) && (tw_accept(p, "UNROLLED") || tw_accept(p, "ROLLED"))) {
        made = parse_counted(p);
    } else if (tw_accept(p, "__unrolled")) {
        made = parse_loop(p, UNROLL_ALWAYS);
    } else if (tw_accept(p, "__rolled")) {
        made = parse_loop(p, UNROLL_NEVER);
    } else if (tw_is_next(p, "for") || tw_is_next(p, "while") || tw_is_next(p, "do")) {
        made = parse_loop(p, UNROLL_IF_SHORT);
    } else {
        made = parse_simple(p);
        tw_expect(p, ";");
    }
    tw_ascend(p->t);
    return made;
}
