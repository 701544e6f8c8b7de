/* Instruction N's value is vN. A PHI takes it from the variable pN, which each way into it has set. */
#include "translate/wgsl_printer.h"

/* WGSL allows 127 braces to be open. The function takes one, and a choice of memory two. */
enum { MOST_OPEN = 124 };

typedef struct value {
    int scope;        /* the IF, ELSE or LOOP that it stands in, or 0 */
    int end;          /* of one of those three: the instruction that closes it */
    bool is_sum;      /* an fma that adds to 0, a PHI or another such */
    bool is_variable; /* it is used beyond its scope, and so is declared at the top */
} value;

typedef struct writer {
    const program *ir;
    tw_text *out;
    value *values;
    const uint64_t *origins;
    tw_wgsl_uses uses;
    int at; /* the instruction that is being printed */
} writer;

/* ---- Operands ---- */

static int used(writer *w, int id) {
    value *source = &w->values[id];
    if (source->scope && w->values[source->scope].end < w->at) source->is_variable = true;
    return id;
}

/* A float constant is hidden from the compiler, which would refuse an infinity, and take x * 0 for 0. */
static void print_operand(writer *w, operand x) {
    const uint32_t low = (uint32_t)x.bits;
    if (x.id)
        tw_print(w->out, "v%d", used(w, x.id));
    else if (x.type == IR_BOOL)
        tw_print(w->out, low ? "true" : "false");
    else if (x.type == IR_I64)
        tw_print(w->out, "vec2u(%uu, %uu)", low, (uint32_t)(x.bits >> 32));
    else
        tw_print(w->out, x.type == IR_F32 ? "bitcast<f32>(%uu ^ zero)" : "%uu", low);
}

/* WGSL lets a compiler fuse and reorder arithmetic, but not across these. A result is hidden as it is made.
 * Running sums, which are products' inner loops, are hidden only from other operations than fma. */
#define HIDDEN(value) "bitcast<f32>(bitcast<u32>(" value ") ^ zero)"

static void print_rounded(writer *w, operand x) {
    const ir_op source = w->ir->code.items[x.id].op;
    if (!x.id || source <= IR_MULTIPLY || source == IR_DIVIDE || source == IR_BITCAST ||
        (source == IR_FMA && !w->values[x.id].is_sum))
        print_operand(w, x);
    else
        tw_print(w->out, HIDDEN("v%d"), used(w, x.id));
}

/* $N is operand N, @N its low word, and #N a float that is hidden, if it may be a running sum. */
static void print_pattern(writer *w, const char *pattern, const instruction *source) {
    for (;; pattern += 2) {
        const size_t plain = strcspn(pattern, "$@#");
        tw_append(w->out, pattern, plain);
        if (!*(pattern += plain)) return;
        const operand x = source->in[pattern[1] - '0'];
        if (*pattern == '#')
            print_rounded(w, x);
        else
            print_operand(w, x);
        if (*pattern == '@' && x.type == IR_I64) tw_print(w->out, ".x");
    }
}

/* ---- Arithmetic ---- */

static const char *conversion_pattern(const instruction *source) {
    static const char *const PATTERNS[2][3][3] = {
        /* by whether it is signed, and from and to i32, i64 or f32 */
        {{NULL, "vec2u($0, 0u)", "f32($0)"}, {"$0.x", NULL, "to_f32($0)"}, {"u32($0)", "from_f32($0)"}},
        {{NULL, "vec2u($0, sign_of($0))", "f32(bitcast<i32>($0))"},
         {"$0.x", NULL, "signed_to_f32($0)"},
         {"bitcast<u32>(i32($0))", "signed_from_f32($0)"}}};
    return PATTERNS[source->op == IR_CONVERT][source->in[0].type - IR_I32][source->type - IR_I32];
}

/* WGSL lets a compiler assume that there are no NaNs, and NVIDIA's does. So their bits are looked at. */
#define IS_NUMBER(x) "((bitcast<u32>(" x ") & 0x7fffffffu) <= 0x7f800000u)"
#define ORDERED(relation) "($0 " relation " $1) & " IS_NUMBER("$0") " & " IS_NUMBER("$1")

