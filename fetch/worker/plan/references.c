/*
 * Plans the references on a command line. The plan's files are the operands,
 * and its two sources are the values of --repo and --version, or "".
 */
#include "fetch/worker/plan/planner.h"

#include "base/error.h"
#include "base/url.h"
#include "fetch/worker/auth/credentials.h"

#include <string.h>

/* The last slash in text that is not part of "://", or NULL. */
static const char *last_slash(const char *text)
{
	const char *scheme = strstr(text, "://");

	return strrchr(scheme ? scheme + strlen("://") : text, '/');
}

/*
 * Removes "@VERSION" from the last component of text, and returns VERSION. In a
 * URL with no path, an @ ends a password instead.
 */
static const char *take_version(char *text)
{
	const char *slash = last_slash(text);
	if (!slash && strstr(text, "://"))
		return NULL;

	char *at = strchr(slash ?: text, '@');

	if (at)
		*at++ = '\0';
	return at && *at ? at : NULL;
}

static bool add_remote_base(struct plan *plan, const char *text)
{
	g_autoptr(remote_base_t) base = remote_base_parse(text);
	if (!base || !base->ref || base->may_be_file)
		return false;

	plan_add_remote_base(plan, "", 0, g_steal_pointer(&base));
	return true;
}

/* Splits "URL/NAME" or "REPOSITORY/NAME", and returns the repository's URL. */
static char *find_repository(const struct job *job, const char *text,
			     const char **name, GError **error)
{
	g_autofree char *shown = url_redact(text);
	const char *scheme = strstr(text, "://");
	const char *slash = scheme ? last_slash(text) : strchr(text, '/');
	if (!slash || !slash[1] ||
	    (scheme && (g_str_has_suffix(text, ".tgz") || strchr(slash, '?'))))
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"%s names no chart: write URL/NAME, or --repo URL NAME",
			shown);

	g_autofree char *prefix = g_strndup(text, slash - text);
	*name = slash + 1;
	if (scheme)
		return g_steal_pointer(&prefix);

	g_autofree char *shown_prefix = url_redact(prefix);
	return credentials_repository_url(job, prefix)
		       ?: fail_null(
				  error, CHARTFS_ERROR_INVALID,
				  "cannot read %s: No such file or directory, and helm has no repository \"%s\"",
				  shown, shown_prefix);
}

static bool add_reference(struct plan *plan, const struct job *job,
			  const char *operand, GError **error)
{
	const char *repository = *plan->sources[0] ? plan->sources[0] : NULL;
	const char *version = *plan->sources[1] ? plan->sources[1] : NULL;
	if (!repository && !version && add_remote_base(plan, operand))
		return true;
	if (repository && strstr(operand, "://"))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "with --repo, a chart is a name, and not a URL");

	/* In a registry, a digest follows the @, and a tag follows a colon. */
	g_autofree char *text = g_strdup(operand);
	const char *own = strstr(text, "@sha256:") ? NULL : take_version(text);
	if (own && version)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s has a version, and --version gives another",
			    strrchr(operand, '/') ? strrchr(operand, '/') + 1
						  : operand);

	const char *name = text;
	g_autofree char *url =
		repository ? g_strdup(repository)
			   : find_repository(job, text, &name, error);
	if (!url)
		return false;

	/* The user has named it, so it is not to be skipped. */
	struct chart_decl *decl =
		plan_add_request(plan, "", 0, url, name, own ?: version);
	decl->invalid = decl->refusal != NULL;
	return true;
}

bool plan_references(struct plan *plan, G_GNUC_UNUSED struct snapshot *snapshot,
		     const struct job *job, GError **error)
{
	if (g_strv_length(plan->sources) != 2)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "malformed call for a plan");

	for (char **operand = plan->files; *operand; operand++)
		if (!add_reference(plan, job, *operand, error))
			return false;
	return true;
}
