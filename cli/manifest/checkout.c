#include "cli/manifest/checkout.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/git_ref.h"
#include "base/text.h"
#include "base/timing.h"
#include "base/url.h"
#include "cli/git/user.h"
#include "index/mirror_dir.h"

#include <string.h>

/* The longest chain of submodules within submodules. */
#define MAX_NESTING 8

/* The checkout's repository, or one of its submodules. */
struct repository {
	struct checkout *checkout;
	struct engine *engine;
	const char *remote;
	const char *directory;
	unsigned depth;
	struct git_user *user;
	char *mirror;
	char **refs;	    /* the ls-refs lines of the last answer */
	char **environment; /* in which git reads the git mirror */
	char *commit;
};

static void repository_clear(struct repository *repository)
{
	g_clear_pointer(&repository->user, git_user_free);
	g_free(repository->mirror);
	g_strfreev(repository->refs);
	g_strfreev(repository->environment);
	g_free(repository->commit);
}

typedef struct repository repository_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(repository_t, repository_clear)

struct checkout *checkout_new(const struct remote_base *base, const char *path)
{
	struct checkout *checkout = g_new0(struct checkout, 1);

	checkout->base = base;
	checkout->path = g_strdup(path);
	checkout->mirrors = g_ptr_array_new_with_free_func(g_free);
	checkout->leases = g_array_new(false, false, sizeof(int));
	g_array_set_clear_func(checkout->leases, (GDestroyNotify)fd_close);
	return checkout;
}

void checkout_free(struct checkout *checkout)
{
	g_free(checkout->path);
	g_clear_error(&checkout->error);
	g_free(checkout->commit);
	g_ptr_array_unref(checkout->mirrors);
	g_array_unref(checkout->leases);
	g_free(checkout);
}

/* git may prompt on the terminal, so only one thread asks at a time. */
static bool get_password(struct git_user *user)
{
	static GMutex lock;
	g_autoptr(GMutexLocker) locker G_GNUC_UNUSED =
		g_mutex_locker_new(&lock);

	return git_user_get_password(user);
}

static GVariant *call_worker(const struct repository *self,
			     struct git_call call, const char *type, int *fd,
			     GError **error)
{
	call.access = self->user->access;
	return engine_ask(self->engine, CALL_GIT, git_call_to_variant(&call),
			  type, fd, error);
}

/* Whether the cache has the repository only for other credentials. */
static bool is_private(const struct repository *self)
{
	const struct git_call probe = { .operation = GIT_CALL_PROBE };
	g_autoptr(GVariant) reply = call_worker(self, probe, "b", NULL, NULL);

	return reply && g_variant_get_boolean(reply);
}

/* A call that only lists the refs again writes no pack. */
static bool has_new_pack(const char *mirror, int64_t since)
{
	g_autofree char *packs = g_build_filename(mirror, "objects/pack", NULL);

	return dirtree_modified_at(packs) >= since - FILE_TIME_LAG;
}

static bool open_mirror(struct repository *self, struct git_needs needs,
			GError **error)
{
	const struct git_call call = { GIT_CALL_OPEN, .needs = needs };
	struct checkout *checkout = self->checkout;
	int64_t started = g_get_real_time();
	g_autoptr(GError) cause = NULL;
	int lease = -1;

	if (is_private(self))
		get_password(self->user);

	g_autoptr(GVariant) reply =
		call_worker(self, call, GIT_OPEN_TYPE, &lease, &cause);
	if (error_is(cause, CHARTFS_ERROR_DENIED) && get_password(self->user)) {
		g_clear_error(&cause);
		reply = call_worker(self, call, GIT_OPEN_TYPE, &lease, &cause);
	}
	if (!reply) {
		g_propagate_error(error, g_steal_pointer(&cause));
		return false;
	}

	gboolean asked_origin;
	git_user_approve(self->user);
	g_free(self->mirror);
	g_strfreev(self->refs);
	g_variant_get(reply, "(^ay^aaybb)", &self->mirror, &self->refs, NULL,
		      &asked_origin);
	checkout->downloaded |=
		asked_origin && has_new_pack(self->mirror, started);
	g_ptr_array_add(checkout->mirrors, g_strdup(self->mirror));
	g_array_append_val(checkout->leases, lease);
	return true;
}

/* Returns the output without its last line end. */
static char *run_git(const struct repository *self, const char *const *argv,
		     GError **error)
{
	g_autofree char *output = NULL;
	g_autofree char *complaint = NULL;
	g_autoptr(GError) cause = NULL;
	int status;

	if (!g_spawn_sync(self->directory, (char **)argv, self->environment,
			  G_SPAWN_SEARCH_PATH, NULL, NULL, &output, &complaint,
			  &status, &cause))
		return fail_null(error, CHARTFS_ERROR_IO, "cannot run git: %s",
				 cause->message);
	if (status != 0)
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "git %s failed: %.200s", argv[1],
				 g_strchomp(complaint));
	return g_strchomp(g_steal_pointer(&output));
}

