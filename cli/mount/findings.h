/* Collects what "chartfs doctor" finds, and prints it as a table or as JSON. */
#pragma once

#include "cli/common/options.h"
#include "cli/common/table.h"

enum severity {
	SEVERITY_OK,
	SEVERITY_WARNING, /* chartfs works, but less well than it could */
	SEVERITY_ERROR,
};

/* The results so far, in both of the forms that can be printed. */
struct report {
	const struct options *options;
	const char *check; /* the name of the one that is running */
	enum severity worst;
	json_t *findings;
	struct table *table;
	GString *fixes;
};

struct report findings_begin(const struct options *options);

/*
 * fix says what to do about it, and is NULL only for SEVERITY_OK. Returns the
 * finding's JSON object, borrowed, to which the caller may add members.
 */
json_t *findings_add(struct report *report, enum severity severity,
		     const char *fix, const char *format, ...)
	G_GNUC_PRINTF(4, 5);

#define found_ok(report, ...) \
	findings_add(report, SEVERITY_OK, NULL, __VA_ARGS__)
#define found_warning(report, ...) \
	findings_add(report, SEVERITY_WARNING, __VA_ARGS__)
#define found_error(report, ...) \
	findings_add(report, SEVERITY_ERROR, __VA_ARGS__)

/* Prints and frees the findings. Returns the exit status. */
int findings_end(struct report *report);
