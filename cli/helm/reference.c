#include "cli/helm/reference.h"

#include "base/argocd_env.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/git_config.h"
#include "base/text.h"
#include "base/url.h"
#include "cli/helm/home.h"
#include "cli/helm/real_helm.h"
#include "fetch/client/worktree_find.h"
#include "fetch/protocol/advice.h"
#include "fetch/protocol/lockfile.h"
#include "fetch/protocol/lockfile_path.h"

#include <string.h>

#define OCI_SCHEME "oci://"
#define ANY_PRERELEASE ">0.0.0-0"

void helm_set_requester(struct request *request, const char *path)
{
	g_autofree char *directory = helm_args_clean_path(path);

	while (!g_file_test(directory, G_FILE_TEST_IS_DIR)) {
		char *parent = g_path_get_dirname(directory);

		g_free(directory);
		directory = parent;
	}

	g_autoptr(worktree_t) tree = worktree_find(directory, NULL, NULL);
	autofd int fd = tree ? worktree_open_git_config(tree) : -1;
	g_autoptr(GBytes) config =
		fd < 0 ? NULL : text_read_bytes(fd_path(fd).text, NULL);

	request->remote = config ? git_config_remote(config) : NULL;
	request->project = g_strdup(argocd_env_own_project());
}

char *helm_find_lock(const char *place)
{
	g_autofree char *git_root = NULL;
	char *path = lockfile_path(place, &git_root);

	/* helmfile, for one, has a work tree's charts put in $TMPDIR. */
	return path || git_root ? path : lockfile_path(".", NULL);
}

void helm_set_lock(struct request *request, const char *place)
{
	g_autofree char *path = helm_find_lock(place);
	g_autoptr(GError) fault = NULL;
	g_autoptr(GPtrArray) lock = path ? lockfile_read(path, &fault) : NULL;

	if (path)
		lockfile_apply(lock, fault, request);
}

void helm_lock_plan(const struct plan *plan, const char *place)
{
	g_autofree char *own = lockfile_path(place, NULL);

	for (unsigned i = 0; !own && i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (decl->request)
			helm_set_lock(decl->request, place);
	}
}

/* In Helm, what was given to "repo add" overrides the command's flags. */
static struct login merge_login(const struct login *flags,
				const struct login *added)
{
	struct login login = *flags;

	if (added->cert_file || added->key_file || added->ca_file) {
		login.cert_file = added->cert_file;
		login.key_file = added->key_file;
		login.ca_file = added->ca_file;
	}
	if (added->username && added->password) {
		login.username = added->username;
		login.password = added->password;
		login.pass_credentials = added->pass_credentials;
	}
	return login;
}

/* The repository of this name in the file that chartfs's config points to. */
static char *find_configured(struct engine *engine, const char *name)
{
	g_auto(GStrv) list = helm_call_list_repositories(engine, NULL);

	for (char **pair = list; pair && *pair; pair += 2)
		if (g_str_equal(pair[0], name))
			return g_strdup(pair[1]);
	return NULL;
}

/* Sets the request's repository and login, from the name of the former. */
static void use_named(struct engine *engine, const struct helm_args *args,
		      const char *name, struct request *request)
{
	g_autoptr(GPtrArray) list = helm_home_list(engine, args, NULL);
	const struct helm_repository *added =
		list ? helm_repository_find(list, name) : NULL;
	const struct login login =
		added ? merge_login(&args->login, &added->login) : args->login;

	request->repository =
		added ? g_strdup(added->url) : find_configured(engine, name);
	helm_args_apply_login(&login, request);
}

