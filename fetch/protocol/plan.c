#include "fetch/protocol/plan.h"

#include "base/config.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/url.h"
#include "base/version.h"
#include "fetch/protocol/snapshot.h"

#include <string.h>

static void chart_decl_free(void *data)
{
	struct chart_decl *decl = data;

	g_free(decl->file);
	g_free(decl->name);
	g_free(decl->repository);
	g_free(decl->version);
	request_free(decl->request);
	g_clear_pointer(&decl->packaged, chart_unref);
	g_free(decl->refusal);
	g_free(decl->home);
	g_free(decl->path);
	g_free(decl->alias);
	g_free(decl);
}

static void vendored_chart_free(void *data)
{
	struct vendored_chart *vendored = data;

	g_free(vendored->file);
	g_free(vendored->name);
	g_free(vendored->version);
	g_free(vendored);
}

struct plan *plan_new(enum plan_kind kind, const char *directory)
{
	struct plan *plan = g_atomic_rc_box_new0(struct plan);

	plan->kind = kind;
	plan->directory = g_strdup(directory);
	plan->decls = g_ptr_array_new_with_free_func(chart_decl_free);
	plan->indexes = g_ptr_array_new_with_free_func(chart_decl_free);
	plan->vendored_charts =
		g_ptr_array_new_with_free_func(vendored_chart_free);
	plan->bases = g_new0(char *, 1);
	plan->resource_files = g_new0(char *, 1);
	plan->remote_bases = g_ptr_array_new_with_free_func(
		(GDestroyNotify)remote_base_free);
	return plan;
}

struct chart_decl *plan_add_decl(struct plan *plan, const char *file,
				 unsigned line, const char *name)
{
	struct chart_decl *decl = g_new0(struct chart_decl, 1);

	decl->file = g_strdup(file);
	decl->line = line;
	decl->name = g_strdup(name);
	g_ptr_array_add(plan->decls, decl);
	return decl;
}

struct vendored_chart *plan_add_vendored(struct plan *plan, const char *file)
{
	struct vendored_chart *vendored = g_new0(struct vendored_chart, 1);

	vendored->file = g_strdup(file);
	g_ptr_array_add(plan->vendored_charts, vendored);
	return vendored;
}

/* Sets *name to the last component of the URL, and returns the rest. */
static char *split_oci(const char *repository, const char *path, char **name)
{
	g_autofree char *url =
		g_build_path("/", repository + strlen("oci://"), path, NULL);

	while (g_str_has_suffix(url, "/"))
		url[strlen(url) - 1] = '\0';

	char *slash = strrchr(url, '/');
	*name = g_strdup(slash ? slash + 1 : "");
	if (slash)
		*slash = '\0';
	return g_strconcat("oci://", url, NULL);
}

static bool check_chart_name(const char *name, GError **error)
{
	if (!*name)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the chart has no name");
	return plan_is_file_name(name) ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "\"%.80s\" is not a chart name", name);
}

struct chart_decl *plan_add_request(struct plan *plan, const char *file,
				    unsigned line, const char *repository,
				    const char *name, const char *version)
{
	bool is_oci = url_kind(repository) == URL_OCI;
	g_autofree char *last = is_oci ? NULL : g_strdup(name ?: "");
	g_autofree char *url = is_oci ? split_oci(repository, name, &last)
				      : g_strdup(repository);
	const char *tag = is_oci ? strpbrk(last, ":@") : NULL;
	struct chart_decl *decl = plan_add_decl(plan, file, line, last);
	g_autoptr(GError) fault = NULL;

	if (tag)
		decl->name[tag - last] = '\0';
	decl->repository = url_redact(url);
	decl->version = g_strdup(tag && !version ? tag + 1 : version);
	if (plan_check_repository(url, &fault) &&
	    check_chart_name(decl->name, &fault)) {
		decl->request = request_new(url, last, version, SELECT_PULL);
	} else {
		decl->refusal = g_strdup(fault->message);
		decl->invalid = !error_is(fault, CHARTFS_ERROR_NOT_FOUND);
	}
	return decl;
}

