#include "fetch/protocol/plan.h"

#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/url.h"
#include "base/version.h"
#include "fetch/protocol/snapshot.h"

#include <limits.h>
#include <string.h>

static void claim_free(void *data)
{
	struct claim *claim = data;

	g_free(claim->file);
	g_free(claim->name);
	g_free(claim->repository);
	g_free(claim->version);
	request_free(claim->request);
	g_clear_pointer(&claim->packaged, chart_unref);
	g_free(claim->refusal);
	g_free(claim->home);
	g_free(claim->path);
	g_free(claim->alias);
	g_free(claim);
}

static void copy_free(void *data)
{
	struct copy *copy = data;

	g_free(copy->file);
	g_free(copy->name);
	g_free(copy->version);
	g_free(copy);
}

struct plan *plan_new(enum plan_kind kind, const char *directory)
{
	struct plan *plan = g_atomic_rc_box_new0(struct plan);

	plan->kind = kind;
	plan->directory = g_strdup(directory);
	plan->claims = g_ptr_array_new_with_free_func(claim_free);
	plan->copies = g_ptr_array_new_with_free_func(copy_free);
	plan->bases = g_new0(char *, 1);
	return plan;
}

struct claim *plan_add_claim(struct plan *plan, const char *file, unsigned line,
			     const char *name)
{
	struct claim *claim = g_new0(struct claim, 1);

	claim->file = g_strdup(file);
	claim->line = line;
	claim->name = g_strdup(name);
	g_ptr_array_add(plan->claims, claim);
	return claim;
}

struct copy *plan_add_copy(struct plan *plan, const char *file)
{
	struct copy *copy = g_new0(struct copy, 1);

	copy->file = g_strdup(file);
	g_ptr_array_add(plan->copies, copy);
	return copy;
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
	g_ptr_array_unref(plan->claims);
	g_ptr_array_unref(plan->copies);
	g_free(plan->refusal);
	g_strfreev(plan->bases);
	snapshot_free(plan->snapshot);
}

void plan_unref(struct plan *plan)
{
	if (plan)
		g_atomic_rc_box_release_full(plan, plan_clear);
}

