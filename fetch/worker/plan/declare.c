#include "fetch/worker/plan/declare.h"

#include "base/url.h"
#include "base/version.h"

#include <string.h>

struct chart_decl *declare_skipped(struct plan *plan, const char *file,
				   unsigned line, const char *name,
				   const char *format, ...)
{
	/* A helmfile may have a URL, and so a password, in place of a name. */
	g_autofree char *shown = name && strstr(name, "://")
					 ? url_redact(name)
					 : g_strdup(name ?: "");
	struct chart_decl *decl = plan_add_decl(plan, file, line, shown);
	va_list arguments;

	va_start(arguments, format);
	decl->refusal = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	return decl;
}

bool declare_if_templated(struct plan *plan, const char *name,
			  struct field field)
{
	if (field.is_templated)
		declare_skipped(plan, field.file, field.line, name,
				field.value ? "%s is templated"
					    : "%s may come from this template",
				field.key);
	return field.is_templated;
}

struct chart_decl *declare_unparsed(struct plan *plan,
				    const struct document *document)
{
	return declare_skipped(
		plan, document->file, document->problem_line, NULL, "%s",
		document->mask
			? "this template is not YAML until it is rendered"
			: document->problem);
}

bool declare_local(struct plan *plan, struct snapshot *snapshot,
		   struct field chart, const char *path)
{
	const struct file_result *result =
		path ? snapshot_ask(snapshot, ASK_TYPE, path) : NULL;
	if (!result || result->type != FILE_DIRECTORY)
		return false;

	plan_add_decl(plan, chart.file, chart.line, chart.text)->path =
		g_strdup(result->path);
	return true;
}

bool declare_is_plain_tag(const char *revision)
{
	return revision && !strchr(revision, ':') &&
	       !version_check_constraint(revision, NULL);
}

static int compare_places(const void *first, const void *second)
{
	const struct chart_decl *a = *(struct chart_decl *const *)first;
	const struct chart_decl *b = *(struct chart_decl *const *)second;

	return strcmp(a->file, b->file)
		       ?: (a->line > b->line) - (a->line < b->line);
}

void declare_sort(struct plan *plan)
{
	g_ptr_array_sort(plan->decls, compare_places);
}