/* NULL for what WGSL lacks. */
static const char *pattern_of(const instruction *source) {
    static const struct {
        const char *usual, *on_longs, *on_floats;
    } PATTERNS[IR_NOTHING] = {
        [IR_ADD] = {"$0 + $1", "add($0, $1)", HIDDEN("#0 + #1")},
        [IR_SUBTRACT] = {"$0 - $1", "subtract($0, $1)", HIDDEN("#0 - #1")},
        [IR_MULTIPLY] = {"$0 * $1", "multiply($0, $1)", HIDDEN("#0 * #1")},
        [IR_MULTIPLY_HIGH] = {"multiply_high($0, $1)"},
        [IR_NEGATE] = {"-$0"},
        [IR_AND] = {"$0 & $1"},
        [IR_OR] = {"$0 | $1"},
        [IR_XOR] = {"$0 ^ $1"},
        [IR_SHIFT_LEFT] = {"$0 << (@1 & 31u)", "shift_left($0, @1)"},
        [IR_SHIFT_RIGHT] = {"bitcast<u32>(bitcast<i32>($0) >> (@1 & 31u))", "signed_shift_right($0, @1)"},
        [IR_SHIFT_RIGHT_UNSIGNED] = {"$0 >> (@1 & 31u)", "shift_right($0, @1)"},
        [IR_EQUAL] = {"$0 == $1", "all($0 == $1)", ORDERED("==")},
        [IR_LESS] = {"bitcast<i32>($0) < bitcast<i32>($1)", "signed_less($0, $1)", ORDERED("<")},
        [IR_LESS_UNSIGNED] = {"$0 < $1", "less($0, $1)"},
        [IR_AT_MOST] = {ORDERED("<=")},
        [IR_SELECT] = {"select($2, $1, $0)"},
        [IR_BITCAST] = {"bitcast<f32>($0)", NULL, "bitcast<u32>($0)"},
        [IR_GATHER] = {"vec2u($0, $1)"},
        [IR_EXTRACT] = {"$0[$1]"},
        [IR_FLOOR] = {"floor($0)"},
        [IR_CEIL] = {"ceil($0)"},
        [IR_TRUNC] = {"trunc($0)"},
        [IR_RINT] = {"round($0)"},
        [IR_ABS] = {"abs($0)"},
        [IR_SQRT] = {"sqrt(#0)"},
        [IR_FMA] = {HIDDEN("fma(#0, #1, #2)")},
        [IR_EXP2] = {"exp2(#0)"},
        [IR_LOG2] = {"log2(#0)"},
        [IR_TABLES] = {"vec2u(0u, TABLES)"},
        [IR_ARGUMENT] = {"arguments[1u + $0 / 4u][$0 % 4u]"},
        [IR_THREAD] = {"thread"},
        [IR_BLOCK] = {"block[$0]"},
        [IR_BLOCKS] = {"blocks[$0]"},
        [IR_DIVIDE] = {"signed_quotient($0, $1)", "signed_divide($0, $1)", HIDDEN("#0 / #1")},
        [IR_DIVIDE_UNSIGNED] = {"quotient($0, $1)", "divide($0, $1)"},
        [IR_REMAINDER_UNSIGNED] = {"$0 - quotient($0, $1) * $1",
                                   "subtract($0, multiply(divide($0, $1), $1))"},
    };
    const ir_op op = source->op;
    const ir_type given = source->in[0].type;
    if (op == IR_CONVERT || op == IR_CONVERT_UNSIGNED) return conversion_pattern(source);
    if (op == IR_XOR && given == IR_BOOL) return "$0 != $1";
    if (op == IR_BITCAST && source->type == IR_I64) return "$0";
    if (op == IR_GATHER && source->type == IR_QUAD) return "vec4u($0, $1, $2, $3)";
    const char *special = given == IR_I64   ? PATTERNS[op].on_longs
                          : given == IR_F32 ? PATTERNS[op].on_floats
                                            : NULL;
    return special ? special : PATTERNS[op].usual;
}

static void start_value(writer *w) {
    tw_print(w->out, w->values[w->at].is_variable ? "v%d = " : "let v%d = ", w->at);
}

static void print_arithmetic(writer *w, const instruction *source) {
    const operand addend = source->in[2];
    const bool is_sum = source->op == IR_FMA && (tw_equals(addend, 0) || w->values[addend.id].is_sum ||
                                                 w->ir->code.items[addend.id].op == IR_PHI);
    const char *pattern = is_sum ? "fma($0, $1, $2)" : pattern_of(source);
    w->values[w->at].is_sum = is_sum;
    if (!pattern) tw_reject(w->ir->t, "the kernel uses a built-in function that WGSL lacks");
    start_value(w);
    print_pattern(w, pattern, source);
    tw_print(w->out, ";\n");
}

/* ---- Memory ---- */

static void print_call(writer *w, const instruction *access, int memory) {
    const bool loads = access->op == IR_LOAD, stores = access->op == IR_STORE;
    tw_memory_use *use = &w->uses.of[memory];
    *(loads ? &use->loads : &use->stores) |= (uint8_t)access->bytes;
    use->is_atomic |= !loads && (!stores || w->ir->is_volatile);
    if (!stores) start_value(w);
    tw_print(w->out, "%s%d_%d(",
             loads                         ? "load"
             : stores                      ? "store"
             : access->op == IR_ATOMIC_ADD ? "add"
                                           : "swap",
             access->bytes, memory);
    print_pattern(w, "@0", access);
    if (memory != TW_SHARED_MEMORY) tw_print(w->out, " >> %du", __builtin_ctz((unsigned)access->bytes));
    print_pattern(w, loads ? ");\n" : access->in[2].type ? ", $1, $2);\n" : ", $1);\n", access);
}

