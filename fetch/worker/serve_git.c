/* Answers CALL_GIT in the worker. git_call.h describes each operation. */
#include "fetch/worker/serve.h"

#include "base/fd.h"
#include "base/git_ref.h"
#include "base/metrics.h"
#include "base/text.h"
#include "base/timing.h"
#include "fetch/protocol/git_call.h"
#include "fetch/worker/git/files.h"
#include "fetch/worker/git/mirror.h"
#include "index/refresh.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* libgit2 holds a whole file in memory. */
#define MAX_FILE_SIZE (1 << 30)

/* In a git mirror: an empty file for each commit whose tree was asked for. */
#define SERVED_DIRECTORY "chartfs-served"

struct answer {
	const struct job *job;
	const struct git_call *call;
	GVariant *reply;
	int fd;
};

static void attach_lease(const struct git_mirror *mirror, struct answer *answer)
{
	answer->fd = fcntl(mirror->dir->lease, F_DUPFD_CLOEXEC, 0);
	metrics_add(mirror->fetched ? METRIC_MISSES : METRIC_HITS, 1);
	metrics_add(METRIC_STALE_SERVES, mirror->stale);
}

static bool read_path(struct git_mirror *mirror, void *data, GError **error)
{
	struct answer *answer = data;

	if (answer->call->operation == GIT_CALL_REPAIR &&
	    !mirror_dir_verify(mirror->dir, error))
		return false;

	bool tags = mirror->needs.tags;
	g_auto(GStrv) lines =
		git_state_refs(mirror->state, tags ? WORDS("refs/tags/")
						   : mirror->needs.prefixes);
	GVariantBuilder refs = G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE("aay"));
	for (char **line = lines; *line; line++)
		if (!tags || libgit2_has(mirror->repository, *line))
			g_variant_builder_add(&refs, "^ay", *line);

	const char *protocol = git_state_get(mirror->state, STATE_PROTOCOL, "");
	answer->reply =
		g_variant_new("(^ayaaybb)", mirror->dir->path, &refs,
			      g_strcmp0(protocol, "0") == 0, mirror->fetched);
	attach_lease(mirror, answer);
	return true;
}

static void add_entry(GVariantBuilder *entries, const struct git_file *file,
		      uint64_t size, const char *target)
{
	/* To "git archive", a submodule is an empty directory. */
	g_variant_builder_add(entries, "(^ayut^ayu^ay)", file->path,
			      file->mode == GIT_FILEMODE_COMMIT ? S_IFDIR
								: file->mode,
			      size, git_oid_tostr_s(&file->id),
			      file->attributes.line_ends, target ?: "");
}

static bool add_files(GVariantBuilder *entries, git_repository *repository,
		      const struct git_file *directory, GError **error)
{
	for (unsigned i = 0; i < directory->children->len; i++) {
		const struct git_file *file = directory->children->pdata[i];
		g_autofree char *target = NULL;
		uint64_t size = 0;

		if (file->attributes.export_ignore)
			continue;
		if (S_ISLNK(file->mode) &&
		    !(target = git_file_target(repository, file, error)))
			return false;
		if ((target || S_ISREG(file->mode)) &&
		    !git_file_size(repository, file, &size, error))
			return false;
		add_entry(entries, file, size, target);
		if (file->children &&
		    !add_files(entries, repository, file, error))
			return false;
	}
	return true;
}

static void note_served(const struct git_mirror *mirror, const char *commit)
{
	g_autofree char *directory =
		g_build_filename(mirror->dir->path, SERVED_DIRECTORY, NULL);
	g_autofree char *path = g_build_filename(directory, commit, NULL);

	mkdir(directory, 0700);
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	fd_close(&fd);
}

