/*
 * Adds charts to a plan of LAYOUT_NONE, from the fields of a document. A chart
 * that cannot be known is declared with the reason, and reported as skipped.
 */
#pragma once

#include "fetch/protocol/plan.h"
#include "fetch/protocol/snapshot.h"
#include "fetch/worker/formats/document.h"

/* name may be NULL. */
struct chart_decl *declare_skipped(struct plan *plan, const char *file,
				   unsigned line, const char *name,
				   const char *format, ...) G_GNUC_PRINTF(5, 6);

/* Skips the chart called name if the field is templated. Returns whether so. */
bool declare_if_templated(struct plan *plan, const char *name,
			  struct field field);

/* Skips a document that does not parse. */
struct chart_decl *declare_unparsed(struct plan *plan,
				    const struct document *document);

/*
 * Declares the chart in a directory of the work tree, which a scan then
 * follows. Returns false, and adds nothing, unless that directory exists.
 */
bool declare_local(struct plan *plan, struct snapshot *snapshot,
		   struct field chart, const char *path);

/* Whether a registry would take a revision for a tag that is not a version. */
bool declare_is_plain_tag(const char *revision);

/* Puts the declarations in the order of their files and lines. */
void declare_sort(struct plan *plan);
