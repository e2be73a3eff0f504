#include "fetch/worker/git/libgit2.h"

#include <pthread.h>

static void init_once(void)
{
	git_libgit2_init();

	/* No config of the user's may change what is read. */
	git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, GIT_CONFIG_LEVEL_SYSTEM, "");
	git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, GIT_CONFIG_LEVEL_XDG, "");
	git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, GIT_CONFIG_LEVEL_GLOBAL, "");

	/* The owner check guards against hooks, and libgit2 runs none. */
	git_libgit2_opts(GIT_OPT_SET_OWNER_VALIDATION, 0);
}

git_repository *libgit2_open(const char *path)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	git_repository *repository = NULL;

	pthread_once(&once, init_once);
	git_repository_open_bare(&repository, path);
	return repository;
}

bool libgit2_damaged(GError **error)
{
	const git_error *cause = git_error_last();

	return fail(error, CHARTFS_ERROR_CORRUPT,
		    "the mirror is damaged: %.400s",
		    cause ? cause->message : "no reason was given");
}

bool libgit2_has(git_repository *repository, const char *text)
{
	g_autoptr(git_odb) objects = NULL;
	git_oid id;

	return repository && git_oid_fromstr(&id, text) == 0 &&
	       git_repository_odb(&objects, repository) == 0 &&
	       git_odb_exists(objects, &id);
}
