#include "cli/git/spawn.h"

#include "base/fd.h"
#include "base/text.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_OUTPUT (1 << 20)

/* A file, unlike a pipe, cannot fill up while nobody reads it. */
static int file_with(const char *data, size_t size)
{
	autofd int fd = memfd_create("chartfs-git", MFD_CLOEXEC);

	if (fd < 0 || !fd_write_all(fd, data, size) ||
	    lseek(fd, 0, SEEK_SET) < 0)
		return -1;
	return g_steal_fd(&fd);
}

/* If output is -1, the child writes to our standard output. */
static bool run(const char *const *argv, char **environment, int input,
		int output, GSpawnFlags flags)
{
	GPid child;
	int status;

	return input >= 0 &&
	       g_spawn_async_with_fds(
		       NULL, (char **)argv, environment,
		       flags | G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD,
		       NULL, NULL, &child, input, output, -1, NULL) &&
	       TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child &&
	       status == 0;
}

char *git_spawn_for_text(const char *const *argv, const char *input)
{
	autofd int in = file_with(input, strlen(input));
	autofd int out = file_with("", 0);
	if (out < 0 || !run(argv, NULL, in, out, G_SPAWN_STDERR_TO_DEV_NULL) ||
	    lseek(out, 0, SEEK_SET) < 0)
		return NULL;

	g_autoptr(GBytes) text = fd_read_all(out, MAX_OUTPUT);
	return text ? g_strdup(g_bytes_get_data(text, NULL)) : NULL;
}

/* Our environment, less the variables that describe the user's repository. */
static char **server_environment(void)
{
	g_auto(GStrv) ours = g_get_environ();
	g_autoptr(GStrvBuilder) kept = g_strv_builder_new();

	for (char **next = ours; *next; next++)
		if (!g_str_has_prefix(*next, "GIT_") ||
		    g_str_has_prefix(*next, "GIT_EXEC_PATH="))
			g_strv_builder_add(kept, *next);
	g_strv_builder_add(kept, "GIT_PROTOCOL=version=2");
	return g_strv_builder_end(kept);
}

bool git_spawn_upload_pack(const char *path, const GString *request)
{
	g_auto(GStrv) environment = server_environment();
	autofd int in = request ? file_with(request->str, request->len)
				: file_with("", 0);

	return run(WORDS("git", "-c", "uploadpack.allowAnySHA1InWant=true",
			 "-c", "uploadpack.allowFilter=true", "-c",
			 "safe.directory=*", "upload-pack",
			 request ? "--stateless-rpc" : "--advertise-refs",
			 path),
		   environment, in, -1, 0);
}
