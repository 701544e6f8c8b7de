"""Prints unicode.h, from the Unicode tables in the regex package. Pass the result through clang-format."""

import regex

EVERYTHING = "".join(map(chr, range(0x110000)))

print("/* Made by unicode.py. Each pair is the first code point of a range, and the one after its last. */")
print("#pragma once\n#include <stdint.h>")
for name, kind in ("LETTERS", "L"), ("NUMBERS", "N"), ("SPACES", "White_Space"):
    bounds = (bound for run in regex.finditer(rf"\p{{{kind}}}+", EVERYTHING) for bound in run.span())
    print(f"\nstatic const uint32_t {name}[] = {{{', '.join(map(str, bounds))}}};")
