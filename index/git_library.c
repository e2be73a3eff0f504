#include "index/git_library.h"

git_repository *git_library_open(const char *path)
{
	static size_t is_set_up;
	git_repository *repository = NULL;

	if (g_once_init_enter(&is_set_up)) {
		git_libgit2_init();
		/* No config of the user's may change what is read. */
		for (int level = GIT_CONFIG_LEVEL_SYSTEM;
		     level <= GIT_CONFIG_LEVEL_GLOBAL; level++)
			git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, level, "");
		/* This check guards against hooks, and libgit2 runs none. */
		git_libgit2_opts(GIT_OPT_SET_OWNER_VALIDATION, 0);
		g_once_init_leave(&is_set_up, 1);
	}
	git_repository_open_bare(&repository, path);
	return repository;
}

bool git_library_damaged(GError **error)
{
	const git_error *cause = git_error_last();

	return fail(error, CHARTFS_ERROR_CORRUPT,
		    "the mirror is damaged: %.400s",
		    cause ? cause->message : "no reason was given");
}

bool git_library_has(git_repository *repository, const char *text)
{
	g_autoptr(git_odb) objects = NULL;
	git_oid id;

	return repository && text && git_oid_fromstr(&id, text) == 0 &&
	       git_repository_odb(&objects, repository) == 0 &&
	       git_odb_exists(objects, &id);
}
