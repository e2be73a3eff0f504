#include "cli/helm/dependency_refresh.h"

#include "base/error.h"
#include "base/url.h"
#include "cli/helm/home.h"
#include "cli/helm/real_helm.h"
#include "cli/helm/subcommands.h"

/* The repositories that helm refreshes, the unmanaged ones first. */
struct refresh {
	GPtrArray *entries; /* struct helm_repository * */
	unsigned unmanaged; /* how many of them have not been added */
};

const char *dependency_repository_name(char **added,
				       const struct chart_decl *decl)
{
	for (char **pair = added; *pair; pair += 2)
		if (plan_same_repository(pair[1], decl->request->repository))
			return pair[0];
	return NULL;
}

/* Whether Helm has refreshed this repository for an earlier dependency. */
static bool was_refreshed(const GPtrArray *decls, unsigned position)
{
	const struct chart_decl *decl = decls->pdata[position];

	for (unsigned i = 0; i < position; i++) {
		const struct chart_decl *earlier = decls->pdata[i];

		/* Helm 3 refreshes a repository once for each chart in it. */
		if (earlier->request &&
		    g_str_equal(earlier->request->repository,
				decl->request->repository) &&
		    (g_str_equal(earlier->name, decl->name) ||
		     !real_helm_predates("4.0.0")))
			return true;
	}
	return false;
}

static struct refresh list_unmanaged(const struct plan *plan, char **added)
{
	GPtrArray *entries = helm_repository_list_new();

	for (unsigned i = 0; i < plan->decls->len && !plan->locked; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];
		if (!decl->request)
			continue;

		const char *url = decl->request->repository;
		if (url_kind(url) == URL_OCI ||
		    dependency_repository_name(added, decl) ||
		    was_refreshed(plan->decls, i))
			continue;

		g_autofree char *name = helm_home_unmanaged_name(url);
		g_ptr_array_add(
			entries,
			helm_repository_new(name, url, &(struct login){ 0 }));
	}
	return (struct refresh){ entries, entries->len };
}

/* Of several names for one URL, Helm 4 refreshes only the last. */
static void append(struct refresh *refresh, const char *name, const char *url,
		   const struct login *login)
{
	GPtrArray *entries = refresh->entries;

	for (unsigned i = entries->len; i-- > refresh->unmanaged;) {
		const struct helm_repository *earlier = entries->pdata[i];

		if (plan_same_repository(earlier->url, url) &&
		    !real_helm_predates("4.0.0"))
			g_ptr_array_remove_index(entries, i);
	}
	g_ptr_array_add(entries, helm_repository_new(name, url, login));
}

static void describe_one(GString *out, const struct helm_repository *entry,
			 bool is_added, const GError *error)
{
	g_autofree char *url = url_redact(entry->url);
	const char *name = is_added ? entry->name : url;
	if (!error) {
		g_string_append_printf(out, HELM_UPDATED, name);
		return;
	}

	g_string_append_printf(
		out,
		"...Unable to get an update from the \"%s\" chart repository",
		name);
	if (is_added)
		g_string_append_printf(out, " (%s)", url);
	g_string_append_printf(out, ":\n\t%s\n", error->message);
}

/* errors is from helm_home_update(), or NULL. */
static char *describe(const struct refresh *refresh, const GPtrArray *errors)
{
	const GPtrArray *entries = refresh->entries;
	GString *out = g_string_new(NULL);

	if (refresh->unmanaged > 0)
		g_string_append(
			out,
			"Getting updates for unmanaged Helm repositories...\n");
	for (unsigned i = 0; i < entries->len; i++) {
		if (i == refresh->unmanaged)
			g_string_append(out, HELM_UPDATE_BEGINS);
		describe_one(out, entries->pdata[i], i >= refresh->unmanaged,
			     errors ? errors->pdata[i] : NULL);
	}
	if (entries->len > refresh->unmanaged)
		g_string_append(out, HELM_UPDATE_ENDS);
	return g_string_free(out, false);
}

char *dependency_refresh_describe(const struct helm_args *args,
				  const struct plan *plan, char **added)
{
	if (args->skip_refresh)
		return g_strdup("");

	struct refresh refresh = list_unmanaged(plan, added);
	g_autoptr(GPtrArray) entries G_GNUC_UNUSED = refresh.entries;
	for (char **pair = added; *pair; pair += 2)
		append(&refresh, pair[0], pair[1], &(struct login){ 0 });
	return describe(&refresh, NULL);
}

static bool is_needed(const struct plan *plan, const char *url)
{
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (decl->request &&
		    plan_same_repository(decl->request->repository, url))
			return true;
	}
	return false;
}

/*
 * The command goes on through an outage, and past a refusal from a repository
 * that the chart does not need. After any other failure, helm knows best.
 */
static bool check_failures(const struct plan *plan, const GPtrArray *entries,
			   const GPtrArray *errors, GError **error)
{
	for (unsigned i = 0; i < errors->len; i++) {
		const struct helm_repository *entry = entries->pdata[i];
		const GError *cause = errors->pdata[i];
		if (!cause || error_is(cause, CHARTFS_ERROR_UNAVAILABLE) ||
		    error_is(cause, CHARTFS_ERROR_TIMEOUT))
			continue;

		bool is_refusal = error_is(cause, CHARTFS_ERROR_NOT_FOUND) ||
				  error_step(cause) == STEP_LOGIN;
		if (!is_refusal || is_needed(plan, entry->url)) {
			g_propagate_error(error, g_error_copy(cause));
			return false;
		}
	}
	return true;
}

char *dependency_refresh(struct engine *engine, const struct helm_args *args,
			 const struct plan *plan, char **added,
			 int64_t not_before, GError **error)
{
	if (args->skip_refresh)
		return g_strdup("");

	g_autoptr(GPtrArray) list = helm_home_list(engine, args, error);
	if (!list)
		return NULL;

	struct refresh refresh = list_unmanaged(plan, added);
	g_autoptr(GPtrArray) entries = refresh.entries;
	for (unsigned i = 0; i < list->len; i++) {
		const struct helm_repository *next = list->pdata[i];

		append(&refresh, next->name, next->url, &next->login);
	}

	g_autoptr(GPtrArray) errors =
		helm_home_update(engine, args, entries, false, not_before);
	return check_failures(plan, entries, errors, error)
		       ? describe(&refresh, errors)
		       : NULL;
}
