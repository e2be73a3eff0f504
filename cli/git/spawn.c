#include "cli/git/spawn.h"

#include "base/dirtree.h"
#include "base/fd.h"
#include "base/git_ref.h"
#include "base/text.h"
#include "index/mirror_dir.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_OUTPUT (1 << 20)

/* If output is -1, the child writes to our standard output. */
static bool run(const char *const *argv, char **environment, int input,
		int output)
{
	GPid child;
	int status;

	return input >= 0 &&
	       g_spawn_async_with_fds(
		       NULL, (char **)argv, environment,
		       G_SPAWN_STDERR_TO_DEV_NULL | G_SPAWN_SEARCH_PATH |
			       G_SPAWN_DO_NOT_REAP_CHILD,
		       NULL, NULL, &child, input, output, -1, NULL) &&
	       TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child &&
	       status == 0;
}

char *git_spawn_for_text(const char *const *argv, const char *input)
{
	autofd int in = fd_with_text(input);
	autofd int out = fd_with_text("");
	if (out < 0 || !run(argv, NULL, in, out) || lseek(out, 0, SEEK_SET) < 0)
		return NULL;

	g_autoptr(GBytes) text = fd_read_all(out, MAX_OUTPUT);
	return text ? g_strdup(g_bytes_get_data(text, NULL)) : NULL;
}

bool git_spawn_upload_pack(const char *path, char **tags, const char *request)
{
	g_autoptr(GString) refs = g_string_new(NULL);
	for (; *tags; tags++)
		if (*git_ref_peeled(*tags))
			g_string_append_printf(
				refs, "%.*s\n",
				(int)(strrchr(*tags, ' ') - *tags), *tags);

	g_autofree char *temporary = g_dir_make_tmp("chartfs-git-XXXXXX", NULL);
	if (!temporary)
		return false;

	g_autofree char *directory = g_strconcat(temporary, "/git", NULL);
	g_auto(GStrv) environment =
		mirror_dir_isolate(path, directory, refs->str, NULL);
	autofd int in = environment ? fd_with_text(request) : -1;
	environment = g_environ_setenv(environment, "GIT_PROTOCOL", "version=2",
				       true);
	bool served = run(WORDS("git", "-c", "uploadpack.allowFilter=true",
				"upload-pack", "--stateless-rpc", directory),
			  environment, in, -1);
	dirtree_remove(AT_FDCWD, temporary);
	return served;
}
