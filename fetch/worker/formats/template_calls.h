/*
 * Finds the functions that a Go template calls, to tell whether Helm renders it
 * the same each time. Nothing is evaluated, so a call counts even if it is
 * never reached.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Starts zeroed, and gathers what any number of texts do. */
struct template_calls {
	char *varying; /* about the first that may vary, such as "calls now" */
	bool tpl;      /* text is evaluated as a template */
	bool by_base_name; /* files are put in a map by their base names */
};

/* For a template. Any function that is not known to repeat counts as varying.
 */
void template_calls_read(struct template_calls *calls, const char *text,
			 size_t size);

/*
 * For text of which any part may be given to tpl. Only the functions that are
 * known to vary count, since Prometheus and others have the same syntax.
 */
void template_calls_skim(struct template_calls *calls, const char *text,
			 size_t size);
