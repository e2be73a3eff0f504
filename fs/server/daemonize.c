#include "fs/server/daemonize.h"

#include "base/error.h"
#include "base/fd.h"
#include "fs/mount/socketpair.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

/* The reader of an inherited pipe would wait until the daemon exits. */
static void close_inherited(void)
{
	g_autoptr(GDir) open_fds = g_dir_open("/proc/self/fd", 0, NULL);

	for (const char *name;
	     open_fds && (name = g_dir_read_name(open_fds));) {
		int fd = (int)g_ascii_strtoll(name, NULL, 10);
		if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
			close(fd);
	}

	autofd int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
}

enum daemon_side daemonize_fork(int *socket, GError **error)
{
	autofd int callers = -1;
	autofd int daemons = -1;
	if (!socketpair_open(&callers, &daemons, error))
		return DAEMON_FAILED;

	pid_t pid = fork();
	if (pid < 0) {
		error_set_errno(error, "cannot start a process");
		return DAEMON_FAILED;
	}
	if (pid > 0) {
		TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
		*socket = g_steal_fd(&callers);
		return DAEMON_CALLER;
	}

	/* If this fork fails, the caller finds the socket closed. */
	setsid();
	if (fork() != 0)
		_exit(EXIT_SUCCESS);

	close_inherited();
	g_unsetenv("NOTIFY_SOCKET");
	*socket = g_steal_fd(&daemons);
	return DAEMON_CHILD;
}

void daemonize_reserve_streams(void)
{
	/* With O_CLOEXEC, a command that we exec finds them closed again. */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", O_RDWR | O_CLOEXEC);
}

static void notify(const char *message)
{
	const char *name = g_getenv("NOTIFY_SOCKET");
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (!name || strlen(name) >= sizeof(address.sun_path))
		return;
	g_strlcpy(address.sun_path, name, sizeof(address.sun_path));
	if (name[0] == '@')
		address.sun_path[0] = '\0';

	autofd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	sendto(fd, message, strlen(message), MSG_NOSIGNAL | MSG_DONTWAIT,
	       (struct sockaddr *)&address,
	       offsetof(struct sockaddr_un, sun_path) + strlen(name));
}

void daemonize_notify_ready(void)
{
	notify("READY=1");
}

void daemonize_notify_successor(pid_t successor)
{
	g_autofree char *message = g_strdup_printf("MAINPID=%d", successor);

	notify(message);
}
