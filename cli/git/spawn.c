#include "cli/git/spawn.h"

#include "base/dirtree.h"
#include "base/fd.h"
#include "base/text.h"
#include "index/mirror_dir.h"

#include <unistd.h>

static void set_input(void *fd)
{
	dup2(*(int *)fd, STDIN_FILENO);
}

/* If output is NULL, the child writes to our standard output. */
static bool run(const char *const *argv, char **environment, const char *input,
		char **output)
{
	autofd int fd = fd_with_text(input);
	int status = -1;

	return fd >= 0 &&
	       g_spawn_sync(NULL, (char **)argv, environment,
			    G_SPAWN_STDERR_TO_DEV_NULL | G_SPAWN_SEARCH_PATH,
			    set_input, &fd, output, NULL, &status, NULL) &&
	       status == 0;
}

char *git_spawn_for_text(const char *const *argv, const char *input)
{
	g_autofree char *text = NULL;

	return run(argv, NULL, input, &text) ? g_steal_pointer(&text) : NULL;
}

bool git_spawn_upload_pack(const char *path, char **tags, const char *request)
{
	g_autofree char *directory = g_dir_make_tmp("chartfs-git-XXXXXX", NULL);
	if (!directory)
		return false;

	g_autofree char *repository = g_strconcat(directory, "/git", NULL);
	g_auto(GStrv) environment =
		mirror_dir_isolate(path, repository, tags, NULL);
	bool served = environment != NULL;
	environment = g_environ_setenv(environment, "GIT_PROTOCOL", "version=2",
				       true);
	served = served &&
		 run(WORDS("git", "-c", "uploadpack.allowFilter=true",
			   "upload-pack", "--stateless-rpc", repository),
		     environment, request, NULL);
	dirtree_remove(AT_FDCWD, directory);
	return served;
}
