#include "fetch/worker/git/fetch.h"

#include "base/dirtree.h"
#include "base/git_ref.h"
#include "fetch/worker/git/pack.h"
#include "fetch/worker/git/transport.h"
#include "index/temp_file.h"

#include <string.h>
#include <unistd.h>

/* HEAD must name something, even if the origin's does not. */
#define NO_HEAD "ref: refs/heads/chartfs-no-head\n"

struct fetch {
	struct git_link link;
	git_fetch_options options;
	git_repository *repository;
	git_remote *remote;
};

static void fetch_clear(struct fetch *fetch)
{
	git_remote_free(fetch->remote);
	git_repository_free(fetch->repository);
	g_clear_error(&fetch->link.error);
}

static bool fetch_failed(struct fetch *fetch, int status, GError **error)
{
	const git_error *cause = git_error_last();

	if (fetch->link.error) {
		g_propagate_error(error, g_steal_pointer(&fetch->link.error));
		return false;
	}
	if (status == GIT_ENOTFOUND ||
	    (cause && g_str_has_prefix(cause->message, "remote error")))
		return libgit2_fail(error, CHARTFS_ERROR_NOT_FOUND,
				    "no such repository");
	if (cause && (cause->klass == GIT_ERROR_OS ||
		      cause->klass == GIT_ERROR_FILESYSTEM))
		return libgit2_fail(error, CHARTFS_ERROR_IO,
				    "cannot store the repository");
	return libgit2_fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "the fetch failed");
}

static bool open_repository(struct fetch *fetch, const char *path,
			    GError **error)
{
	g_autofree char *refs = g_build_filename(path, GIT_FETCH_REFS, NULL);
	if (access(refs, F_OK) == 0)
		return git_repository_open_bare(&fetch->repository, path) ==
			       0 ||
		       libgit2_damaged(error);

	/* Whatever is there was left by a first fetch that did not finish. */
	dirtree_remove(AT_FDCWD, path);
	return git_repository_init(&fetch->repository, path, true) == 0 ||
	       libgit2_fail(error, CHARTFS_ERROR_IO,
			    "cannot create the mirror");
}

static bool connect_remote(struct fetch *fetch, GError **error)
{
	g_clear_pointer(&fetch->remote, git_remote_free);

	/* libgit2 1.5 leaks each time that it looks for an insteadOf rule. */
	const git_remote_create_options how = {
		.version = GIT_REMOTE_CREATE_OPTIONS_VERSION,
		.repository = fetch->repository,
		.flags = GIT_REMOTE_CREATE_SKIP_INSTEADOF,
	};

	int status = git_remote_create_with_opts(
		&fetch->remote, fetch->link.route->location, &how);
	if (status == 0)
		status = git_remote_connect(fetch->remote, GIT_DIRECTION_FETCH,
					    &fetch->options.callbacks, NULL,
					    NULL);
	return status == 0 || fetch_failed(fetch, status, error);
}

static int download(struct fetch *fetch, GPtrArray *specs)
{
	git_strarray list = { (char **)specs->pdata, specs->len };

	return git_remote_download(fetch->remote, &list, &fetch->options);
}

static bool is_branch_or_tag(const char *name)
{
	return g_str_has_prefix(name, "refs/heads/") ||
	       g_str_has_prefix(name, "refs/tags/");
}

/* Other refs, such as pull requests, are many: fetch them only on demand. */
static bool is_wanted(struct fetch *fetch, const char *name,
		      const char *const *revisions)
{
	g_autoptr(git_reference) known = NULL;

	if (g_str_equal(name, "HEAD"))
		return true;
	if (!g_str_has_prefix(name, "refs/") || !git_ref_is_revision(name))
		return false;
	return is_branch_or_tag(name) || g_strv_contains(revisions, name) ||
	       g_strv_contains(revisions, name + strlen("refs/")) ||
	       git_reference_lookup(&known, fetch->repository, name) == 0;
}

static bool publish(struct fetch *fetch, const char *name, const char *text,
		    GError **error)
{
	g_autofree char *path = g_build_filename(
		git_repository_path(fetch->repository), name, NULL);

	return temp_file_put(fetch->link.job->cache, path, text, strlen(text),
			     error);
}

