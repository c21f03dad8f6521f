// A library for the subject to load. The compiler is told NAME.

#include "touch.h"

TOUCH(NAME)

void (*entry)(volatile char *) = NAME;

char library_table[BYTES] __attribute__((aligned(PAGE)));
