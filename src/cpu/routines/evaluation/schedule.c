/* Orders an evaluation's nodes into passes, and lends each a room for as long as it is needed. */
#include <string.h>

#include "cpu/routines/evaluation/evaluation.h"

typedef struct scheduler {
    const tw_problem *problem;
    tw_schedule *made;
    bool swap;
    tw_keeping keeping;
    int count; /* of instructions */
    tw_rounds rounds;
    bool is_used[TW_MAX_NODES], is_costly[TW_MAX_NODES], is_computed[TW_MAX_NODES], is_kept[TW_MAX_NODES];
} scheduler;

/* ---- What each node is ---- */

static int variation_of(const tw_view *view) {
    int varies = (view->row[0] ? TW_BY_ROW : 0) | (view->col[0] ? TW_BY_COL : 0);
    for (int axis = 0; axis < TW_AXES; axis++) varies |= view->row[axis] ? TW_BY_BAND : 0;
    return varies;
}

static bool is_contiguous(const scheduler *s, const tw_view *view) {
    return (s->swap && view->row[0] ? view->row[0] : view->col[0]) == 1;
}

static void classify(scheduler *s) {
    const tw_problem *problem = s->problem;
    uint8_t *varies = s->made->varies;
    for (int i = 0; i < problem->node_count; i++) {
        const tw_node *node = &problem->nodes[i];
        const tw_view *view = node->op == TW_OP_INPUT ? &problem->views[node->value] : NULL;
        varies[i] = view && !view->is_scalar ? variation_of(view) : 0;
        s->is_costly[i] =
            view ? tw_is_in_memory(view) && !is_contiguous(s, view) : tw_op_needs_floats(node->op);
        for (int j = 0; j < tw_op_arity(node->op); j++)
            varies[i] |= varies[node->arguments[j]], s->is_costly[i] |= s->is_costly[node->arguments[j]];
        if (tw_op_reduces(node->op)) varies[i] = TW_BY_ROW | TW_BY_BAND;
        s->is_costly[i] &= (varies[i] & TW_BY_COL) != 0;
        s->is_used[i] = s->is_computed[i] = s->is_kept[i] = false;
        if (varies[i] & TW_BY_COL) s->made->word = (int)tw_max(s->made->word, TYPE_BYTES(node->type));
    }
    for (int output = TW_OUT; output <= TW_OUT2; output++)
        if (problem->views[output].type && !tw_copied_slot(problem, output))
            s->is_used[tw_result_node(problem, output)] = true;
    for (int i = problem->node_count - 1; i >= 0; i--) {
        const tw_node *node = &problem->nodes[i];
        if (!s->is_used[i] || (tw_op_reduces(node->op) && problem->n == 0)) continue;
        for (int j = 0; j < tw_op_arity(node->op); j++) s->is_used[node->arguments[j]] = true;
    }
}

/* The node whose arguments an instruction reads, or NULL. */
static const tw_node *reader_of(const tw_problem *problem, tw_instruction instruction) {
    const tw_node *node = &problem->nodes[instruction.node];
    if (instruction.action == TW_RECALL || instruction.action == TW_CONCLUDE) return NULL;
    return node;
}

static bool fills_patch(const scheduler *s, int index) {
    const int ways = TW_BY_COL | (s->swap || s->problem->m_axes[0] > 1 ? TW_BY_ROW : 0);
    return (s->made->varies[index] & ways) == ways;
}

static bool may_link(const scheduler *s, tw_instruction instruction) {
    enum { SHORT_LINE = 64 }; /* elements, too few to pay for interpreting links */
    const tw_node *node = &s->problem->nodes[instruction.node];
    if (node->type != TW_F32 || (s->swap ? s->problem->m_axes[0] : s->problem->n) < SHORT_LINE) return false;
    if (instruction.action == TW_REDUCE)
        return !s->swap && tw_op_sums(node->op) && fills_patch(s, node->arguments[0]);
    return instruction.action == TW_COMPUTE && node->op >= TW_OP_DIVIDE && node->op <= TW_OP_MULTIPLY &&
           fills_patch(s, instruction.node);
}