static char *describe_head(const git_remote_head *head)
{
	const char *target = head->symref_target;

	if (target && is_branch_or_tag(target) && git_ref_is_revision(target))
		return g_strdup_printf("ref: %s\n", target);
	return g_strdup_printf("%s\n", libgit2_hex(&head->oid).text);
}

/* Replacing all refs follows force pushes, deletions and renames alike. */
static bool publish_refs(struct fetch *fetch, GPtrArray *wanted, GError **error)
{
	g_autoptr(GString) refs = g_string_new(NULL);
	g_autofree char *head = NULL;

	for (unsigned i = 0; i < wanted->len; i++) {
		const git_remote_head *ref = wanted->pdata[i];
		if (!libgit2_has(fetch->repository, &ref->oid))
			return fail(error, CHARTFS_ERROR_UNAVAILABLE,
				    "the server did not send %.200s",
				    ref->name);
		if (!g_str_equal(ref->name, "HEAD"))
			g_string_append_printf(refs, "%s %s\n",
					       libgit2_hex(&ref->oid).text,
					       ref->name);
		else if (!head)
			head = describe_head(ref);
	}
	return publish(fetch, "HEAD", head ? head : NO_HEAD, error) &&
	       publish(fetch, GIT_FETCH_REFS, refs->str, error);
}

static bool fetch_refs(struct fetch *fetch, const char *const *revisions,
		       GError **error)
{
	const git_remote_head **refs = NULL;
	size_t count = 0;
	int status = git_remote_ls(&refs, &count, fetch->remote);
	if (status != 0)
		return fetch_failed(fetch, status, error);

	g_autoptr(GPtrArray) wanted = g_ptr_array_new();
	g_autoptr(GPtrArray) specs = g_ptr_array_new();
	g_ptr_array_add(specs, "+refs/heads/*:refs/heads/*");
	g_ptr_array_add(specs, "+refs/tags/*:refs/tags/*");
	for (size_t i = 0; i < count; i++) {
		if (!is_wanted(fetch, refs[i]->name, revisions))
			continue;
		g_ptr_array_add(wanted, (void *)refs[i]);
		if (!is_branch_or_tag(refs[i]->name))
			g_ptr_array_add(specs, refs[i]->name);
	}

	status = download(fetch, specs);
	return status == 0 ? publish_refs(fetch, wanted, error)
			   : fetch_failed(fetch, status, error);
}

/* Fetches commits that no branch or tag leads to, if the server allows it. */
static bool fetch_commits(struct fetch *fetch, const char *const *revisions,
			  GError **error)
{
	g_autoptr(GPtrArray) specs = g_ptr_array_new();

	for (; *revisions; revisions++) {
		git_oid id;
		if (git_ref_is_commit_id(*revisions) &&
		    git_oid_fromstr(&id, *revisions) == 0 &&
		    !libgit2_has(fetch->repository, &id))
			g_ptr_array_add(specs, (void *)*revisions);
	}
	if (specs->len == 0)
		return true;
	if (!connect_remote(fetch, error))
		return false;

	/* Servers refuse in many ways, hanging up among them. */
	int status = download(fetch, specs);
	const GError *cause = fetch->link.error;
	return !(error_is(cause, CHARTFS_ERROR_TIMEOUT) ||
		 error_is(cause, CHARTFS_ERROR_TOO_LARGE)) ||
	       fetch_failed(fetch, status, error);
}

bool git_fetch_into(const struct job *job, const struct git_route *route,
		    const char *path, const char *const *revisions,
		    GError **error)
{
	__attribute__((cleanup(fetch_clear))) struct fetch fetch = {
		.link = { .job = job, .route = route },
		.options = GIT_FETCH_OPTIONS_INIT,
	};

	fetch.options.download_tags = GIT_REMOTE_DOWNLOAD_TAGS_NONE;
	git_transport_attach(&fetch.link, &fetch.options.callbacks);
	git_pack_sweep(path);
	if (!open_repository(&fetch, path, error) ||
	    !connect_remote(&fetch, error) ||
	    !fetch_refs(&fetch, revisions, error) ||
	    !fetch_commits(&fetch, revisions, error))
		return false;

	git_pack_combine(fetch.repository);
	return true;
}
