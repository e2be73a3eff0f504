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

void libgit2_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, init_once);
}

bool libgit2_fail(GError **error, enum error_code code, const char *what)
{
	const git_error *cause = git_error_last();
	g_autofree char *message =
		g_strdup(cause ? cause->message : "no reason was given");

	return fail(error, code, "%s: %.400s", what, g_strchomp(message));
}

bool libgit2_has(git_repository *repository, const char *text)
{
	g_autoptr(git_odb) objects = NULL;
	git_oid id;

	return repository && git_oid_fromstr(&id, text) == 0 &&
	       git_repository_odb(&objects, repository) == 0 &&
	       git_odb_exists(objects, &id);
}
