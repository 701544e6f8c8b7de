/* What the command says of itself. */
#pragma once
#include <stdbool.h>
#include <stdio.h>

/* Every verb, and every option. */
void print_help(FILE *to);
/* One verb, and the options that go with it and with `operation`, if that is not 0. Prints nothing, and is
 * false, if there is no such verb. */
bool print_help_of(const char *verb, int operation);
