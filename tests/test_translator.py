"""The translator, to SPIR-V and as every device's front end. The oracle is the host's C compiler."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from harness import is_old_lavapipe, skip_without_f64
from random_programs import SLOT_BYTES, THREADS, random_program

pytestmark = pytest.mark.only("vulkan", "webgpu")

SIM = "sim:sm_90"

# ---- The language. A case is the body of a function of `u64 x`, `int t`, `shared` and `far`. ----

PRELUDE = """
typedef struct pair { i16 a; i64 b; } pair;
typedef struct list { int value; struct list *next; } list;
typedef struct { u8 count; bool is_on; } light;
enum colour { RED, GREEN = 5, BLUE, DARK = -BLUE };
FN u32 bump(u32 *counter) { return *counter += 10; }
FN pair swapped(pair p) { const pair made = {(i16)p.b, p.a}; return made; }
FN int total(const int values[], int count);
FN int total(const int *values, int count) { int sum = 0; while (count--) sum += *values++; return sum; }
FN int first_above(int least) {
    for (int i = 0; i < 9; i++) for (int j = 0; j < i; j++) if (i * j > least) return 10 * i + j;
    return -1;
}
FN u32 overwrite_after_barrier(SHARED u32 *word) { sync_block(); *word = 7; sync_block(); return 1; }
"""

NUMBERS = [
    "return (i8)x + (u8)x * (i16)x - (u16)x;",
    "return ((i32)x < 1u) + 2 * ((i32)x < (i64)1u) + 4 * ((i8)x < (u8)1) + 8 * ((i64)x < 1ul);",
    "return (u64)(i32)x ^ (u64)(i64)(u32)x << 1;",
    "return -(u8)x + ~(u16)x + !x + -(u32)x;",
    "return (i32)x / 7 + (i32)x % 7 * 1000 + (i32)x / -8 + (i32)x % -8;",
    "return (i64)x / (t + 2) ^ (i64)x % (-2 - t) ^ x / (t + 1) ^ x % 64;",
    "return (i32)x >> t ^ (u32)x >> t ^ (i64)x >> (t + 40) ^ (u8)x << t ^ 1 << (x & 15);",
    "u8 a = x; a += 200; a <<= 1; a /= -3; i16 b = x; b *= 2.5f * (b < 99 && b > -99); return a + b;",
    "bool a = x & 256, b = 0.5f, c = shared; a += 2; return a + 2 * b + 4 * c + 8 * (bool)(x << 32);",
    """const i64 n = t - 3;
       return (n < 3) + 2 * (n > 3) + 4 * (n < 1l << 31) + 8 * (n > 1l << 31) + 16 * (n > -(1l << 40));""",
    "return t & 1 ? -1 : 1u;",
    """return sizeof 1 + 10 * sizeof 2147483648 + 100 * sizeof 0x80000000 + 1000 * sizeof 1l
       + (-0x80000000 > 0);""",
    r"return 017 + 0xfFu + 'a' + '\n' + '\x41' + '\101' + '\'' + '\\' + '\0' + '\377' + ~0ul;",
    "return f32_bits(1e-3f) ^ f32_bits(.5F) ^ f32_bits(0x1.8p-140f) ^ f32_bits(3.f) ^ f32_bits(16777217.5f);",
    "return f32_bits((f32)(i32)x) ^ (u64)f32_bits((f32)(u32)x) << 32;",
    "return f32_bits((f32)(i64)x) ^ (u64)f32_bits((f32)x) << 32;",
    """const f32 y = (i16)x * 0.75f;
       return (i32)y + (i64)(y * 0x1p40f) + (u32)fabsf(y * 99999) + (i8)(y / 256);""",
    "const f32 y = t & 1 ? NAN : t; return (y < 4) + 2 * (y >= 4) + 4 * (y != y) + 8 * !y + 16 * !(y <= 4);",
    "const f32 y = 1 + t * 0x1p-12f; return f32_bits(y * y - 1);",
    "return RED + 10 * BLUE + 100 * DARK + sizeof(enum colour);",
    "return 1 + 2 * 3 - 8 / 2 % 3 << 2 > 9 == 1 & 3 ^ 4 | t && 2 || 0 ? t - 1 - 2 : 9;",
]

DOUBLES = [
    "return f64_bits(0.1 + (i32)x) ^ f64_bits(0x1p-1070) ^ sizeof 1.0;",
    "return f64_bits((f64)x) ^ f64_bits((f64)(i64)x) << 1;",
    "return f32_bits((f32)((i32)x * 0.1)) ^ f64_bits((i16)x * 0.1f);",
    "const f64 y = (i32)x * 1024.5; return (i64)y + (u64)fabs(y) + (i32)(y / 4096);",
    "f32 y = t; y += 0.1; return f32_bits(y);",
    "((SHARED f64 *)shared)[t] = t + 0.1; sync_block(); return f64_bits(((SHARED f64 *)shared)[t ^ 1]);",
]

CONTROL = [
    "u32 a = x; a += bump(&a); return a;",
    "u32 a = 1, b = 2; a += b *= a + t; return a + 100 * b;",
    "SHARED u32 *w = (SHARED u32 *)shared + t; *w = 1; *w += overwrite_after_barrier(w); return *w;",
    "int a[3] = {0}, i = t % 2; a[i++] += 5; a[++i % 3]--; return a[0] + 10 * a[1] + 100 * a[2] + i;",
    "u32 n = 0; t & 1 && bump(&n); t & 2 || bump(&n); t & 4 ? bump(&n) : n++; return n;",
    "u32 n = 0; (void)sizeof bump(&n); return (bump(&n), n);",
    "return first_above(4 * t) + 1000 * first_above(20);",
    """int a = 1, b = 2, c = 3, d = 4; ROLLED(i, t) { const int e = a; a = b, b = c, c = d, d = e; }
       return a * 9 + c;""",
    "int a = 0, b = 0, c = 0; ROLLED(i, t) { if (b) c++; if (a) b = 1; if (i == 2) a = 1; } return c;",
    "int n = 0; for (int i = 0; i < 5000; i++) n += i ^ t; return n;",
    "int n = 0; UNROLLED(i, 200) { if (i == 13 * t) break; if (i % 3) continue; n += i; } return n;",
    "int n = 0; do { if (t & 1) continue; n += 5; if (t & 2) break; n++; } while (0); return n;",
    "int n = t; while (n-- > 3) {} return n;",
    "int n = 0; ROLLED(i, t) { int fresh[2] = {1}; fresh[i & 1] += 2; n += fresh[0] * fresh[1]; } return n;",
    """int n = 0; ROLLED(i, t) switch (i) { case 1: continue; default: n++; case 3: n *= 2; break;
       case 9: return 7; } return n;""",
    "switch (x | 1ul << 40) { case 1: return 1; case (1ul << 40) + 1: return 2; } return 3;",
    """switch ((i8)(t - 1)) { int a; case 255: return 1; case -1: a = 4; return a; case 2: case 3:; }
       return 3;""",
    "if (t & 1) if (t & 2) return 1; else return 2; return 3;",
    "int n = 0; if (t > 3) n = 99 / (t - 3); return n + (t > 3 ? 99 / (t - 3) : 0);",
    "typedef int a; a b = 1; { i8 a = 2; b += a + sizeof a; } { const a t = 3; b += (a)t; } return b + t;",
]

OBJECTS = [
    """const i8 a[40] = {-1, 2, -3}, b[40] = {4, -5, 6}; const f32 c[33] = {0.5f, -2, 3};
       return a[x % 40] + 9 * a[t % 4] + 99 * (b + 1)[t % 3 - 1] + f32_bits(c[t % 4]);""",
    """u32 a[32] = {1, 2, 3}; const u32 before = a[t & 3]; a[1] = 7, a[t & 2] += t;
       return before + 9 * a[t & 3];""",
    "struct { u8 a; pair b; u32x4 c; bool d; } s; return sizeof s + 100 * ((u8 *)&s.c - &s.a);",
    "const int a[][3] = {{1}, 2, 3, 4, {5, 6},}; return a[t % 3][t / 3 % 3] + sizeof a;",
    "const pair p = {1, 2}; const struct { pair a[2]; int b; } s = {p, 3, 4, 5}; return s.a[t & 1].b + s.b;",
    "static const u8 table[] = {3, 1, 4, 1, 5}; const int n = {2}; return table[t % 5] * n;",
    """pair p = {(i16)x, t}, q, r; r = q = swapped(swapped(p)); p = swapped(p);
       return p.a + 3 * q.b + swapped(r).b;""",
    """union { f32 real; u8 bytes[4]; i16 half_of; } u = {t}; u.bytes[t & 1] = 200;
       return u.half_of + f32_bits(u.real);""",
    "struct { int a; union { u32 b; struct { u16 c, d; }; }; } s = {1, {(u32)x}}; return s.a + s.d;",
    """light a[4] = {{5}, {6}, {7}, {8}}; a[t & 3].is_on = true;
       return a[0].count + 9 * a[2].count + a[1].is_on;""",
    """bool a = 0; u8 between = x; bool b = 0, *p = t & 1 ? &a : &b; *p = 1;
       return between + 256 * a + 512 * b;""",
    """union { GLOBAL u64 *p; u64 bits; } a[2] = {{far}, {far + 1}}; far[0] = 3, far[1] = 4;
       return *a[t & 1].p;""",
    "GLOBAL u64 *p[2] = {far, far + 1}; return ((u32 *)p)[t & 2] - (u32)(u64)far;",
    """struct { GLOBAL u64 *g; SHARED u8 *s; } a[2] = {{far, shared}, {far + 1, shared}};
       *a[t & 1].g = 5; return far[1];""",
    "u8 odd = 1, bytes[8] = {1, 2, 3, 4, 5, 6, 7, 8}; return odd + ((u32 *)bytes)[t & 1];",
    """int a = 1, b = 2, *p = &a, *q = &b, **r = t & 1 ? &p : &q; **r += 5; *r = &a;
       return *p + 10 * *q + 100 * b;""",
    """int a[2][3] = {1, 2, 3, 4, 5, 6}, (*row)[3] = a + (t & 1);
       return total(*row, t % 4) + 1[*row] + (row - a);""",
    """int a = 0, b = 0, *p = &a, *q = &b; ROLLED(i, t) { int *r = p; *p += i, p = q, q = r; }
       return 99 * a + b;""",
    "SHARED u8 *p = 0; if (t & 1) p = shared; return !p + 2 * (p == shared) + 4 * (p != 0);",
    """u32x4 v = {1, 2, (u32)x, 4}; *(GLOBAL u32x4 *)far = v; const u32x2 w = ((GLOBAL u32x2 *)far)[1];
       return w.x + w.y;""",
    """f32 a[4] = {1, 2, 3, (f32)t}; ((SHARED u32x4 *)shared)[t] = *(u32x4 *)a;
       return ((SHARED f32 *)shared)[4 * t + 3];""",
    "shared[t] = x; sync_block(); return ((SHARED i8 *)shared)[t ^ 1] + ((SHARED i16 *)shared)[t / 2];",
    "SHARED u32 *w = (SHARED u32 *)shared; w[t] = t; const int i = t | 0x20000000; return w[i - 0x20000000];",
    """far[0] = x; sync_block(); const u64 other = far[t & 1 ? -2 : 2]; sync_block(); far[0] = 0;
       return other;""",
    """const u32 before = atomic_add_u32((GLOBAL u32 *)far, t); atomic_add_u32((GLOBAL u32 *)far, 2);
       return before + *far;""",
]

# Lavapipe 22.3 drops the sign of a zero, and after a loop gives a thread the values of trips that it sat out.
BEYOND_OLD_LAVAPIPE = [
    "far[0] = t, far[1] = 9; int i = 0; u64 v; do v = far[i++]; while (v & 1 && i < 2); return v;",
    "const f32 y = t; return f32_bits(-y) + (u64)f32_bits(y * 0 - 0.0f) + f32_bits(-y + 0);",
    """list c = {3, 0}, b = {2, &c}, a = {1, t & 1 ? &b : &c}; int n = 0; for (list *p = &a; p;
       p = p->next) n = 10 * n + p->value; return n;""",
]

MACROS = [
    "#define SQUARE(a) ((a) * (a))\n#define APPLY(f, a) f(f(a))\nreturn APPLY(SQUARE, t + 1);",
    """#define JOIN(a, b) a##b
       #define LATE(a, b) JOIN(a, b)
       #define N 1
       const int aN = 5, a1 = 6;
       return JOIN(a, N) + 10 * LATE(a, N) + JOIN(, 7) + JOIN(0x, 10) + JOIN(t, ) JOIN(<, <) 1 JOIN(,);""",
    """int self = 1, ping = 2, pong = 3;
       #define self (self + 1)
       #define ping (pong * 2)
       #define pong (ping * 5)
       #define SAME(a) a
       return SAME(SAME(self)) + ping + pong;""",
    """#define FIRST(a, ...) a
       #define REST(a, ...) FIRST(__VA_ARGS__, 0)
       return REST(1, (2, t), 3) + FIRST(4);""",
    """const int bare = 2;
       #define bare(a) (a + 1)
       #define ALIAS bare
       #define NONE() 3
       #define SPACED (4)
       return bare + ALIAS
       (t) + NONE() + SPACED;""",
    """#define G 9
       #if defined G && !defined(H) && G > 8 && H == 0 && (1 || 1 / 0)
       return 1;
       #else
       return 2;
       #endif""",
    """#if -1 < 0u
       return 1;
       #elif 1 << 40 > 0xffffffff && 'a' == 97
       return 2;
       #elif 1 / 0
       #else
       return 3;
       #endif""",
    "#if 0\n#if nonsense(\n#error no\n#else\n#unknown\n#endif\n#else\nreturn 4;\n#endif",
    """#define GONE
       #undef GONE
       #ifdef GONE
       return 1;
       #endif
       #ifndef GONE
       #
         # /* */ pragma unknown
       return 2;
       #endif""",
    "#define LONG 1 + \\\n2 /* a\nb */ + 3 // c \\\n+ 4\nre\\\nturn LONG/**/- -t;",
    "#define MINUS -\n#define EMPTY\nreturn -MINUS t + -EMPTY-1;",
]