static bool read_tree(struct git_mirror *mirror, void *data, GError **error)
{
	struct answer *answer = data;
	const char *revision = mirror->needs.revisions[0];
	g_auto(GVariantBuilder) entries =
		G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE("a" GIT_FILE_TYPE));
	g_auto(GStrv) children = git_contents_children(mirror, revision);
	g_autoptr(git_commit) commit = git_contents_resolve(
		mirror, revision, *children ? NULL : error);
	char id[COMMIT_ID_LENGTH + 1] = "";
	if (!commit && !*children)
		return false;

	for (char **name = children; !commit && *name; name++)
		add_entry(&entries,
			  &(struct git_file){ *name, .mode = S_IFDIR }, 0,
			  NULL);
	if (commit) {
		git_oid_tostr(id, sizeof(id), git_commit_id(commit));
		note_served(mirror, id);
	}
	if (commit && !g_str_equal(id, answer->call->object)) {
		g_autoptr(git_files_t) files = git_files_new(commit, error);

		if (!files ||
		    !add_files(&entries, mirror->repository,
			       git_files_find(files, "", NULL), error))
			return false;
	}

	answer->reply =
		g_variant_new("(^ayx@a" GIT_FILE_TYPE ")", id,
			      (int64_t)(commit ? git_commit_time(commit) : 0),
			      g_variant_builder_end(&entries));
	attach_lease(mirror, answer);
	return true;
}

static bool read_file(struct git_mirror *mirror, void *data, GError **error)
{
	struct answer *answer = data;
	const struct git_call *call = answer->call;
	struct git_file file = { (char *)call->path,
				 .attributes.line_ends = call->line_ends };
	if (git_oid_fromstr(&file.id, call->object) != 0)
		return fail(error, CHARTFS_ERROR_INVALID, "no such file");

	g_autoptr(GBytes) content =
		git_file_read(mirror->repository, &file, MAX_FILE_SIZE, error);
	if (!content)
		return false;

	autofd int fd = cache_open_scratch(answer->job->cache);
	if (fd < 0 || !fd_write_all(fd, g_bytes_get_data(content, NULL),
				    g_bytes_get_size(content)))
		return fail_errno(error, "cannot make a copy of %s", file.path);
	answer->reply = g_variant_new("()");
	answer->fd = g_steal_fd(&fd);
	return true;
}

static bool check_names(const struct git_needs *needs, GError **error)
{
	for (const char *const *name = needs->revisions; *name; name++)
		if (!git_ref_is_revision(*name))
			return fail(error, CHARTFS_ERROR_INVALID,
				    "\"%.200s\" is not a revision", *name);
	for (const char *const *name = needs->prefixes; *name; name++)
		if (text_has_control(*name) || strpbrk(*name, ":*"))
			return fail(error, CHARTFS_ERROR_INVALID,
				    "no ref starts with \"%.200s\"", *name);
	return true;
}

static GVariant *serve_mirror(struct job job, const struct git_call *call,
			      git_mirror_reader *read, int *fd, GError **error)
{
	struct git_needs needs = call->needs;
	if (read != read_path && !*needs.revisions)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "no revision was given");

	needs.depth = read == read_path ? needs.depth : 1;
	needs.partial_names = read == read_tree;
	if (needs.can_go_direct)
		job.deadline = MIN(job.deadline,
				   g_get_monotonic_time() + GIT_HELPER_TIMEOUT);

	struct answer answer = { &job, call, .fd = -1 };
	if (check_names(&needs, error) &&
	    git_mirror_read(&job, &call->access, &needs, read, &answer, error))
		*fd = answer.fd;
	return answer.reply;
}

/* Loads a git mirror. Returns whether it would serve upstream's credential. */
static bool load_for(struct git_mirror *mirror,
		     const struct git_upstream *upstream)
{
	git_contents_load(mirror);
	return git_state_get(mirror->state, STATE_ACCEPTED, upstream->scope);
}

