#include "fs/mount/fusermount.h"

#include "base/error.h"
#include "base/fd.h"
#include "fs/mount/socketpair.h"

#include <unistd.h>

#define PROGRAM "fusermount3"

/* The helper sends the connection to the socket that a variable names. */
#define SOCKET_VARIABLE "_FUSE_COMMFD"
#define SOCKET_FD STDIN_FILENO

static void take_socket(void *data)
{
	const int *socket = data;

	if (*socket >= 0)
		dup2(*socket, SOCKET_FD);
}

static bool run(const char *const *command, int socket, GError **error)
{
	g_auto(GStrv) environment = g_environ_setenv(
		g_get_environ(), SOCKET_VARIABLE, G_STRINGIFY(SOCKET_FD), true);
	g_autofree char *complaint = NULL;
	g_autoptr(GError) reason = NULL;
	int status;

	if (!g_spawn_sync("/", (char **)command, environment,
			  G_SPAWN_SEARCH_PATH | G_SPAWN_STDOUT_TO_DEV_NULL,
			  take_socket, &socket, NULL, &complaint, &status,
			  &reason)) {
		if (g_error_matches(reason, G_SPAWN_ERROR, G_SPAWN_ERROR_NOENT))
			return fail(error, CHARTFS_ERROR_DENIED,
				    "without root this takes " PROGRAM
				    ": install the fuse3 package");
		return fail(error, CHARTFS_ERROR_IO, "%s", reason->message);
	}
	if (status == 0)
		return true;
	return fail(error, CHARTFS_ERROR_DENIED, "%s",
		    *complaint ? g_strstrip(g_strdelimit(complaint, "\n", ' '))
			       : PROGRAM " failed");
}

int fusermount_attach(const char *path, const char *options, GError **error)
{
	const char *command[] = { PROGRAM, "-o", options, "--", path, NULL };
	autofd int ours = -1;
	autofd int theirs = -1;

	if (!socketpair_open(&ours, &theirs, error) ||
	    !run(command, theirs, error))
		return -1;
	fd_close(&theirs);

	int connection = socketpair_receive_fd(ours);
	if (connection < 0)
		error_set(error, CHARTFS_ERROR_IO,
			  PROGRAM " sent no descriptor");
	return connection;
}

bool fusermount_detach(const char *path, bool lazy, GError **error)
{
	const char *command[] = { PROGRAM, lazy ? "-uz" : "-u", "--", path,
				  NULL };

	return run(command, -1, error);
}