def results_of(cases: list[str], device: str) -> np.ndarray:
    source, calls = PRELUDE, ""
    for i, body in enumerate(cases):
        source += f"FN u64 case{i}(u64 x, int t, SHARED u8 *shared, GLOBAL u64 *far) {{\n{body}\n}}\n"
        calls += f"store_i64(y, {i} * THREADS + t, case{i}(x, t, shared, far));\n"
        calls += "sync_block(); far[0] = far[1] = 0;\n"
    source += f"""FN void run(SHARED u8 *shared, tensor seeds, tensor y, tensor spare) {{
        const int t = thread_id();
        const u64 x = load_i64(seeds, t);
        GLOBAL u64 *far = (GLOBAL u64 *)spare.data + 2 * t;
        {calls}
    }}"""
    if device == SIM:  # or it would share the translator's preprocessor
        source = subprocess.check_output(["cc", "-E", "-P", "-w", "-"], input=source, text=True)
    seeds = np.random.default_rng(1).integers(-(2**63), 2**63, THREADS)
    seeds[:6] = [0, 1, -1, 2**31, 2**63 - 1, -(2**63)]
    y, spare = np.zeros((len(cases), THREADS), np.int64), np.zeros(2 * THREADS, np.int64)
    tw.kernel(source, "run", threads=THREADS, shared_bytes=256)(
        seeds, out=(y, spare), blocks=1, device=device
    )
    return y