static GVariant *serve_probe(const struct job *job, const struct git_call *call,
			     GError **error)
{
	g_autoptr(git_upstream_t) upstream =
		git_upstream_new(job, &call->access, error);
	if (!upstream)
		return NULL;

	g_autoptr(GPtrArray) mirrors = mirror_dir_list(job->cache);
	bool own = false;
	bool any = false;
	for (unsigned i = 0; i < mirrors->len; i++) {
		struct git_mirror mirror = { .dir = mirrors->pdata[i] };
		if (!g_str_equal(mirror.dir->url, upstream->url) ||
		    !mirror_dir_is_filled(mirror.dir))
			continue;
		if (call->operation == GIT_CALL_EXPIRE)
			refresh_record(job->cache, upstream->url, "", NULL);
		own = own || load_for(&mirror, upstream);
		any = true;
		git_contents_clear(&mirror);
	}
	return g_variant_new_boolean(any && !own);
}

static void list_commits(GVariantBuilder *list, const struct git_mirror *loaded)
{
	const struct mirror_dir *mirror = loaded->dir;
	g_autoptr(git_commit) head = git_contents_resolve(loaded, "HEAD", NULL);
	if (head)
		g_variant_builder_add(list, "(^ay^ay)", mirror->url,
				      git_oid_tostr_s(git_commit_id(head)));

	g_autofree char *path =
		g_build_filename(mirror->path, SERVED_DIRECTORY, NULL);
	g_autoptr(GDir) served = g_dir_open(path, 0, NULL);
	for (const char *name; served && (name = g_dir_read_name(served));)
		if (git_ref_is_commit_id(name))
			g_variant_builder_add(list, "(^ay^ay)", mirror->url,
					      name);
}

static GVariant *serve_list(const struct job *job)
{
	g_autoptr(GPtrArray) mirrors = mirror_dir_list(job->cache);
	GVariantBuilder list =
		G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE(GIT_LIST_TYPE));

	for (unsigned i = 0; i < mirrors->len; i++) {
		struct git_mirror mirror = { .dir = mirrors->pdata[i] };
		struct git_access access = { .remote = mirror.dir->url };
		g_autoptr(git_upstream_t) upstream =
			git_upstream_new(job, &access, NULL);
		if (upstream && load_for(&mirror, upstream))
			list_commits(&list, &mirror);
		git_contents_clear(&mirror);
	}
	return g_variant_builder_end(&list);
}

GVariant *serve_git(const struct job *job, GVariant *arguments, int *fd,
		    GError **error)
{
	if (!g_variant_is_of_type(arguments, G_VARIANT_TYPE(GIT_CALL_TYPE)))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the call is malformed");

	struct git_call call = { 0 };
	struct git_needs *needs = &call.needs;
	g_autoptr(GVariant) packed_request = NULL;
	g_autofree const char **revisions = NULL;
	g_autofree const char **prefixes = NULL;
	g_variant_get(arguments,
		      "(u^&aymv^&ay^&aym&s^a&ay^a&ayubbb^&ayx^&ay^&ayu)",
		      &call.operation, &call.access.remote, &packed_request,
		      &call.access.ssh_key, &call.access.known_hosts,
		      &call.access.proxy, &revisions, &prefixes, &needs->depth,
		      &needs->listed_refs, &needs->tags, &needs->can_go_direct,
		      &needs->expected, &needs->started, &call.object,
		      &call.path, &call.line_ends);

	g_autoptr(request_t) request =
		packed_request ? request_from_variant(packed_request) : NULL;
	call.access.request = request;
	needs->revisions = revisions;
	needs->prefixes = prefixes;

	switch (call.operation) {
	case GIT_CALL_PROBE:
	case GIT_CALL_EXPIRE:
		return serve_probe(job, &call, error);
	case GIT_CALL_OPEN:
	case GIT_CALL_REPAIR:
		return serve_mirror(*job, &call, read_path, fd, error);
	case GIT_CALL_TREE:
		return serve_mirror(*job, &call, read_tree, fd, error);
	case GIT_CALL_FILE:
		return serve_mirror(*job, &call, read_file, fd, error);
	case GIT_CALL_LIST:
		return serve_list(job);
	}
	return fail_null(error, CHARTFS_ERROR_INVALID, "the call is unknown");
}
