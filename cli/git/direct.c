#include "cli/git/direct.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/git_ref.h"
#include "base/git_stream.h"
#include "base/text.h"
#include "base/timing.h"
#include "cli/git/user.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static struct git_direct *spawn(const char *const *argv, char **environment,
				GError **error)
{
	struct git_direct origin;

	if (!g_spawn_async_with_pipes(NULL, (char **)argv, environment,
				      G_SPAWN_SEARCH_PATH |
					      G_SPAWN_DO_NOT_REAP_CHILD |
					      G_SPAWN_CLOEXEC_PIPES,
				      NULL, NULL, &origin.child, &origin.to,
				      &origin.from, NULL, error))
		return NULL;
	return g_memdup2(&origin, sizeof(origin));
}

struct git_direct *git_direct_start_helper(const char *name, const char *url,
					   GError **error)
{
	return spawn(WORDS("git", "remote-http", name, url), NULL, error);
}

static struct git_direct *dial(const struct url *url, const char *service,
			       const char *path, int version, GError **error)
{
	int fd = git_stream_dial(url, service, path, version,
				 g_get_monotonic_time() + GIT_DIAL_TIMEOUT,
				 error);
	if (fd < 0)
		return NULL;

	struct git_direct origin = { fd, fcntl(fd, F_DUPFD_CLOEXEC, 0), 0 };
	fcntl(fd, F_SETFL, 0);
	return g_memdup2(&origin, sizeof(origin));
}

static struct git_direct *start_ssh(const struct url *url, const char *service,
				    const char *path, char **environment,
				    GError **error)
{
	g_autofree char *ssh = git_user_ssh_command();
	g_autofree char *script = g_strconcat(ssh, " \"$@\"", NULL);
	g_autofree char *port = g_strdup_printf("%u", url->port);
	g_autofree char *host = g_strconcat(
		url->user ?: "", url->user ? "@" : "", url->host, NULL);
	g_autofree char *quoted = g_shell_quote(path);
	g_autofree char *command = g_strconcat(service, " ", quoted, NULL);
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();

	if (*host == '-' || *path == '-')
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "a host or path cannot start with \"-\"");
	g_strv_builder_add_many(words, "sh", "-c", script, "ssh", "-o",
				"SendEnv=GIT_PROTOCOL", NULL);
	if (url->port)
		g_strv_builder_add_many(words, "-p", port, NULL);
	g_strv_builder_add_many(words, host, command, NULL);

	g_auto(GStrv) argv = g_strv_builder_end(words);
	return spawn((void *)argv, environment, error);
}

struct git_direct *git_direct_connect(const char *remote, const char *service,
				      GError **error)
{
	g_autofree char *normal_url = url_from_git_remote(remote);
	g_autoptr(url_t) url = url_parse(normal_url, error);
	if (!url)
		return NULL;

	bool fetches = g_str_equal(service, "git-upload-pack");
	g_autofree char *path = git_ref_server_path(remote, url);
	g_auto(GStrv) environment = g_get_environ();
	if (fetches)
		environment = g_environ_setenv(environment, "GIT_PROTOCOL",
					       "version=2", true);

	if (g_str_equal(url->scheme, "git"))
		return dial(url, service, path, fetches ? 2 : 0, error);
	if (g_str_equal(url->scheme, "ssh"))
		return start_ssh(url, service, path, environment, error);

	/* git forbids local paths for submodules; do not offer a way round. */
	return fail_null(error, CHARTFS_ERROR_INVALID,
			 "chartfs:: needs an https, http, ssh or git URL");
}

static void copy(int from, int to)
{
	char buffer[65536];
	ssize_t size;

	while ((size = TEMP_FAILURE_RETRY(read(from, buffer, sizeof(buffer)))) >
		       0 &&
	       fd_write_all(to, buffer, size))
		;
}

static void *copy_input(void *data)
{
	autofd int to = GPOINTER_TO_INT(data);

	copy(STDIN_FILENO, to);
	shutdown(to, SHUT_WR);
	return NULL;
}

static bool await(struct git_direct *origin)
{
	int status = 0;

	if (origin->child)
		TEMP_FAILURE_RETRY(waitpid(origin->child, &status, 0));
	origin->child = 0;
	return status == 0;
}

bool git_direct_relay(struct git_direct *origin)
{
	/* Detached: the thread may still be blocked on stdin at exit. */
	g_thread_unref(g_thread_new("input", copy_input,
				    GINT_TO_POINTER(g_steal_fd(&origin->to))));
	copy(origin->from, STDOUT_FILENO);
	fd_close(&origin->from);
	return await(origin);
}

void git_direct_free(struct git_direct *origin)
{
	fd_close(&origin->to);
	fd_close(&origin->from);
	await(origin);
	g_free(origin);
}
