/* The check that "chartfs doctor --online" makes of each declared source. */
#pragma once

#include "cli/mount/findings.h"

/* Blocks while it fetches from the sources that the operands declare. */
void online_check(struct report *report);
