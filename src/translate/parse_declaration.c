/* Variables, their initializers, typedefs and functions. */
#include "translate/parser.h"

/* ---- Initializers ---- */

/* A variable starts as zeros, and each value given becomes an assignment to a part of it. */
typedef struct initializer {
    parser *p;
    node *variable;
    node_list *statements;
    node *waiting; /* a value that was read to learn its type */
} initializer;

static void parse_part(initializer *in, const c_type *type, int offset);

static bool has_more(initializer *in) {
    parser *p = in->p;
    return tw_is_next(p, ",") && !tw_spells(p->next[1], "}") && tw_accept(p, ",");
}

/* The member that `.name =` picks, which as in C++ is `first` or a later one. Without a name it is `first`.
 */
static int designated(initializer *in, const c_type *type, int first) {
    if (in->waiting || !tw_accept(in->p, ".")) return first;
    const symbol *name = tw_take_token(in->p).symbol;
    tw_expect(in->p, "=");
    for (int i = first; i < type->members.count; i++)
        if (type->members.items[i].name == name) return i;
    tw_reject(in->p->t, "'%s' has no member '%s' after those given", type->name, name->spelling);
}

/* Returns how many members or elements were given. */
static int parse_parts(initializer *in, const c_type *type, int offset) {
    const int most = type->kind == ARRAY_TYPE                      ? type->count
                     : type->kind != RECORD_TYPE || type->is_union ? 1
                                                                   : type->members.count;
    int count = 0;
    do {
        if (type->kind == ARRAY_TYPE && (count + 1) * (int64_t)type->target->size > TW_MOST_LOCAL_BYTES)
            break;
        count = designated(in, type, count);
        const member part = type->kind == RECORD_TYPE ? type->members.items[count]
                            : type->kind == ARRAY_TYPE
                                ? (member){NULL, type->target, count * type->target->size}
                                : (member){NULL, type, 0};
        parse_part(in, part.type, offset + part.offset);
    } while ((++count < most || !most) && has_more(in));
    return count;
}

/* After the opening brace. */
static int parse_list(initializer *in, const c_type *type, int offset) {
    const int count = tw_is_next(in->p, "}") ? 0 : parse_parts(in, type, offset);
    if (has_more(in)) tw_reject(in->p->t, "too many values for '%s'", type->name);
    tw_accept(in->p, ",");
    tw_expect(in->p, "}");
    return count;
}

/* Without braces of its own, an aggregate takes as many values from the list as it has room for. */
static void parse_part(initializer *in, const c_type *type, int offset) {
    parser *p = in->p;
    tw_descend(p->t);
    if (!in->waiting && tw_accept(p, "{")) {
        parse_list(in, type, offset);
    } else {
        if (!in->waiting) in->waiting = tw_parse_assignment(p);
        if (tw_is_aggregate(type) && (type != in->waiting->type || type->kind == ARRAY_TYPE)) {
            parse_parts(in, type, offset);
        } else {
            node *part =
                tw_node(&p->build, (node){MEMBER_NODE, .type = type, .a = in->variable, .offset = offset});
            TW_PUSH(p->t, *in->statements, tw_assign(&p->build, part, in->waiting));
            in->waiting = NULL;
        }
    }
    tw_ascend(p->t);
}

static void place_variable(parser *p, symbol *name, node *variable) {
    variable->offset = tw_add_member(p->t, p->frame->record, name, variable->type);
    tw_declare(p, name, &name->meaning, (meaning){.value = variable});
    tw_note_variable(p, variable->type);
}

static void parse_variable(parser *p, specifiers given, declarator declared, node_list *statements) {
    if (tw_reads_language(p)) {
        const node *number = tw_cast(&p->build, tw_whole_number(&p->build, tw_int_type(), 1), declared.type);
        tw_declare(p, declared.name, &declared.name->meaning, (meaning){.value = number});
        return;
    }
    if (declared.space)
        tw_reject(p->t, "'%s' is a thread's own; GLOBAL and SHARED are for pointers",
                  declared.name->spelling);
    if (!statements || (given.is_static && !declared.is_const))
        tw_reject(p->t, "'%s' would outlive a thread; the dialect has only local variables",
                  declared.name->spelling);
    /* An array may take its size from its initializer, and its place in the frame only then. */
    const bool is_open = declared.type->kind == ARRAY_TYPE && !declared.type->count && tw_is_next(p, "=");
    node *variable = tw_node(&p->build, (node){VARIABLE_NODE, .type = declared.type, .frame = p->frame});
    if (!is_open) place_variable(p, declared.name, variable);
    initializer in = {p, variable, statements};
    int count = 0;
    if (tw_accept(p, "=") && tw_accept(p, "{")) {
        count = parse_list(&in, declared.type, 0);
    } else if (declared.type->kind == ARRAY_TYPE && p->next->symbol->kind == STRING) {
        count = tw_parse_string(p)->type->count;
    } else if (tw_spells(p->next[-1], "=")) {
        node *assignment = tw_assign(&p->build, variable, tw_parse_assignment(p));
        TW_PUSH(p->t, *statements, assignment);
        if (declared.is_const && assignment->b->kind == NUMBER_NODE) variable->a = assignment->b;
    }
    variable->is_read_only = declared.is_const;
    if (!is_open) return;
    variable->type = tw_array_of(p->t, declared.type->target, count);
    place_variable(p, declared.name, variable);
}

