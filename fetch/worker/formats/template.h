/*
 * Rewrites a Go template of YAML, such as a helmfile or a chart's template, so
 * that it parses as YAML. Nothing is evaluated, and every line keeps its
 * number.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The lines from an if, range, with or else to its else or end. */
struct template_branch {
	unsigned first;
	unsigned last;
};

struct template_line {
	unsigned branch; /* the innermost, as a position among the branches */
	bool is_blank;	 /* once masked */
	bool has_output; /* it held only actions, and one of them prints */
	bool is_outer;	 /* that output starts in one of the first columns */
};

struct template_mask {
	/* An action alone on its line is left out; any other is a word. */
	GString *text;
	unsigned first_line;
	GArray *lines;	  /* struct template_line */
	GArray *branches; /* struct template_branch; the first is everything */
	GPtrArray *actions; /* the text of each */
};

struct template_mask *template_mask_new(const char *text, unsigned first_line);
void template_mask_free(struct template_mask *mask);

/* A scalar of the masked text, with its actions put back. */
char *template_mask_restore(const struct template_mask *mask,
			    const char *scalar);

/* NULL for a line outside the text. */
const struct template_line *template_mask_line(const struct template_mask *mask,
					       unsigned number);

/* The innermost branch around a line. */
struct template_branch template_mask_branch(const struct template_mask *mask,
					    unsigned number);

/* Whether text has a Go action, or a variable of Flux's or of kustomize's. */
bool template_is_in(const char *text);