/* One link from an input, which is quicker to follow again than a room is to write and read. */
static bool is_trivial(const scheduler *s, int index) {
    const tw_node *node = &s->problem->nodes[index];
    if (!may_link(s, (tw_instruction){index, TW_COMPUTE}) || s->is_costly[index]) return false;
    for (int j = 0; j < 2; j++)
        if (s->problem->nodes[node->arguments[j]].op == TW_OP_INPUT &&
            !(s->made->varies[node->arguments[!j]] & TW_BY_COL))
            return true;
    return false;
}

/* ---- Passes ---- */

static tw_instruction computation_of(const scheduler *s, int index) {
    const int changes = TW_BY_BAND | (s->keeping == TW_KEEP_ALL ? 0 : TW_BY_COL);
    const bool is_once = s->problem->m > 1 && !(s->made->varies[index] & changes);
    return (tw_instruction){index, is_once ? TW_COMPUTE_ONCE : TW_COMPUTE};
}

static void add_for_rows(scheduler *s, int pass) {
    for (int i = 0; i < s->problem->node_count; i++)
        if (s->is_used[i] && !(s->made->varies[i] & TW_BY_COL) && s->rounds.waits[i] == pass)
            s->made->instructions[s->count++] = tw_op_reduces(s->problem->nodes[i].op)
                                                    ? (tw_instruction){i, TW_CONCLUDE}
                                                    : computation_of(s, i);
}

/* Works back from the pass's results, and then puts the instructions in order. */
static void add_for_patches(scheduler *s, int pass) {
    const tw_problem *problem = s->problem;
    tw_instruction *added = s->made->instructions + s->count;
    bool is_wanted[TW_MAX_NODES] = {0};
    for (int output = TW_OUT; pass == s->rounds.count && output <= TW_OUT2; output++)
        if (tw_has_output(problem, output, true) && !tw_copied_slot(problem, output))
            is_wanted[tw_result_node(problem, output)] = true;
    int count = 0;
    for (int i = problem->node_count - 1; i >= 0; i--) {
        if (tw_op_reduces(problem->nodes[i].op) && s->rounds.waits[i] == pass + 1) {
            added[count] = (tw_instruction){i, TW_REDUCE};
        } else if (!is_wanted[i] || !(s->made->varies[i] & TW_BY_COL) ||
                   (s->is_computed[i] && s->keeping == TW_KEEP_ALL && !is_trivial(s, i))) {
            continue;
        } else if (s->is_computed[i] && s->is_costly[i] && s->keeping == TW_KEEP_COSTLY) {
            added[count] = (tw_instruction){i, TW_RECALL}, s->is_kept[i] = true;
        } else {
            added[count] = computation_of(s, i), s->is_computed[i] = true;
        }
        const tw_node *reader = reader_of(problem, added[count++]);
        for (int j = 0; reader && j < tw_op_arity(reader->op); j++) is_wanted[reader->arguments[j]] = true;
    }
    for (int i = 0; i < count / 2; i++) {
        const tw_instruction early = added[count - 1 - i];
        added[count - 1 - i] = added[i], added[i] = early;
    }
    s->count += count;
}

/* ---- Chains ---- */

static bool reads(const scheduler *s, int at, int index) {
    const tw_node *reader = reader_of(s->problem, s->made->instructions[at]);
    for (int j = 0; reader && j < tw_op_arity(reader->op); j++)
        if (reader->arguments[j] == index) return true;
    return false;
}

/* The first instruction after `at` that reads a node's present values, `count` if only an output does, or -1.
 */
static int next_reader(const scheduler *s, int index, int at) {
    for (int i = at + 1; i < s->count; i++) {
        if (s->made->instructions[i].node == index) return -1;
        if (reads(s, i, index)) return i;
    }
    for (int output = TW_OUT; output <= TW_OUT2; output++)
        if (s->problem->views[output].type && tw_result_node(s->problem, output) == index) return s->count;
    return -1;
}

/* Only links convert as they read. */
static bool may_point(const scheduler *s, int at) {
    const tw_instruction instruction = s->made->instructions[at];
    const tw_node *node = &s->problem->nodes[instruction.node];
    if (instruction.action != TW_COMPUTE || node->op != TW_OP_INPUT || s->is_kept[instruction.node])
        return false;
    const tw_view *view = &s->problem->views[node->value];
    if (!tw_is_in_memory(view) || !view->col[0] || !is_contiguous(s, view)) return false;
    if (view->type == node->type) return true;
    if (s->swap || !tw_suits_links(view->type, s->problem->n)) return false;
    for (int i = at; (i = next_reader(s, instruction.node, i)) >= 0;)
        if (i == s->count || !may_link(s, s->made->instructions[i])) return false;
    return true;
}

