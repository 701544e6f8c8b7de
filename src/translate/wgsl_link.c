/* What a kernel's code calls: its memories' functions, and integers of 64 bits. */
#include "translate/wgsl.h"

/* The IR keeps each access to shared memory whole, as it does in global memory, and the two are linked alike.
 */
const tw_target tw_wgsl_target = {.has_shared_views = true, .is_wgsl = true};

/* Every shift's count is under 32. WGSL would take it modulo 32, but wgpu hands it on to SPIR-V, where the
 * result is undefined. WGSL refuses a constant divisor of 0, unless that is a parameter. */
static const char INTEGERS[] =
    "fn quotient(a: u32, b: u32) -> u32 { return a / b; }\n"
    "fn signed_quotient(a: u32, b: u32) -> u32 { return bitcast<u32>(bitcast<i32>(a) / bitcast<i32>(b)); }\n"
    "fn sign_of(a: u32) -> u32 { return bitcast<u32>(bitcast<i32>(a) >> 31u); }\n"
    "fn multiply_high(a: u32, b: u32) -> u32 {\n"
    "  let a0 = a & 0xffffu; let a1 = a >> 16u; let b0 = b & 0xffffu; let b1 = b >> 16u;\n"
    "  let middle = a1 * b0 + ((a0 * b0) >> 16u);\n"
    "  return a1 * b1 + (middle >> 16u) + ((a0 * b1 + (middle & 0xffffu)) >> 16u);\n"
    "}\n"
    "fn add(a: vec2u, b: vec2u) -> vec2u { let low = a.x + b.x; return vec2u(low, a.y + b.y + u32(low < a.x)); }\n"
    "fn subtract(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }\n"
    "fn multiply(a: vec2u, b: vec2u) -> vec2u {\n"
    "  return vec2u(a.x * b.x, a.x * b.y + a.y * b.x + multiply_high(a.x, b.x));\n"
    "}\n"
    "fn shift_left(a: vec2u, n: u32) -> vec2u {\n"
    "  let low = a.x << (n & 31u); let high = (a.y << (n & 31u)) | ((a.x >> 1u) >> (~n & 31u));\n"
    "  return select(vec2u(0u, low), vec2u(low, high), (n & 32u) == 0u);\n"
    "}\n"
    "fn shift_right(a: vec2u, n: u32) -> vec2u {\n"
    "  let high = a.y >> (n & 31u); let low = (a.x >> (n & 31u)) | ((a.y << 1u) << (~n & 31u));\n"
    "  return select(vec2u(high, 0u), vec2u(low, high), (n & 32u) == 0u);\n"
    "}\n"
    "fn signed_shift_right(a: vec2u, n: u32) -> vec2u { let s = vec2u(sign_of(a.y)); return shift_right(a ^ s, n) ^ s; }\n"
    "fn less(a: vec2u, b: vec2u) -> bool { return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x)); }\n"
    "fn signed_less(a: vec2u, b: vec2u) -> bool { let top = vec2u(0u, 1u << 31u); return less(a ^ top, b ^ top); }\n"
    "fn negated_if(a: vec2u, top: u32) -> vec2u { let s = vec2u(sign_of(top)); return subtract(a ^ s, s); }\n"
    "fn width(a: vec2u) -> u32 { return select(64u - countLeadingZeros(a.y), 32u - countLeadingZeros(a.x), a.y == 0u); }\n"
    "fn divide(a: vec2u, b: vec2u) -> vec2u {\n"
    "  if (a.y | b.y) == 0u { return vec2u(a.x / b.x, 0u); }\n"
    "  var rest = a; var whole = vec2u();\n"
    "  for (var n = width(a) - width(b); n < 64u; n--) {\n"
    "    let part = shift_left(b, n); let fits = !less(rest, part);\n"
    "    rest = select(rest, subtract(rest, part), fits);\n"
    "    whole = shift_left(whole, 1u) | vec2u(u32(fits), 0u);\n"
    "  }\n"
    "  return whole;\n"
    "}\n"
    "fn signed_divide(a: vec2u, b: vec2u) -> vec2u {\n"
    "  return negated_if(divide(negated_if(a, a.y), negated_if(b, b.y)), a.y ^ b.y);\n"
    "}\n"
    /* The leading 32 bits round as the whole does, if their last is set when any that follows is. */
    "fn to_f32(a: vec2u) -> f32 {\n"
    "  let n = 32u - countLeadingZeros(a.y);\n"
    "  return f32(shift_right(a, n).x | u32(shift_left(a, 32u - n).x != 0u)) * bitcast<f32>((127u + n) << 23u);\n"
    "}\n"
    "fn signed_to_f32(a: vec2u) -> f32 {\n"
    "  return bitcast<f32>(bitcast<u32>(to_f32(negated_if(a, a.y))) | (a.y & (1u << 31u)));\n"
    "}\n"
    "fn from_f32(x: f32) -> vec2u {\n"
    "  let bits = bitcast<u32>(x); let n = (bits >> 23u) & 255u;\n"
    "  return select(vec2u(), shift_right(vec2u(0u, (bits << 8u) | (1u << 31u)), 190u - n), n >= 127u);\n"
    "}\n"
    "fn signed_from_f32(x: f32) -> vec2u { return negated_if(from_f32(x), bitcast<u32>(x)); }\n";