/* The config names the remote, so that "for" rules match as in a build. */
static bool write_config(const struct repository *self, GError **error)
{
	g_autofree char *shown = url_redact(self->remote);
	g_autofree char *path =
		g_build_filename(self->directory, ".git/config", NULL);
	g_autofree char *done = run_git(self,
					WORDS("git", "config", "--file", path,
					      "remote.origin.url", shown),
					error);

	return done != NULL;
}

/* Only the outermost has its .git inside, so that a scan sees one work tree. */
static bool write_files(struct repository *self, const char *revision,
			GError **error)
{
	struct checkout *checkout = self->checkout;
	g_autofree char *git_dir =
		self->depth == 0
			? g_build_filename(self->directory, ".git", NULL)
			: g_strdup_printf("%s.git%u", checkout->path,
					  checkout->mirrors->len);
	g_autofree char *wanted = g_strconcat(revision, "^{commit}", NULL);
	if (g_mkdir_with_parents(self->directory, 0700) != 0)
		return fail_errno(error, "cannot create %s", self->directory);

	self->environment =
		mirror_dir_isolate(self->mirror, git_dir, NULL, error);
	if (!self->environment)
		return false;
	self->environment = g_environ_setenv(self->environment, "GIT_WORK_TREE",
					     self->directory, true);
	self->commit = run_git(self,
			       WORDS("git", "rev-parse", "--verify",
				     "--end-of-options", wanted),
			       error);

	g_autofree char *done =
		self->commit ? run_git(self,
				       WORDS("git", "read-tree", "--reset",
					     "-u", self->commit),
				       error)
			     : NULL;
	return done && (self->depth > 0 || write_config(self, error));
}

static bool connect_as_user(struct repository *self, bool *uses_cache,
			    GError **error)
{
	g_autofree char *url = git_user_rewrite(self->remote, uses_cache);

	self->user = git_user_new(url);
	self->checkout->needs_direct |= self->user->needs_direct;
	return !self->user->needs_direct ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "git's settings for it, such as http.extraHeader or options of ssh, keep it out of the cache");
}

/* As in git, each "../" takes one component off the superproject's URL. */
static char *resolve_submodule_url(const char *remote, const char *url)
{
	if (!g_str_has_prefix(url, "./") && !g_str_has_prefix(url, "../"))
		return g_strdup(url);

	GString *whole = g_string_new(remote);
	if (g_str_has_suffix(remote, "/"))
		g_string_truncate(whole, whole->len - 1);
	char separator = '/';
	for (; g_str_has_prefix(url, "./") || g_str_has_prefix(url, "../");
	     url = strchr(url, '/') + 1) {
		const char *last =
			strrchr(whole->str, '/') ?: strrchr(whole->str, ':');

		if (url[1] == '.' && last) {
			separator = *last;
			g_string_truncate(whole, last - whole->str);
		}
	}
	g_string_append_printf(whole, "%c%s", separator, url);
	return g_string_free(whole, false);
}

static char *read_gitmodules(const struct repository *self, const char *option,
			     const char *key)
{
	g_autofree char *blob = g_strconcat(self->commit, ":.gitmodules", NULL);

	return run_git(self,
		       WORDS("git", "config", "--blob", blob, option, key),
		       NULL);
}

/* key is "submodule.NAME.path". */
static char *submodule_setting(const struct repository *self, const char *key,
			       const char *name)
{
	g_autofree char *other = g_strdup_printf(
		"%.*s.%s", (int)(strrchr(key, '.') - key), key, name);

	return read_gitmodules(self, "--get", other);
}

/* The commit that the tree has for a submodule at path, or NULL. */
static char *submodule_commit(const struct repository *self, const char *path)
{
	static const char prefix[] = "160000 commit ";
	g_autofree char *entry =
		run_git(self,
			WORDS("git", "--literal-pathspecs", "ls-tree",
			      self->commit, "--", path),
			NULL);

	if (!entry || !g_str_has_prefix(entry, prefix) || strchr(entry, '\n') ||
	    *path == '/')
		return NULL;
	return g_strndup(entry + strlen(prefix), COMMIT_ID_LENGTH);
}

static bool add_submodules(const struct repository *parent, GError **error);

/* NOLINTBEGIN(misc-no-recursion): MAX_NESTING bounds it */

