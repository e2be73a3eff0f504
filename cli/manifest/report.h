/* Printing verdicts, for explain, fetch and vendor. */
#pragma once

#include "cli/manifest/chart_state.h"

/* A paragraph for each. */
void report_text(const struct chart_states *states);
void report_json(const struct chart_states *states);