void plan_add_remote_base(struct plan *plan, const char *file, unsigned line,
			  struct remote_base *base)
{
	base->file = g_strdup(file);
	base->line = line;
	g_ptr_array_add(plan->remote_bases, base);
}

bool plan_is_file_name(const char *text)
{
	return path_is_name(text) && !text_has_control(text) &&
	       g_utf8_validate(text, -1, NULL);
}

bool plan_check_repository(const char *url, GError **error)
{
	g_autofree char *shown = url_redact(url);

	if (!strstr(url, "://"))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "repository \"%.200s\" is not a URL", shown);
	if (url_kind(url) == URL_UNSUPPORTED)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "%.200s is not an http, https, oci or git+ "
			    "repository",
			    shown);

	g_autofree char *identity = url_identity(url, error);
	return identity != NULL;
}

struct plan *plan_ref(struct plan *plan)
{
	return g_atomic_rc_box_acquire(plan);
}

static void plan_clear(void *data)
{
	struct plan *plan = data;

	g_free(plan->directory);
	g_ptr_array_unref(plan->decls);
	g_ptr_array_unref(plan->indexes);
	g_ptr_array_unref(plan->vendored_charts);
	g_free(plan->refusal);
	g_free(plan->lock_fault);
	g_strfreev(plan->bases);
	g_strfreev(plan->resource_files);
	g_strfreev(plan->files);
	g_strfreev(plan->sources);
	g_ptr_array_unref(plan->remote_bases);
	snapshot_free(plan->snapshot);
}

void plan_unref(struct plan *plan)
{
	if (plan)
		g_atomic_rc_box_release_full(plan, plan_clear);
}

static char *userinfo_of(const char *url)
{
	const char *start = strstr(url, "://");
	if (!start)
		return NULL;

	start += strlen("://");
	const char *end = memrchr(start, '@', strcspn(start, "/?#"));
	return end ? g_strndup(start, end - start) : NULL;
}

bool plan_same_repository(const char *a, const char *b)
{
	if (strcmp(a, b) == 0)
		return true;

	g_autofree char *identity_a = url_identity(a, NULL);
	g_autofree char *identity_b = url_identity(b, NULL);
	g_autofree char *user_a = userinfo_of(a);
	g_autofree char *user_b = userinfo_of(b);
	return identity_a && g_strcmp0(identity_a, identity_b) == 0 &&
	       g_strcmp0(user_a, user_b) == 0;
}

bool chart_decl_is_strict(const struct chart_decl *decl,
			  const struct config *config)
{
	if (decl->request)
		return request_is_strict(decl->request, config);
	return decl->repository &&
	       config_is_strict(config, decl->repository, decl->name);
}

bool plan_is_strict(const struct plan *plan, const struct config *config)
{
	for (unsigned i = 0; i < plan->decls->len; i++)
		if (chart_decl_is_strict(plan->decls->pdata[i], config))
			return true;
	return false;
}

bool chart_decl_equivalent(const struct chart_decl *a,
			   const struct chart_decl *b)
{
	if (strcmp(a->name, b->name) != 0 || !a->refusal != !b->refusal ||
	    a->stable_only != b->stable_only)
		return false;
	if (a->packaged || b->packaged)
		return a->packaged && b->packaged &&
		       digest_equal(&a->packaged->digest, &b->packaged->digest);

	const struct request *x = a->request;
	const struct request *y = b->request;
	if (!x || !y)
		return !x && !y;
	return plan_same_repository(x->repository, y->repository) &&
	       g_strcmp0(x->version, y->version) == 0 &&
	       g_strcmp0(x->remote, y->remote) == 0 &&
	       g_strcmp0(x->lock.entry, y->lock.entry) == 0 &&
	       g_strcmp0(x->lock.fault, y->lock.fault) == 0 &&
	       x->lock.is_missing == y->lock.is_missing &&
	       x->selection == y->selection && x->devel == y->devel;
}

