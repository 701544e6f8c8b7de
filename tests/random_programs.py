"""Random programs in the dialect, whose results C defines. Only statements have effects."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

THREADS = 16
SLOT_BYTES = 32  # sizeof(record); each thread has one in shared memory and one in global memory
INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
SCALARS = [*INTEGERS, "bool"]
NUMBERS = [0, 1, 2, 3, 7, 8, 31, 127, 128, 255, 0x7FFF, 0x8000, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1, 2**63]
MEMBERS = [("byte", "u8"), ("flag", "bool"), ("halves[3]", "i16"), ("word", "u32"), ("wide", "i64")]
MEMBERS += [
    ("both.wide", "u64"),
    ("both.words[2]", "u32"),
    ("both.halves[4]", "u16"),
    ("both.bytes[8]", "i8"),
]

PRELUDE = """
typedef union { u64 wide; u32 words[2]; u16 halves[4]; i8 bytes[8]; } overlay;
typedef struct { u8 byte; bool flag; i16 halves[3]; u32 word; i64 wide; overlay both; } record;
typedef struct { u64 trace; SHARED record *near; GLOBAL record *far; } context;

FN void note(context *c, u64 x) { c->trace = (c->trace ^ c->trace >> 29) * 0x9e3779b97f4a7c15u + x; }
FN u64 digest(record r) {
    const u32 small = r.byte + 3 * r.flag + 5 * r.halves[0] + 7 * r.halves[1] + 11 * r.halves[2];
    return small + 13 * r.word + 17 * (u64)r.wide + r.both.wide;
}
FN record record_of(u64 x) {
    const record made = {(u8)x, (x & 256) != 0, {(i16)(x >> 9), 5}, (u32)(x >> 20), (i64)~x, {x * 77}};
    return made;
}
"""

Typed = tuple[str, str]  # an expression, and its type


def bits(kind: str) -> int:
    return 1 if kind == "bool" else int(kind[1:])


def common(*kinds: str) -> str:
    width = max(32, *map(bits, kinds))
    return f"u{width}" if f"u{width}" in kinds else f"i{width}"


@dataclass(frozen=True)
class Scope:
    """In a place, `[n]` stands for any index below n."""

    result: str
    places: tuple[Typed, ...] = ()
    records: tuple[str, ...] = ()
    counters: tuple[Typed, ...] = ()
    jumps: tuple[str, ...] = ()
    depth: int = 0


class Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.names = 0
        self.functions: list[Typed] = []
        self.calls_left = 0

    def name(self) -> str:
        self.names += 1
        return f"v{self.names}"

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    # ---- Expressions ----

    def indexed(self, scope: Scope, place: str) -> str:
        before, bracket, rest = place.partition("[")
        if not bracket:
            return place
        count, _, after = rest.partition("]")
        plain = [text for text, _ in scope.places + 3 * scope.counters if "[" not in text]
        index = (
            f"(u32){self.pick(plain)} % {count}" if self.chance(0.6) else self.random.randrange(int(count))
        )
        return f"{before}[{index}]{self.indexed(scope, after)}"

    def place(self, scope: Scope, kind: str | None = None) -> Typed:
        members = [(f"{self.pick(scope.records)}.{name}", its) for name, its in MEMBERS]
        choices = [each for each in 2 * scope.places + tuple(members) if kind in (None, each[1])]
        text, kind = self.pick(choices)
        return self.indexed(scope, text), kind

    def local_address(self, scope: Scope) -> str:
        """Of a u32 that lasts as long as the function."""
        choices = ["a", "*p", "words[4]", "r.word", "rows[2].word", "r.both.words[2]"]
        return "&" + self.indexed(scope, self.pick(choices))

    def number(self) -> Typed:
        kind = self.pick(INTEGERS)
        number = self.pick([self.pick(NUMBERS), -self.pick(NUMBERS[:10]), self.random.getrandbits(40)])
        return f"({kind}){number}ul", kind

    def value(self, scope: Scope, depth: int = 2) -> Typed:
        if depth == 0 or self.chance(0.2):
            if scope.counters and self.chance(0.3):
                return self.pick(scope.counters)
            return self.number() if self.chance(0.25) else self.place(scope)
        (a, left), (b, right) = self.value(scope, depth - 1), self.value(scope, depth - 1)
        both, kind, sign = common(left, right), self.pick(SCALARS), self.pick("+-*")
        may_overflow = both[0] == "i" and bits(left) + bits(right) > 24
        text, kind = self.pick(
            [
                (f"({both})((u{bits(both)}){a} {sign} {b})" if may_overflow else f"{a} {sign} {b}", both),
                (f"(u32){a} {sign} (i32){self.number()[0]}", "u32"),
                (f"{a} {self.pick('&|^')} {b}", both),
                (f"{a} {self.pick('/%')} ({self.pick(['2 +', '-2 -'])} ({b} & 15))", both),
                (f"{a} {self.pick('/%')} {self.pick([1, 2, 3, 16, -4])}", common(left)),
                (f"{a} >> ({b} & {bits(common(left)) - 1})", common(left)),
                (f"(u{bits(both)}){a} << ({b} & {bits(both) - 1})", f"u{bits(both)}"),
                (f"{a} {self.pick(['<', '<=', '>', '>=', '==', '!=', '&&', '||'])} {b}", "bool"),
                (f"{self.condition(scope)} ? {a} : {b}", both),
                (f"({kind}){a}", kind),
                (f"~+{a}", common(left)),
                (f"!{a}", "bool"),
                (f"(i32)((i8){a} * 0.25f - (u8){b})", "i32"),
            ]
        )
        return f"({text})", kind

    def condition(self, scope: Scope) -> str:
        """One that often goes either way."""
        a, b = self.value(scope, 0)[0], self.value(scope, 0)[0]
        return self.pick([f"({a} & {self.pick([1, 2, 5])})", f"({a} < {b})", f"((u8){a} % 3 == 1)"])

    def record(self, scope: Scope) -> str:
        a, b = (self.indexed(scope, self.pick(scope.records)) for _ in range(2))
        return self.pick([a, f"{self.condition(scope)} ? {a} : {b}", f"record_of({self.value(scope, 1)[0]})"])

    def of_type(self, scope: Scope, kind: str) -> str:
        return self.record(scope) if kind == "record" else self.value(scope)[0]

    # ---- Statements ----

    def effect(self, scope: Scope) -> str:
        (target, kind), (value, given) = self.place(scope), self.value(scope)
        choices = [f"{target} = {value}", f"{target} {self.pick('&|^')}= {value}", f"note(c, {value})"]
        if common(kind, given)[0] == "u" or bits(kind) + bits(given) <= 24:
            choices += [f"{target} {self.pick('+-*')}= {value}"]
        if kind not in ("bool", "i32", "i64"):
            choices += [f"note(c, {self.pick(['{}++', '--{}']).format(target)})", f"{target} >>= {value} & 7"]
        return self.pick(choices)

    def simple(self, scope: Scope) -> str:
        test, a, b = self.condition(scope), self.effect(scope), self.effect(scope)
        others = [
            f"{test} {self.pick(['&&', '||'])} ({a}, {self.condition(scope)}) ? (void)({b}) : (void)0",
            f"p = {self.local_address(scope)}",
            f"q = {test} ? &r : {self.indexed(scope, '&rows[2]')}",
            f"{self.indexed(scope, self.pick(scope.records))} = {self.record(scope)}",
        ]
        return (a if self.chance(0.65) else self.pick(others)) + ";"

    def call(self, scope: Scope) -> str:
        if not self.functions or not self.calls_left:
            return self.simple(scope)
        self.calls_left -= 1
        name, result = self.pick(self.functions)
        call = f"{name}(c, {self.value(scope)[0]}, {self.local_address(scope)}, {self.record(scope)})"
        return f"r = {call};" if result == "record" else self.pick([f"a += {call};", f"note(c, {call});"])

    def jump(self, scope: Scope) -> str:
        jump = self.pick([*scope.jumps * 3, f"return {self.of_type(scope, scope.result)}"])
        return f"if ({self.condition(scope)}) {{ {self.simple(scope)} {jump}; }}"

    def branch(self, scope: Scope) -> str:
        otherwise = f" else {self.block(scope)}" if self.chance(0.5) else ""
        return f"if ({self.condition(scope)}) {self.block(scope)}{otherwise}"

    def loop(self, scope: Scope) -> str:
        i, count = self.name(), self.random.randrange(4)
        bound = self.pick([count, f"(int)({self.value(scope, 1)[0]} & 3)"])
        body = self.block(replace(scope, counters=(*scope.counters, (i, "i32")), jumps=("break", "continue")))
        return self.pick(
            [
                f"for (int {i} = 0; {i} < {bound}; {i}++) {body}",
                f"for (int {i} = 0; {i} < {bound}; {i}++, {self.effect(scope)}) {body}",
                f"{{ int {i} = 0; while ({i}++ < {bound}) {body} note(c, {i}); }}",
                f"{{ int {i} = 0; do {body} while (++{i} < {bound}); note(c, {i}); }}",
                f"for (int {i} = 0;;) {{ if (++{i} > {bound}) break; {body} }}",
                f"{self.pick(['UNROLLED', 'ROLLED'])}({i}, {count}) {body}",
            ]
        )

    def switch(self, scope: Scope) -> str:
        inner = replace(scope, jumps=(*scope.jumps, "break"), depth=scope.depth + 1)
        labels = self.random.sample(["default", "case 0", "case 1", "case 2", "case 3"], 3)
        endings = ["", self.simple(inner), *(f"{jump};" for jump in inner.jumps)]
        cases = "".join(f"\n{label}: {self.statement(inner)} {self.pick(endings)}" for label in labels)
        return f"switch ({self.value(scope, 1)[0]} & 3) {{{cases}\n}}"

    def statement(self, scope: Scope) -> str:
        kinds: list[Callable[[Scope], str]] = [self.simple, self.simple, self.call, self.jump]
        if scope.depth < 3:
            kinds += [self.branch, self.loop, self.loop, self.switch]
        return self.pick(kinds)(scope)

    def block(self, scope: Scope) -> str:
        name, kind = self.name(), self.pick(SCALARS)
        lines = [f"{kind} {name} = {self.value(scope)[0]};"]
        inner = replace(scope, places=(*scope.places, (name, kind)), depth=scope.depth + 1)
        lines += [self.statement(inner) for _ in range(self.random.randint(1, 3))]
        return "{\n" + "\n".join(lines) + f"\nnote(c, {name});\n}}"

    def function(self, name: str, result: str, depth: int) -> str:
        kinds = [self.pick(SCALARS) for _ in range(3)]
        starts = [self.pick([self.number()[0], f"x >> {7 * i}"]) for i in range(3)]
        scalars = [(f"s{i}", kind) for i, kind in enumerate(kinds)]
        places = (
            ("x", "u64"),
            ("a", "u32"),
            ("(*p)", "u32"),
            ("words[4]", "u32"),
            ("grid[2][3]", "i8"),
            *scalars,
        )
        scope = Scope(result, places, ("r", "(*q)", "rows[2]", "(*c->near)", "(*c->far)"), depth=depth)
        self.calls_left = 2
        lines = [
            f"FN {result} {name}(context *c, u64 x, u32 *p, record r) {{",
            "u32 a = x >> 3, words[4] = {1, (u32)x, (u32)(x >> 32)};",
            "i8 grid[2][3] = {{-1, (i8)x}, {3}};",
            "record rows[2] = {record_of(x * 3), {9}}, *q = &r;",
            *(f"{kind} {name} = {start};" for (name, kind), start in zip(scalars, starts, strict=True)),
            *(self.statement(scope) for _ in range(5 - depth)),
            "note(c, x + a + *p + s0 + s1 + s2 + digest(r) + 3 * digest(rows[0]) + 5 * digest(rows[1]));",
            "UNROLLED(i, 6) note(c, words[i % 4] + grid[i / 3][i % 3]);",
            f"return {self.of_type(scope, result)};\n}}\n",
        ]
        self.functions.append((name, result))
        return "\n".join(lines)


def random_program(seed: int) -> str:
    """Its function `run` takes a u64 for each thread, and gives a u64 and a record for each."""
    writer = Writer(seed)
    helpers = [
        writer.function(f"helper{i}", writer.pick([*SCALARS, "record", "record"]), 2) for i in range(2)
    ]
    return f"""{PRELUDE}{"".join(helpers)}{writer.function("outermost", "u64", 0)}
FN void run(SHARED u8 *shared, tensor seeds, tensor results, tensor records) {{
    const int t = thread_id();
    const u64 x = ((GLOBAL u64 *)seeds.data)[t];
    context c = {{0, (SHARED record *)shared + t, (GLOBAL record *)records.data + t}};
    u32 word = 1;
    *c.near = record_of(x * 5), *c.far = record_of(x * 9);
    note(&c, outermost(&c, x, &word, record_of(x)));
    sync_block();
    const u64 next = digest(((SHARED record *)shared)[(t + 1) % THREADS]);
    ((GLOBAL u64 *)results.data)[t] = c.trace + word + next + 3 * digest(*c.far);
}}
"""
