#include "cli/csi/endpoint.h"

#include "base/error.h"
#include "base/fd.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* kubelet ignores names that start with a dot. */
#define TEMPORARY_NAME ".chartfs.new"

struct endpoint {
	int listener;
	struct grpc_server *server; /* NULL until it serves */
};

/* Returns -1 with errno set. */
static int listen_at(const char *path)
{
	g_autofree char *parent = g_path_get_dirname(path);
	if (g_mkdir_with_parents(parent, 0750) < 0)
		return -1;

	autofd int directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
	autofd int fd =
		socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (directory < 0 || fd < 0)
		return -1;

	/* The directory's own path may not fit an address. */
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	g_snprintf(address.sun_path, sizeof(address.sun_path),
		   "%s/" TEMPORARY_NAME, fd_path(directory).text);
	unlink(address.sun_path);
	if (fchmod(fd, 0600) < 0 ||
	    bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, SOMAXCONN) < 0 || rename(address.sun_path, path) < 0)
		return -1;
	return g_steal_fd(&fd);
}

struct endpoint *endpoint_open(const char *path, GError **error)
{
	int listener = listen_at(path);
	if (listener < 0)
		return fail_errno_null(error, "cannot listen on %s", path);

	struct endpoint *endpoint = g_new0(struct endpoint, 1);
	endpoint->listener = listener;
	return endpoint;
}

bool endpoint_serve(struct endpoint *endpoint,
		    const struct grpc_service *service, GError **error)
{
	endpoint->server =
		grpc_server_start(endpoint->listener, service, error);
	return endpoint->server != NULL;
}

void endpoint_close(struct endpoint *endpoint)
{
	g_clear_pointer(&endpoint->server, grpc_server_stop);
	fd_close(&endpoint->listener);
	g_free(endpoint);
}