bool plan_equivalent(const struct plan *a, const struct plan *b)
{
	if (a == b)
		return true;

	bool same = g_strcmp0(a->refusal, b->refusal) == 0 &&
		    a->decls->len == b->decls->len &&
		    a->vendored_charts->len == b->vendored_charts->len;
	for (unsigned i = 0; same && i < a->decls->len; i++)
		same = chart_decl_equivalent(a->decls->pdata[i],
					     b->decls->pdata[i]);
	for (unsigned i = 0; same && i < a->vendored_charts->len; i++) {
		const struct vendored_chart *x = a->vendored_charts->pdata[i];
		const struct vendored_chart *y = b->vendored_charts->pdata[i];

		same = g_str_equal(x->file, y->file) &&
		       x->downloaded == y->downloaded &&
		       digest_equal(&x->digest, &y->digest);
	}
	return same;
}

/*
 * Whether decl prevents pick from being served at path. With aliases, the
 * reader may be an old kustomize, which uses the first chart of a name for all
 * of them.
 */
static bool conflicts(const struct chart_decl *decl,
		      const struct chart_decl *pick, const char *path,
		      bool aliases)
{
	if (g_strcmp0(decl->path, path) == 0 ||
	    (aliases && g_strcmp0(decl->alias, path) == 0))
		return !chart_decl_equivalent(decl, pick);

	/* Helm would unpack one of the two charts inside the other. */
	return decl->path && decl->repository &&
	       !g_str_equal(decl->path, path) &&
	       (path_below(path, decl->path) || path_below(decl->path, path));
}

static const struct chart_decl *find_by_path(const GPtrArray *decls,
					     const char *path)
{
	const struct chart_decl *by_alias = NULL;

	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		if (g_strcmp0(decl->path, path) == 0)
			return decl;
		if (!by_alias && g_strcmp0(decl->alias, path) == 0)
			by_alias = decl;
	}
	return by_alias;
}

static const struct chart_decl *
pick_for(const GPtrArray *decls, const char *path, bool aliases, char **why)
{
	const struct chart_decl *pick = find_by_path(decls, path);
	if (!pick)
		return NULL;

	g_autofree char *reason = NULL;
	if (!pick->request)
		reason = g_strdup_printf("%s:%u: %s", pick->file, pick->line,
					 pick->refusal ?: "the chart is local");
	for (unsigned i = 0; i < decls->len && !reason; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		if (conflicts(decl, pick, path, aliases))
			reason = g_strdup_printf(
				"%s:%u and %s:%u declare different charts "
				"for %s",
				pick->file, pick->line, decl->file, decl->line,
				path);
	}

	if (!reason)
		return pick;
	if (why)
		*why = g_steal_pointer(&reason);
	return NULL;
}

const struct chart_decl *chart_decl_pick(const GPtrArray *decls,
					 const char *path, char **why)
{
	return pick_for(decls, path, true, why);
}

const struct chart_decl *chart_decl_pick_for_new(const GPtrArray *decls,
						 const char *path, char **why)
{
	return pick_for(decls, path, false, why);
}

bool chart_decl_accepts(const struct chart_decl *decl,
			const struct chart *chart, GError **error)
{
	if (strcmp(decl->name, chart->name) != 0)
		return fail(
			error, CHARTFS_ERROR_INVALID,
			"the archive for %s holds a chart named %.80s, which "
			"kustomize would not find",
			decl->name, chart->name);
	if (decl->stable_only && !version_satisfies(chart->selected, "*"))
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "devel chooses %s %.80s, but kustomize before 5.7 "
			    "ignores devel in a generator; give a version",
			    decl->name, chart->selected);
	return true;
}