bool plan_is_current(const struct plan *plan, const struct worktree *tree)
{
	if (plan->expires && g_get_monotonic_time() > plan->expires)
		return false;
	return snapshot_is_current(plan->snapshot, tree);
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

bool claim_equivalent(const struct claim *a, const struct claim *b)
{
	if (strcmp(a->name, b->name) != 0 || !a->refusal != !b->refusal)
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
	       x->selection == y->selection && x->devel == y->devel;
}

static bool copy_equal(const struct copy *a, const struct copy *b)
{
	return strcmp(a->file, b->file) == 0 &&
	       a->downloaded == b->downloaded &&
	       digest_equal(&a->digest, &b->digest);
}

bool plan_equivalent(const struct plan *a, const struct plan *b)
{
	if (a == b)
		return true;

	bool same = g_strcmp0(a->refusal, b->refusal) == 0 &&
		    a->claims->len == b->claims->len &&
		    a->copies->len == b->copies->len;
	for (unsigned i = 0; same && i < a->claims->len; i++)
		same = claim_equivalent(a->claims->pdata[i],
					b->claims->pdata[i]);
	for (unsigned i = 0; same && i < a->copies->len; i++)
		same = copy_equal(a->copies->pdata[i], b->copies->pdata[i]);
	return same;
}

static bool is_below(const char *path, const char *directory)
{
	return g_str_has_prefix(path, directory) &&
	       path[strlen(directory)] == '/';
}

/* Whether claim keeps pick, which names path, from being served there. */
static bool contends(const struct claim *claim, const struct claim *pick,
		     const char *path)
{
	bool by_alias = g_strcmp0(pick->path, path) != 0;

	if (g_strcmp0(by_alias ? claim->alias : claim->path, path) == 0)
		return !claim_equivalent(claim, pick);

	/* Helm would unpack one of the two charts inside the other. */
	return claim->path && claim->repository &&
	       (is_below(claim->path, path) || is_below(path, claim->path));
}

static const struct claim *first_naming(const GPtrArray *claims,
					const char *path)
{
	const struct claim *by_alias = NULL;

	for (unsigned i = 0; i < claims->len; i++) {
		const struct claim *claim = claims->pdata[i];

		if (g_strcmp0(claim->path, path) == 0)
			return claim;
		if (!by_alias && g_strcmp0(claim->alias, path) == 0)
			by_alias = claim;
	}
	return by_alias;
}

const struct claim *claim_pick(const GPtrArray *claims, const char *path,
			       char **why)
{
	const struct claim *pick = first_naming(claims, path);
	if (!pick)
		return NULL;

	g_autofree char *reason = NULL;
	if (!pick->request)
		reason = g_strdup_printf("%s:%u: %s", pick->file, pick->line,
					 pick->refusal ?: "the chart is local");
	for (unsigned i = 0; i < claims->len && !reason; i++) {
		const struct claim *claim = claims->pdata[i];

		if (contends(claim, pick, path))
			reason = g_strdup_printf(
				"%s:%u and %s:%u declare different charts "
				"for %s",
				pick->file, pick->line, claim->file,
				claim->line, path);
	}

	if (!reason)
		return pick;
	if (why)
		*why = g_steal_pointer(&reason);
	return NULL;
}

bool claim_accepts(const struct claim *claim, const struct chart *chart,
		   GError **error)
{
	if (strcmp(claim->name, chart->name) == 0)
		return true;
	return fail(error, CHARTFS_ERROR_INVALID,
		    "the archive for %s holds a chart named %.80s, which "
		    "kustomize would not find",
		    claim->name, chart->name);
}

bool copy_stands_for(const struct copy *copy, const struct claim *claim)
{
	if (claim->packaged)
		return strcmp(copy->name, claim->packaged->name) == 0 &&
		       strcmp(copy->version, claim->packaged->version) == 0;
	return claim->request && strcmp(copy->name, claim->name) == 0 &&
	       version_satisfies(copy->version, claim->request->version);
}

const struct copy *plan_find_copy(const struct plan *plan,
				  const struct claim *claim)
{
	for (unsigned i = 0; i < plan->copies->len; i++) {
		const struct copy *copy = plan->copies->pdata[i];

		if (copy->current && copy_stands_for(copy, claim))
			return copy;
	}
	return NULL;
}

static void release_chart(void *chart)
{
	chart_unref(chart);
}

static struct chart *find_archive(const GPtrArray *charts, const char *file)
{
	for (unsigned i = 0; i < charts->len; i++) {
		struct chart *chart = charts->pdata[i];

		if (strcmp(chart->archive.name, file) == 0)
			return chart;
	}
	return NULL;
}

static bool add_download(GPtrArray *charts, const struct claim *claim,
			 struct chart *chart, GError **error)
{
	if (!chart)
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "%s:%u: %s was not fetched", claim->file,
			    claim->line, claim->name);

	const char *file = chart->archive.name;
	if (!plan_is_file_name(file) || strchr("._", *file) ||
	    !g_str_has_suffix(file, ".tgz"))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s:%u: Helm would save %s as \"%.80s\", and not "
			    "load it from there",
			    claim->file, claim->line, claim->name, file);

	const struct chart *other = find_archive(charts, file);
	if (!other)
		g_ptr_array_add(charts, chart_ref(chart));
	else if (!digest_equal(&other->digest, &chart->digest))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s:%u: two different charts would be saved as %s",
			    claim->file, claim->line, file);
	return true;
}

GPtrArray *plan_downloads(const struct plan *plan, struct chart *const *fetched,
			  GError **error)
{
	if (!plan->complete)
		return fail_null(error, CHARTFS_ERROR_INVALID, "%s",
				 plan->refusal ?: "not a Helm chart");

	g_autoptr(GPtrArray) charts =
		g_ptr_array_new_with_free_func(release_chart);
	for (unsigned i = 0; i < plan->claims->len; i++) {
		const struct claim *claim = plan->claims->pdata[i];

		if ((claim->request || claim->packaged) &&
		    !add_download(charts, claim, claim->packaged ?: fetched[i],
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
	for (unsigned i = 0; charts && i < plan->copies->len; i++) {
		const struct copy *copy = plan->copies->pdata[i];
		struct chart *chart = find_archive(charts, copy->file);

		if (copy->downloaded &&
		    (!chart || !digest_equal(&chart->digest, &copy->digest)))
			return fail_null(error, CHARTFS_ERROR_INVALID,
					 "charts/%s is not what \"helm "
					 "dependency build\" would download",
					 copy->file);
		if (chart)
			g_ptr_array_remove(charts, chart);
	}
	return g_steal_pointer(&charts);
}