/* git clones a submodule whole, and then fetches the commit if need be. */
static bool fetch_submodule(struct repository *self, const char *commit,
			    GError **error)
{
	const struct git_needs clone = {
		.revisions = WORDS(commit),
		.prefixes = WORDS("HEAD", "refs/heads/", "refs/tags/"),
		.listed_refs = true,
		.tags = true,
	};
	g_autofree char *url = url_from_git_remote(self->remote);
	bool uses_cache;

	if (self->depth > MAX_NESTING)
		return fail(error, CHARTFS_ERROR_TOO_LARGE,
			    "submodules are nested too deeply");
	if (g_ascii_strncasecmp(url, "file:", strlen("file:")) == 0)
		return fail(error, CHARTFS_ERROR_DENIED,
			    "git does not clone a submodule from a local path");
	return connect_as_user(self, &uses_cache, error) &&
	       open_mirror(self, clone, error) &&
	       write_files(self, commit, error) && add_submodules(self, error);
}

static bool add_submodule(const struct repository *parent, const char *key,
			  GError **error)
{
	g_autofree char *path = submodule_setting(parent, key, "path");
	g_autofree char *url = submodule_setting(parent, key, "url");
	g_autofree char *update = submodule_setting(parent, key, "update");
	g_autofree char *commit = path ? submodule_commit(parent, path) : NULL;
	if (!commit || !url || g_strcmp0(update, "none") == 0)
		return true;

	g_autofree char *remote = resolve_submodule_url(parent->remote, url);
	g_autofree char *directory =
		g_build_filename(parent->directory, path, NULL);
	g_auto(repository_t) self = { parent->checkout, parent->engine, remote,
				      directory, .depth = parent->depth + 1 };
	if (fetch_submodule(&self, commit, error))
		return true;
	g_prefix_error(error, "submodule %.200s: ", path);
	return false;
}

static bool add_submodules(const struct repository *parent, GError **error)
{
	g_autofree char *blob =
		g_strconcat(parent->commit, ":.gitmodules", NULL);
	g_autofree char *text =
		run_git(parent,
			WORDS("git", "config", "--blob", blob, "--name-only",
			      "--get-regexp", "^submodule\\..*\\.path$"),
			NULL);
	g_auto(GStrv) keys = g_strsplit(text ?: "", "\n", -1);

	for (char **key = keys; *key; key++)
		if (!add_submodule(parent, *key, error))
			return false;
	return true;
}
/* NOLINTEND(misc-no-recursion) */

/* The refs that git takes a name for, in its order. */
static char **spellings_of(const char *name)
{
	static const char *const rules[][2] = {
		{ "", "" },
		{ "refs/", "" },
		{ "refs/tags/", "" },
		{ "refs/heads/", "" },
		{ "refs/remotes/", "" },
		{ "refs/remotes/", "/HEAD" },
	};
	char **names = g_new0(char *, G_N_ELEMENTS(rules) + 1);

	for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
		names[i] = g_strconcat(rules[i][0], name, rules[i][1], NULL);
	return names;
}

/* The id in the ls-refs line of the first of names that has one, or NULL. */
static char *find_ref(char **lines, char **names)
{
	for (; *names; names++) {
		for (char **line = lines; *line; line++) {
			g_auto(GStrv) words = g_strsplit(*line, " ", 3);

			if (words[0] && g_strcmp0(words[1], *names) == 0)
				return g_strdup(words[0]);
		}
	}
	return NULL;
}

/* These are the requests of "git fetch --depth=1 REMOTE REF". */
static bool fetch_base(struct repository *self, const char *ref, GError **error)
{
	g_auto(GStrv) names = spellings_of(ref);
	g_autoptr(GPtrArray) prefixes =
		g_ptr_array_new_null_terminated(0, NULL, true);

	/* For a commit id, git asks for every ref. */
	g_ptr_array_add(prefixes, git_ref_is_commit_id(ref) ? "" : "HEAD");
	g_ptr_array_add(prefixes, "refs/tags/");
	for (char **name = names; *name && !git_ref_is_commit_id(ref); name++)
		g_ptr_array_add(prefixes, *name);

	const struct git_needs needs = {
		.revisions = WORDS(ref),
		.prefixes = (void *)prefixes->pdata,
		.depth = 1,
	};
	if (!connect_as_user(self, &self->checkout->uses_cache, error) ||
	    !open_mirror(self, needs, error))
		return false;

	g_autofree char *id = find_ref(self->refs, names);
	return write_files(self, id ?: ref, error);
}

void checkout_run(struct checkout *checkout, struct engine *engine)
{
	const struct remote_base *base = checkout->base;
	g_auto(repository_t) self = { checkout, engine, base->remote,
				      .directory = checkout->path };

	if (fetch_base(&self, base->ref, &checkout->error) &&
	    (!base->submodules || add_submodules(&self, &checkout->error)))
		checkout->commit = g_strdup(self.commit);
}