struct reference *reference_read(struct engine *engine,
				 const struct helm_args *args, const char *text,
				 const char *place, GError **error)
{
	g_autoptr(reference_t) self = g_new0(struct reference, 1);
	const char *slash = strrchr(text, '/');
	g_autofree char *front = slash ? g_strndup(text, slash - text) : NULL;
	struct request *request = self->request = request_new(
		NULL, slash ? slash + 1 : text, args->version, SELECT_PULL);

	if (args->repo && !slash && url_kind(args->repo) != URL_OCI) {
		request->repository = g_strdup(args->repo);
		helm_args_apply_login(&args->login, request);
	} else if (!args->repo && front && url_kind(front) == URL_OCI) {
		request->repository = g_steal_pointer(&front);
		helm_args_apply_login(&args->login, request);
	} else if (!args->repo && front && !strpbrk(text, ":?#%")) {
		/* Helm reads text as a URL, in which those have a meaning. */
		use_named(engine, args, front, request);
		self->repository_name = g_steal_pointer(&front);
	}
	if (!request->repository)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "the chart is not named by its repository");

	request->devel = args->devel && !args->version;
	self->wanted =
		g_strdup(request->devel ? ANY_PRERELEASE : args->version);
	helm_set_requester(request, place);
	helm_set_lock(request, place);
	return g_steal_pointer(&self);
}

void reference_free(struct reference *reference)
{
	if (!reference)
		return;
	request_free(reference->request);
	g_free(reference->repository_name);
	g_free(reference->wanted);
	g_clear_pointer(&reference->chart, chart_unref);
	g_free(reference);
}

void helm_word_refusal(const struct request *request, GError **error)
{
	if (!error || !error_fails_closed(*error))
		return;

	g_autoptr(GError) cause = *error;
	*error = advice_refusal(request, cause);
}

bool reference_fetch(struct reference *self, struct engine *engine,
		     const struct helm_args *args, GError **error)
{
	fallback_log_not_locked(self->request);
	self->chart =
		self->repository_name
			? helm_home_fetch(engine, args, self->repository_name,
					  self->request, &self->for_project,
					  error)
			: engine_fetch_sync(engine, self->request,
					    &self->for_project, error);
	helm_word_refusal(self->request, error);
	return self->chart != NULL;
}

FILE *helm_registry_output(void)
{
	return real_helm_predates("4.2.1") ? stderr : stdout;
}

void helm_announce_pull(const struct request *request,
			const struct chart *chart)
{
	if (url_kind(request->repository) != URL_OCI)
		return;

	FILE *out = helm_registry_output();
	g_autofree char *repository = url_redact(request->repository);
	g_autofree char *tag = g_strdup(chart->selected);
	bool has_reference = strpbrk(request->name, ":@");

	fprintf(out, "Pulled: %s/%s%s%s\n", repository + strlen(OCI_SCHEME),
		request->name, has_reference ? "" : ":",
		has_reference ? "" : g_strdelimit(tag, "+", '_'));
	if (*chart->manifest)
		fprintf(out, "Digest: %s\n", chart->manifest);
}

/* Whether Helm 4.2.1 and later take a version for a range. */
static bool looks_like_range(const char *version)
{
	return strpbrk(version, "^~<>=!*|") || strstr(version, " - ") ||
	       strcspn(version, "xX") < strcspn(version, "-+");
}

static void warn_if_inexact(const struct reference *self)
{
	const char *wanted = self->wanted;
	const char *selected = self->chart->selected;
	if (!wanted || g_str_equal(wanted, selected) ||
	    url_kind(self->request->repository) == URL_OCI ||
	    real_helm_predates("4.0.0") ||
	    (looks_like_range(wanted) && !real_helm_predates("4.2.1")))
		return;

	const char *quote = strpbrk(wanted, " =") ? "\"" : "";
	fprintf(stderr,
		"level=WARN msg=\"unable to find exact version requested; falling "
		"back to closest available version\" chart=%s requested=%s%s%s "
		"selected=%s\n",
		self->request->name, quote, wanted, quote, selected);
}

void reference_announce(const struct reference *self)
{
	warn_if_inexact(self);
	helm_announce_pull(self->request, self->chart);
}
