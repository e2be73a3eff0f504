/* Logs what went wrong or was skipped, once each, and counts the outcomes. */
#pragma once

#include "cli/manifest/chart_state.h"

/* A chart or a revision counts once, however many manifests declare it. */
struct summary {
	unsigned fetched;
	unsigned cached;
	unsigned failed;
	unsigned skipped;
};

struct summary summary_of(const struct chart_states *states);

/* Such as "3 fetched, 0 already cached, 1 failed". */
void summary_print(const struct summary *summary);

/* Logs one error for each cause. Returns whether there was none. */
bool summary_log_faults(const struct chart_states *states);

/* Logs a warning for each thing that was skipped. */
void summary_log_skipped(const struct chart_states *states);

/* Says where nothing was found, and what was looked for. */
char *summary_of_nothing(char **operands);