TABLES = {
    "numbers": NUMBERS,
    "f64": DOUBLES,
    "control": CONTROL,
    "objects": OBJECTS,
    "macros": MACROS,
    "other": BEYOND_OLD_LAVAPIPE,
}


@pytest.mark.parametrize("cases", TABLES.values(), ids=TABLES)
def test_the_language_means_what_it_does_in_c(device: str, cases: list[str]) -> None:
    if cases is DOUBLES:
        skip_without_f64(device)
    if cases is BEYOND_OLD_LAVAPIPE and is_old_lavapipe(device):
        pytest.skip("an old lavapipe runs these wrongly; `.ci/run vulkan` has a recent one")
    rows = zip(cases, results_of(cases, device).tolist(), results_of(cases, SIM).tolist(), strict=True)
    wrong = [f"{case}\n    gives {got}\n    and not {wanted}" for case, got, wanted in rows if got != wanted]
    assert not wrong, "\n".join(wrong)


@pytest.mark.draws(0, 8)
def test_a_random_program_gives_what_it_does_in_c(device: str, draw: int, rng: np.random.Generator) -> None:
    source = random_program(int(rng.integers(2**62)))
    run = tw.kernel(source, "run", threads=THREADS, shared_bytes=THREADS * SLOT_BYTES)
    seeds = rng.integers(0, 2**64, THREADS, np.uint64)
    if is_old_lavapipe(device):  # so that all threads leave a loop together
        seeds[:] = seeds[0]
    got, wanted = np.zeros((2, THREADS), np.uint64)
    for results, where in ((wanted, SIM), (got, device)):
        run(seeds, out=(results, np.zeros(THREADS * SLOT_BYTES // 8, np.uint64)), blocks=1, device=where)
    assert got.tolist() == wanted.tolist(), source


# ---- Refusals. Each fault is on the line that has an @, in a function's body or else before it. ----

IN_A_BODY = {
    "(pair){1, 2};": "a compound literal",
    "static int count;": "'count' would outlive a thread",
    "int (*f)(int);": "a pointer to a function",
    "int a[t];": "expected a constant integer",
    "int a[0];": "an array's size is 0",
    "int a[2] = {1, 2, 3};": "too many values for 'i32[]'",
    "long double a;": "'long double' is not in the dialect",
    "f32 a = 1.0L;": "1.0L is not a valid constant",
    "t = 99999999999999999999;": "99999999999999999999 is not a valid constant",
    "t = missing;": "'missing' is not declared",
    "const missing a;": "'missing' is not a type",
    "int a, a;": "'a' is already declared",
    "const int a = 1; a = 2;": "cannot be assigned to",
    "t = y.size;": "'tensor' has no member 'size'",
    "t = y;": "cannot convert 'tensor' to 'i32'",
    "f32 *p = &t;": "cannot convert 'i32 *' to 'f32 *'",
    "t = 1.5f % 2;": "'%' cannot take 'f32' and 'i32'",
    "t = thread_id(1);": "'thread_id' takes 0 arguments, not 1",
    "struct unknown *p = 0; t ? *p : *p;": "the size of 'unknown' is not known",
    "return 1;": "'run' must return 'void'",
    "break;": "'break' is outside",
    "switch (t) { case 1: continue; }": "'continue' is outside",
    "case 1:;": "'case' is outside any switch",
    "switch (t) { case 1: case 2 - 1:; }": "this switch has that label already",
    "switch (t) { default: default:; }": "this switch has that label already",
    "t = 1": "expected ';' before '}'",
    "u8 *p = y.data;": "a pointer with GLOBAL to one without GLOBAL or SHARED",
    "t = *(GLOBAL int *)&shared[4];": "a pointer with SHARED to one with GLOBAL",
    "void *any = &t; int *p = any;": "cannot convert 'void *' to 'i32 *'",
    "SHARED f32 all[8];": "'all' is a thread's own",
    "t = threadIdx.x;": "'threadIdx' is not declared",
    "t = get_local_id(0);": "'get_local_id' is not declared",
    "t = __thread();": "'__thread' is not declared",
    "t = encode_f32(F16, 1);": "'encode_f32' is not declared",
    "__shared u8 *p;": "'__shared' is not declared",
    "t = min(t);": "'min' takes 2 arguments, not 1",
    "atomic_add(&t, 1);": "'atomic_add' cannot take arguments of these types",
    "tile_at(shared, 16, 24);": "the cols of 'tile_at' must be a constant multiple of 16, from 16 to 256",
    "tile_layout_of(t, 16, shared);": "the rows of 'tile_layout_of' must be a constant multiple of 16",
    "tile_await(0);": "tiles need TILE_TYPE to be defined as F16, BF16 or F32",
    "typedef int huge[1 << 29];": "this type is too large; the limit is 1073741824 bytes",
    "t = " + "(" * 1000 + "1" + ")" * 1000 + ";": "nested too deeply; the limit is 1000",
    "{" * 1000 + "}" * 1000: "nested too deeply; the limit is 1000",
}

ON_VULKAN = {
    "goto end;": "'goto' cannot be translated",
    "end: return;": "a label for 'goto'",
    'asm("nop");': "'asm' cannot be translated",
    'const char *s = "text";': "a string cannot be translated",
    "int a __attribute__((aligned(64)));": "the attribute 'aligned'",
    "switch (t) { case 1: if (t) { case 2:; } }": "a label that is not directly in the braces",
    "u8 *p = (u8 *)(u64)t;": "must say GLOBAL or SHARED",
    "{ u8 a[1 << 18]; }": "a thread's variables are too large; the limit is 262144 bytes",
    "t = t" + " + t" * 1000 + ";": "nested too deeply; the limit is 1000",
    "if (load_i64(y, 0)) return; " * 1030: "after too many jumps; the limit is 1023",
    "UNROLLED(i, 1 << 30) t *= t;": "the limit is 512 MiB",
}

BEFORE_IT = {
    "@int count;": "'count' would outlive a thread",
    "struct bits {\n@int a : 3; };": "a bit-field",
    "@enum { WIDE = 1l << 32 };": "'WIDE' does not fit 32 bits",
    "FN int f(int n) {\n@return n ? f(n - 1) : 0; }\n#define USE f(t)": "'f' calls itself",
    "FN int f(int n);\nFN int g(int n) {\n@return f(n); }\n#define USE g(t)": "'f' is declared but never",
    "@FN void f(" + ", ".join(["int"] * 128) + ");": "at most 127 parameters",
    "@#define M(" + ", ".join(f"a{i}" for i in range(128)) + ")": "up to 127 names",
    "/* a\ncomment */\n#define A \\\n1\n@#error it stops": "#error it stops",
    "FN void g(void); FN void f(void) { g(); }\nFN void g(void) {\n@f(); }\n#define USE f()": "calls itself",
    "@#include <stdio.h>": "#include is not in the dialect",
    "@#if 1\n\n": "#if without #endif",
    "@#endif": "#endif without #if",
    "#if 0\n#else\n@#elif 1\n#endif": "#elif after #else",
    "@/* endless": "this comment never ends",
    "#define M(a, b)\n@M(1)": "the macro 'M' takes 2 arguments, not 1",
    "#define M(a) a##+\n@M(b)": "pasting 'b' and '+'",
    "#define M(a) a\n@" + "M(" * 1001 + ")" * 1001: "nested too deeply; the limit is 1000",
}

START = "FN void run(SHARED u8 *shared, tensor y) { int t = thread_id(); typedef struct { int a, b; } pair;\n"
REFUSALS = [(f"{START}@{body}\n}}", words) for body, words in IN_A_BODY.items()]
REFUSALS += [(f"{text}\n{START}{'USE;' * ('USE' in text)}}}", words) for text, words in BEFORE_IT.items()]
DOUBLING = "".join(f"FN void f{i + 1}(void) {{ f{i}(), f{i}(); }} " for i in range(30))
VULKANS = [(f"{START}@{body}\n}}", words) for body, words in ON_VULKAN.items()]
VULKANS += [(f"@FN void f0(void) {{}} {DOUBLING}\n{START}f30();}}", "the limit is 67108864 steps")]


def refusal_of(source: str, device: str, folder: Path) -> str:
    (folder / "mine.h").write_text(source)
    with pytest.raises(tw.CompileError) as refusal:
        tw.kernel(folder / "mine.h", "run", threads=1)(out=np.zeros(1, np.int64), blocks=0, device=device)
    return str(refusal.value)


def check_refusal(source: str, words: str, device: str, folder: Path) -> str:
    line = 1 + source[: source.index("@")].count("\n")
    message = refusal_of(source.replace("@", ""), device, folder)
    assert re.search(rf"mine\.h:{line}: error: .*{re.escape(words)}", message), message
    return message.partition("\n")[2]


@pytest.mark.only("cpu", "driver", "sim:generic")
def test_every_device_refuses_alike_with_the_file_the_line_and_the_cause(device: str, tmp_path: Path) -> None:
    for source, words in REFUSALS:
        on_cuda = check_refusal(source, words, "offline:sm_90", tmp_path)
        assert check_refusal(source, words, device, tmp_path) == on_cuda


@pytest.mark.parametrize("source, words", VULKANS, ids=[words for _, words in VULKANS])
def test_vulkan_refuses_a_little_more(device: str, source: str, words: str, tmp_path: Path) -> None:
    check_refusal(source, words, device, tmp_path)


def test_a_refusal_within_a_call_leads_back_to_the_caller(device: str, tmp_path: Path) -> None:
    message = refusal_of(f"FN void f(int t) {{ u8 *p = (u8 *)(u64)t; }}\n{START}f(t);\n}}", device, tmp_path)
    assert "mine.h:1: error" in message
    assert "mine.h:3: note: called from here" in message