/* An array of units. */
typedef struct binding {
    int number, unit;
    bool is_atomic;
} binding;

static const char *type_of(int bytes) { return bytes == 16 ? "vec4u" : bytes == 8 ? "vec2u" : "u32"; }

/* Its unit is as wide as its accesses, but no store may write part of one: that is a race on the whole. Less
 * than a word is stored by atomics. */
static binding binding_for(int number, tw_memory_use use) {
    binding made = {number, 4, use.is_atomic || use.stores & 3};
    while (!made.is_atomic && !(use.stores & made.unit) && (use.loads | use.stores) >= 2 * made.unit)
        made.unit *= 2;
    return made;
}

static void declare(binding array, tw_memory_use use, int shared_bytes, tw_text *out) {
    const char *element = array.is_atomic ? "atomic<u32>" : type_of(array.unit);
    if (array.number == TW_SHARED_MEMORY)
        tw_print(out, "var<workgroup> m%d: array<%s, %d>;\n", array.number, element,
                 (int)tw_max(shared_bytes / array.unit, 1));
    else
        tw_print(out, "@group(0) @binding(%d) var<storage, %s> m%d: array<%s>;\n", array.number,
                 use.stores ? "read_write" : "read", array.number, element);
}

/* In these functions, `i` counts accesses of their own size. */

static void print_load(binding array, int memory, int bytes, tw_text *out) {
    const int piece = bytes < array.unit ? 4 : array.unit, words = array.unit / 4;
    tw_print(out, "fn load%d_%d(i: u32) -> %s { let at = i %c %du; return (%s(", bytes, memory,
             type_of(bytes), bytes < 4 ? '/' : '*', bytes < 4 ? 4 / bytes : bytes / piece, type_of(bytes));
    for (int k = 0; k * piece < bytes; k++) {
        if (piece < array.unit)
            tw_print(out, "m%d[at / %du][at %% %du + %du], ", array.number, words, words, k);
        else
            tw_print(out, array.is_atomic ? "atomicLoad(&m%d[at + %du]), " : "m%d[at + %du], ", array.number,
                     k);
    }
    if (bytes < 4)
        tw_print(out, ") >> ((i * %du) & 31u)) & %du; }\n", 8 * bytes, (1 << 8 * bytes) - 1);
    else
        tw_print(out, ")); }\n");
}

static void print_store(binding array, int memory, int bytes, tw_text *out) {
    const int count = bytes / array.unit;
    tw_print(out, "fn store%d_%d(i: u32, x: %s) { ", bytes, memory, type_of(bytes));
    if (bytes < 4)
        tw_print(out,
                 "let at = i / %du; let n = i * %du; let mask = %du << (n & 31u); "
                 "atomicAnd(&m%d[at], ~mask); atomicOr(&m%d[at], (x << (n & 31u)) & mask); ",
                 4 / bytes, 8 * bytes, (1 << 8 * bytes) - 1, array.number, array.number);
    for (int k = 0, words = array.unit / 4; k < count; k++)
        tw_print(out,
                 array.is_atomic ? "atomicStore(&m%d[i * %du + %du], x%.*s%.*s); "
                                 : "m%d[i * %du + %du] = x%.*s%.*s; ",
                 array.number, count, k, count > 1, ".", count > 1 ? words : 0, &"xyzw"[k * words]);
    tw_print(out, "}\n");
}

/* WGSL's exchange may fail for no reason. */
static void print_atomics(binding array, int memory, tw_text *out) {
    tw_print(out,
             "fn add4_%d(i: u32, x: u32) -> u32 { return atomicAdd(&m%d[i], x); }\n"
             "fn swap4_%d(i: u32, x: u32, expected: u32) -> u32 {\n"
             "  var seen: u32;\n"
             "  loop {\n"
             "    let tried = atomicCompareExchangeWeak(&m%d[i], expected, x);\n"
             "    seen = tried.old_value;\n"
             "    continuing { break if tried.exchanged | (seen != expected); }\n"
             "  }\n"
             "  return seen;\n"
             "}\n",
             memory, array.number, memory, array.number);
}

void tw_link_wgsl(const tw_shader *shader, const tw_wgsl_uses *uses, const uint8_t homes[TW_MEMORIES],
                  tw_text *module) {
    tw_memory_use joint[TW_MEMORIES] = {0};
    for (int memory = 0; memory < TW_MEMORIES; memory++) {
        const tw_memory_use use = uses->of[memory];
        tw_memory_use *all = &joint[homes[memory]];
        all->loads |= use.loads, all->stores |= use.stores, all->is_atomic |= use.is_atomic;
    }
    tw_print(module, "%s@group(0) @binding(0) var<uniform> arguments: array<vec4u, %d>;\n", INTEGERS,
             1 + (int)tw_ceil_div(shader->argument_bytes, 16));
    for (int memory = 0; memory < TW_MEMORIES; memory++) {
        const tw_memory_use use = uses->of[memory];
        const binding array = binding_for(homes[memory], joint[homes[memory]]);
        if (tw_is_used(joint[memory])) declare(array, joint[memory], shader->shared_bytes, module);
        for (int bytes = 1; bytes <= 16; bytes *= 2) {
            if (use.loads & bytes) print_load(array, memory, bytes, module);
            if (use.stores & bytes) print_store(array, memory, bytes, module);
        }
        if (use.is_atomic) print_atomics(array, memory, module);
    }
}