static void print_access(writer *w, const instruction *access) {
    uint64_t memories = access->in[0].type == IR_I64 ? w->origins[access->in[0].id] : 1 << TW_SHARED_MEMORY;
    if (access->op != IR_LOAD) memories &= ~(1ull << TW_TABLE_MEMORY);
    if (!memories)
        tw_reject(w->ir->t, "WebGPU has no addresses: a pointer to global memory must come from one of the "
                            "kernel's tensors");
    if (!(memories & (memories - 1))) {
        print_call(w, access, __builtin_ctzll(memories));
        return;
    }
    w->values[w->at].is_variable = access->type != IR_VOID;
    print_pattern(w, "switch $0.y {\n", access);
    for (; memories; memories &= memories - 1) {
        tw_print(w->out, "case %du: { ", __builtin_ctzll(memories));
        print_call(w, access, __builtin_ctzll(memories));
        tw_print(w->out, "}\n");
    }
    tw_print(w->out, "default: {} }\n");
}

/* ---- Control ---- */

static void find_scopes(writer *w) {
    for (int i = 1, scope = 0, depth = 0; i < w->ir->code.count; i++) {
        const ir_op op = w->ir->code.items[i].op;
        if (op == IR_ELSE || op == IR_END_IF || op == IR_REPEAT)
            w->values[scope].end = i, scope = w->values[scope].scope, depth--;
        w->values[i].scope = scope;
        if (op == IR_IF || op == IR_ELSE || op == IR_LOOP) scope = i, depth++;
        if (depth > MOST_OPEN)
            tw_reject(w->ir->t, "too many branches and loops are open at once; the limit in WGSL is %d",
                      MOST_OPEN);
    }
}

/* Gives the PHIs that follow an END_IF or a LOOP their first operands, or their second. */
static void set_phis(writer *w, int after, int way) {
    for (int i = after + 1; i < w->ir->code.count && !tw_is_control(w->ir->code.items[i].op); i++) {
        if (w->ir->code.items[i].op != IR_PHI) continue;
        tw_print(w->out, "p%d = ", i);
        print_pattern(w, way ? "$1;\n" : "$0;\n", &w->ir->code.items[i]);
    }
}

static void print_code(writer *w) {
    int loops[MOST_OPEN], depth = 0;
    for (w->at = 1; w->at < w->ir->code.count; w->at++) {
        const instruction *source = &w->ir->code.items[w->at];
        switch (source->op) {
        case IR_NOTHING: break;
        case IR_PHI: start_value(w), tw_print(w->out, "p%d;\n", w->at); break;
        case IR_LOAD:
        case IR_STORE:
        case IR_ATOMIC_ADD:
        case IR_COMPARE_AND_SWAP: print_access(w, source); break;
        case IR_SYNC_BLOCK:
            tw_print(w->out, "%sworkgroupBarrier();\n", w->ir->orders_global ? "storageBarrier(); " : "");
            break;
        case IR_IF: print_pattern(w, "if $0 {\n", source); break;
        case IR_ELSE: set_phis(w, w->values[w->at].end, 0), tw_print(w->out, "} else {\n"); break;
        case IR_END_IF: set_phis(w, w->at, 1), tw_print(w->out, "}\n"); break;
        case IR_LOOP: set_phis(w, loops[depth++] = w->at, 0), tw_print(w->out, "loop {\n"); break;
        case IR_REPEAT:
            set_phis(w, loops[--depth], 1); // NOLINT(clang-analyzer-core.CallAndMessage): loops nest
            print_pattern(w, "continuing { break if !$0; } }\n", source);
            break;
        default: print_arithmetic(w, source);
        }
    }
}

static void declare_variables(const writer *w) {
    static const char *const TYPES[IR_MATRIX] = {
        [IR_BOOL] = "bool", [IR_I32] = "u32",    [IR_I64] = "vec2u",
        [IR_F32] = "f32",   [IR_PAIR] = "vec2u", [IR_QUAD] = "vec4u"};
    for (int i = 1; i < w->ir->code.count; i++) {
        const instruction *source = &w->ir->code.items[i];
        if (source->op == IR_PHI) tw_print(w->out, "var p%d: %s;\n", i, TYPES[source->type]);
        if (w->values[i].is_variable) tw_print(w->out, "var v%d: %s;\n", i, TYPES[source->type]);
    }
}

/* The code is printed twice. The first time only finds its variables, and its uses of memory. */
void tw_print_wgsl(const program *ir, tw_text *binary) {
    writer w = {ir, binary, tw_zeros(ir->t, (size_t)ir->code.count * sizeof(value)), tw_trace_origins(ir)};
    const size_t start = binary->size;
    find_scopes(&w);
    print_code(&w);
    binary->size = start;
    tw_append(binary, &w.uses, sizeof w.uses);
    tw_print(binary,
             "const TABLES = %du;\n"
             "@compute @workgroup_size(%d) fn main(@builtin(local_invocation_index) thread: u32,\n"
             "    @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u) {\n"
             "let part = arguments[0];\n"
             "let block = vec3u(part.x + group.x, group.yz);\n"
             "let blocks = vec3u(part.y, groups.yz);\n"
             "let zero = part.z;\n",
             TW_TABLE_MEMORY, ir->shader.threads);
    declare_variables(&w);
    print_code(&w);
    tw_print(binary, "}\n");
}