/* ---- Functions ---- */

static void parse_parameters(parser *p, function *made) {
    if (tw_is_next(p, "void") && tw_spells(p->next[1], ")")) tw_take_token(p);
    while (!tw_accept(p, ")")) {
        if (made->parameters.count) tw_expect(p, ",");
        if (made->parameters.count == TW_MOST_PARAMETERS)
            tw_reject(p->t, "a function has at most %d parameters", TW_MOST_PARAMETERS);
        const specifiers given = tw_parse_specifiers(p);
        const declarator each = tw_parse_declarator(p, given);
        const c_type *type =
            each.type->kind == ARRAY_TYPE ? tw_pointer_to(p->t, each.type->target, each.space) : each.type;
        TW_PUSH(p->t, made->parameters,
                ((member){each.name, type, tw_add_member(p->t, made->frame.record, each.name, type)}));
    }
    tw_complete_record(made->frame.record);
}

static bool have_one_signature(const function *a, const function *b) {
    bool is_same = tw_same_type(a->result, b->result) && a->parameters.count == b->parameters.count;
    for (int i = 0; is_same && i < a->parameters.count; i++)
        is_same = tw_same_type(a->parameters.items[i].type, b->parameters.items[i].type);
    return is_same;
}

static void parse_body(parser *p, function *defined) {
    tw_open_scope(p);
    for (int i = 0; i < defined->parameters.count; i++) {
        const member each = defined->parameters.items[i];
        const node variable = {VARIABLE_NODE, .type = each.type, .offset = each.offset,
                               .frame = &defined->frame};
        if (each.name)
            tw_declare(p, each.name, &each.name->meaning, (meaning){.value = tw_node(&p->build, variable)});
    }
    p->function = defined;
    defined->body = tw_parse_statement(p);
    p->function = NULL;
    tw_close_scope(p);
    if (strcmp(defined->name, "tw_divide_f32") == 0) p->build.dividers[0] = defined;
    if (strcmp(defined->name, "tw_divide_f64") == 0) p->build.dividers[1] = defined;
}

/* Returns whether it had a body. */
static bool parse_function(parser *p, specifiers given, declarator declared) {
    symbol *name = declared.name;
    function read = {name->spelling, declared.type, {tw_new_record(p->t, "frame")}, .threads = given.threads};
    if (read.result->kind == ARRAY_TYPE) tw_reject(p->t, "a function cannot return an array");
    if (read.result->kind != VOID_TYPE) tw_add_member(p->t, read.frame.record, NULL, read.result);
    p->next[-1].room = DECLARES_ROOM;
    parse_parameters(p, &read);
    if (tw_reads_language(p)) {
        read.is_constant = declared.is_const;
        tw_declare_overload(p, name, read);
        return false;
    }
    function *known = name->meaning && name->meaning->depth == p->depth ? name->meaning->function : NULL;
    if (!known || !have_one_signature(known, &read) || (known->body && tw_is_next(p, "{"))) {
        known = memcpy(tw_zeros(p->t, sizeof read), &read, sizeof read);
        tw_declare(p, name, &name->meaning, (meaning){.function = known});
    }
    if (!tw_is_next(p, "{")) return false;
    *known = read;
    parse_body(p, known);
    return true;
}

void tw_parse_declaration(parser *p, node_list *statements) {
    const specifiers given = tw_parse_specifiers(p);
    if (tw_accept(p, ";")) return;
    do {
        const declarator each = tw_parse_declarator(p, given);
        if (!each.name) tw_reject_next(p, "a name");
        if (given.is_typedef)
            tw_declare(p, each.name, &each.name->meaning,
                       (meaning){each.type, .is_const = each.is_const, .space = each.space});
        else if (statements || !tw_accept(p, "("))
            parse_variable(p, given, each, statements);
        else if (parse_function(p, given, each))
            return;
    } while (tw_accept(p, ","));
    tw_expect(p, ";");
}
