/* Prints the state of each chart, for explain, fetch and vendor. */
#pragma once

#include "cli/manifest/chart_state.h"

/* The text has a paragraph for each chart. */
void report_text(const struct chart_states *states);
void report_json(const struct chart_states *states);
