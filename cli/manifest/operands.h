/* Tells paths from references to charts, for fetch, explain and export. */
#pragma once

#include "fetch/client/scan.h"

/* As helm's flags of the same names. Both are owned, and may be NULL. */
struct reference_flags {
	char *repository;
	char *version;
};

/* Two entries of a struct usage. */
#define REFERENCE_ENTRIES(flags)                                          \
	{ "repo",                                                         \
	  0,                                                              \
	  0,                                                              \
	  G_OPTION_ARG_FILENAME,                                          \
	  &(flags).repository,                                            \
	  "Take the operands for charts of this repository",              \
	  "URL" },                                                        \
	{                                                                 \
		"version", 0, 0, G_OPTION_ARG_FILENAME, &(flags).version, \
			"Choose this version or range of each CHART",     \
			"VERSION"                                         \
	}

void reference_flags_clear(struct reference_flags *flags);

/* If the flags lack an operand, says so and returns EXIT_USAGE; else 0. */
int reference_flags_check(const struct reference_flags *flags,
			  char *const *operands);

/* scan_new() of every kind. An operand that is no file may name a chart. */
struct scan *operands_scan(struct engine *engine, char *const *operands,
			   const struct reference_flags *flags, GError **error);

typedef struct reference_flags reference_flags_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(reference_flags_t, reference_flags_clear)
