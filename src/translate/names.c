/* Finds what the names in a user's kernel stand for. kernels/user/names.h explains its declarations. */
#include "translate/parser.h"

enum { TILE_UNIT = 16, LONGEST_SIDE = 256 };

static bool is_named(member parameter, const char *name) {
    return parameter.name && strcmp(parameter.name->spelling, name) == 0;
}

void tw_declare_overload(parser *p, symbol *name, function read) {
    read.written = tw_accept(p, "=") ? tw_take_token(p).symbol->spelling : read.name;
    read.takes_room = read.parameters.count && is_named(read.parameters.items[0], "room");
    if (read.takes_room) read.parameters.items++, read.parameters.count--;
    function *made = memcpy(tw_zeros(p->t, sizeof read), &read, sizeof read);
    function *last = name->meaning ? name->meaning->function : NULL;
    while (last && last->overload) last = last->overload;
    if (last)
        last->overload = made;
    else
        tw_declare(p, name, &name->meaning, (meaning){.function = made});
}

void tw_note_use(parser *p, const meaning *known) {
    if (!known->header) return;
    usage *used = p->t->usage;
    token *name = p->next - 1;
    name->written = name->symbol->spelling;
    for (int i = 0; i < used->headers.count; i++)
        if (used->headers.items[i].written == known->header) return;
    TW_PUSH(p->t, used->headers, ((token){name->symbol, name->at, .written = known->header}));
}

/* A C compiler's own limit misses an array whose size is a const variable, if it takes that for a size that
 * varies: see kernels/user/extents.h. */
void tw_note_variable(parser *p, const c_type *type) {
    usage *used = p->t->usage;
    if (used && used->most_variable_bytes && (used->variable_bytes += type->size) > used->most_variable_bytes)
        tw_reject(p->t, "a thread's variables are too large; the limit is %d bytes",
                  used->most_variable_bytes);
}

/* Pointers must be of the very type. If `widens`, C's usual conversions must lead to each number's. */
static bool can_take(const function *called, node_list arguments, bool widens) {
    bool fits = arguments.count == called->parameters.count;
    for (int i = 0; fits && i < arguments.count; i++) {
        const c_type *given = arguments.items[i]->type, *wanted = called->parameters.items[i].type;
        fits = tw_is_number(given) && tw_is_number(wanted)
                   ? !widens || is_named(called->parameters.items[i], "lane") ||
                         tw_common_type(given, wanted) == wanted
                   : tw_same_type(given, wanted) && given->space == wanted->space;
    }
    return fits;
}

static function *choose_overload(parser *p, function *first, node_list arguments) {
    if (!first->overload) return first;
    for (int i = 0; i < arguments.count; i++) arguments.items[i] = tw_value_of(&p->build, arguments.items[i]);
    for (int widens = 1; widens >= 0; widens--)
        for (function *each = first; each; each = each->overload)
            if (can_take(each, arguments, widens)) return each;
    if (arguments.count != first->parameters.count) return first;
    tw_reject(p->t, "'%s' cannot take arguments of these types", first->name);
}

static void check_sides(parser *p, const function *called, node_list arguments) {
    for (int i = 0; i < arguments.count; i++) {
        const member parameter = called->parameters.items[i];
        if (!is_named(parameter, "rows") && !is_named(parameter, "cols")) continue;
        const node *side = arguments.items[i];
        if (side->kind != NUMBER_NODE || side->value.bits - 1 >= LONGEST_SIDE || side->value.bits % TILE_UNIT)
            tw_reject(p->t, "the %s of '%s' must be a constant multiple of %d, from %d to %d",
                      parameter.name->spelling, called->name, TILE_UNIT, TILE_UNIT, LONGEST_SIDE);
    }
}

node *tw_parse_checked_call(parser *p, const meaning *known) {
    token *name = p->next - 1;
    const node_list arguments = tw_parse_arguments(p);
    function *called = choose_overload(p, known->function, arguments);
    node *call = tw_call(&p->build, called, arguments);
    name->written = called->written;
    if (called->takes_room || !called->written) name[1].room = PASSES_ROOM;
    p->t->usage->takes_room |= called->takes_room;
    if (called->written)
        check_sides(p, called, arguments);
    else if (p->function)
        TW_PUSH(p->t, p->function->calls, call);
    return called->is_constant ? tw_whole_number(&p->build, tw_int_type(), TILE_UNIT) : call;
}

void tw_check_calls(parser *p, function *caller) {
    tw_descend(p->t);
    caller->is_running = true;
    for (int i = 0; i < caller->calls.count; i++) {
        function *called = caller->calls.items[i]->function;
        p->t->at = caller->calls.items[i]->at;
        if (called->is_running)
            tw_reject(p->t, "'%s' calls itself, and recursion is not in the dialect", called->name);
        if (!called->body) tw_reject(p->t, "'%s' is declared but never defined", called->name);
        if (!called->is_checked) tw_check_calls(p, called);
    }
    caller->is_running = false, caller->is_checked = true;
    tw_ascend(p->t);
}