/* Instructions that write no room of a chain's may come between its links. */
static void link_patch(scheduler *s, int first, int end) {
    int last = -1, links = 0;
    for (int at = first; at < end; at++) {
        tw_instruction *instruction = &s->made->instructions[at];
        if (may_point(s, at)) instruction->action = TW_POINT;
        instruction->is_link = may_link(s, *instruction);
        if (instruction->is_link && last >= 0 && links + 2 <= TW_MOST_LINKS) {
            tw_instruction *before = &s->made->instructions[last];
            instruction->continues = reads(s, at, before->node);
            before->is_fleeting =
                instruction->continues && !s->is_kept[before->node] && next_reader(s, before->node, at) < 0;
        }
        if (instruction->is_link) links = (instruction->continues ? links : 1) + 2;
        if (tw_does_work(*instruction))
            last = instruction->is_link && instruction->action != TW_REDUCE ? at : -1;
    }
}

/* ---- Rooms ---- */

/* Only these rooms are lent again: the others hold what outlasts a patch. */
static bool is_passing(tw_instruction instruction) {
    return instruction.action == TW_COMPUTE && !instruction.is_fleeting && instruction.room_kind & TW_BY_COL;
}

static void lend_rooms(scheduler *s) {
    tw_instruction homes[TW_MAX_NODES],
        vacant[TW_MAX_NODES]; /* the latest by node, and the vacant in order */
    int vacancies = 0;
    for (int at = 0; at < s->count; at++) {
        tw_instruction *instruction = &s->made->instructions[at];
        const int index = instruction->node;
        const tw_node *reader = reader_of(s->problem, *instruction);
        const int before = vacancies;
        bool may_overwrite = true;
        for (int j = 0; reader && j < tw_op_arity(reader->op); j++) {
            const int argument = reader->arguments[j];
            may_overwrite &= TYPE_BYTES(s->problem->nodes[argument].type) == TYPE_BYTES(reader->type);
            if (!(s->made->varies[argument] & TW_BY_COL) || !is_passing(homes[argument]) ||
                next_reader(s, argument, at) >= 0)
                continue;
            vacant[vacancies++] = homes[argument];
            homes[argument].action = TW_RECALL; /* lest an argument that is named twice leave twice */
        }
        if (instruction->action == TW_REDUCE || instruction->action == TW_POINT || instruction->is_fleeting) {
            homes[index] = *instruction;
            continue;
        }
        instruction->room_kind = s->is_kept[index] ? TW_KEPT : s->made->varies[index] & ~TW_BY_BAND;
        int found = is_passing(*instruction) ? (may_overwrite ? vacancies : before) - 1 : -1;
        while (found >= 0 && vacant[found].room_kind != instruction->room_kind) found--;
        instruction->room = instruction->action == TW_RECALL ? homes[index].room
                            : found >= 0                     ? vacant[found].room
                                                             : s->made->rooms[instruction->room_kind]++;
        if (found >= 0)
            memmove(vacant + found, vacant + found + 1, (size_t)(--vacancies - found) * sizeof *vacant);
        homes[index] = *instruction;
    }
}

void tw_make_schedule(const tw_problem *problem, bool swap, tw_keeping keeping, tw_schedule *schedule) {
    scheduler s; /* not cleared, since few of its nodes may be used */
    s.problem = problem, s.made = schedule, s.swap = swap, s.keeping = keeping, s.count = 0;
    tw_find_rounds(problem, &s.rounds);
    schedule->rounds = s.rounds.count, schedule->reduction_count = s.rounds.reduction_count;
    schedule->word = 4;
    memset(schedule->rooms, 0, sizeof schedule->rooms);
    classify(&s);
    int *start = schedule->starts;
    for (int pass = 0; pass <= s.rounds.count; pass++) {
        *start++ = s.count;
        add_for_rows(&s, pass);
        *start++ = s.count;
        add_for_patches(&s, pass);
    }
    *start = s.count;
    for (int list = 1; list <= 2 * s.rounds.count + 1; list += 2)
        link_patch(&s, schedule->starts[list], schedule->starts[list + 1]);
    lend_rooms(&s);
}