bool vendored_chart_satisfies(const struct vendored_chart *vendored,
			      const struct chart_decl *decl)
{
	if (decl->packaged)
		return strcmp(vendored->name, decl->packaged->name) == 0 &&
		       strcmp(vendored->version, decl->packaged->version) == 0;
	return decl->request && strcmp(vendored->name, decl->name) == 0 &&
	       version_satisfies(vendored->version, decl->request->version);
}

bool plan_lacks_dependency(const struct plan *plan)
{
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];
		bool found = false;

		for (unsigned k = 0; k < plan->vendored_charts->len; k++) {
			const struct vendored_chart *vendored =
				plan->vendored_charts->pdata[k];

			found |= g_str_equal(vendored->name, decl->name);
		}
		if (!found)
			return true;
	}
	return false;
}

const struct vendored_chart *plan_find_vendored(const struct plan *plan,
						const struct chart_decl *decl)
{
	for (unsigned i = 0; i < plan->vendored_charts->len; i++) {
		const struct vendored_chart *vendored =
			plan->vendored_charts->pdata[i];

		if (vendored->current &&
		    vendored_chart_satisfies(vendored, decl))
			return vendored;
	}
	return NULL;
}

struct chart *plan_find_archive(const GPtrArray *charts, const char *file)
{
	for (unsigned i = 0; i < charts->len; i++) {
		struct chart *chart = charts->pdata[i];

		if (strcmp(chart->archive.name, file) == 0)
			return chart;
	}
	return NULL;
}

static bool add_download(GPtrArray *charts, const struct chart_decl *decl,
			 struct chart *chart, GError **error)
{
	if (!chart)
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "%s:%u: %s was not fetched", decl->file, decl->line,
			    decl->name);

	const char *file = chart->archive.name;
	if (!plan_is_file_name(file) || strchr("._", *file) ||
	    !g_str_has_suffix(file, ".tgz"))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s:%u: Helm would save %s as \"%.80s\", and not "
			    "load it from there",
			    decl->file, decl->line, decl->name, file);

	const struct chart *other = plan_find_archive(charts, file);
	if (!other)
		g_ptr_array_add(charts, chart_ref(chart));
	else if (!digest_equal(&other->digest, &chart->digest))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s:%u: two different charts would be saved as %s",
			    decl->file, decl->line, file);
	return true;
}

GPtrArray *plan_downloads(const struct plan *plan, struct chart *const *fetched,
			  GError **error)
{
	if (!plan->complete)
		return fail_null(error, CHARTFS_ERROR_INVALID, "%s",
				 plan->refusal ?: "not a Helm chart");

	g_autoptr(GPtrArray) charts =
		g_ptr_array_new_with_free_func((GDestroyNotify)chart_unref);
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if ((decl->request || decl->packaged) &&
		    !add_download(charts, decl, decl->packaged ?: fetched[i],
				  error))
			return NULL;
	}
	return g_steal_pointer(&charts);
}

GPtrArray *plan_archives(const struct plan *plan, struct chart *const *fetched,
			 GError **error)
{
	if (plan->refusal)
		return fail_null(error, CHARTFS_ERROR_INVALID, "%s",
				 plan->refusal);

	g_autoptr(GPtrArray) charts = plan_downloads(plan, fetched, error);
	for (unsigned i = 0; charts && i < plan->vendored_charts->len; i++) {
		const struct vendored_chart *vendored =
			plan->vendored_charts->pdata[i];
		struct chart *chart = plan_find_archive(charts, vendored->file);

		if (vendored->downloaded &&
		    (!chart ||
		     !digest_equal(&chart->digest, &vendored->digest)))
			return fail_null(error, CHARTFS_ERROR_INVALID,
					 "charts/%s is not what \"helm "
					 "dependency build\" would download",
					 vendored->file);
		if (chart)
			g_ptr_array_remove(charts, chart);
	}
	return g_steal_pointer(&charts);
}
