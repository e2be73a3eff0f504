#include "base/git_stream.h"

#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct fd_stream {
	struct git_stream stream;
	int fd;
};

int git_stream_milliseconds(int64_t deadline)
{
	int64_t left = deadline - g_get_monotonic_time();

	return left <= 0 ? 0 : (int)MIN(left / 1000 + 1, G_MAXINT);
}

bool git_stream_timeout(GError **error)
{
	return fail(error, CHARTFS_ERROR_TIMEOUT,
		    "the deadline passed while waiting for the server");
}

static bool await(int fd, short events, int64_t deadline, GError **error)
{
	struct pollfd watched = { .fd = fd, .events = events };
	int left;

	while ((left = git_stream_milliseconds(deadline)) > 0)
		if (poll(&watched, 1, left) > 0)
			return true;
	return git_stream_timeout(error);
}

static bool connection_lost(GError **error)
{
	return fail(error, CHARTFS_ERROR_UNAVAILABLE,
		    "the connection was lost: %s", g_strerror(errno));
}

static bool send_all(int fd, const char *data, size_t size, int64_t deadline,
		     GError **error)
{
	while (size > 0) {
		if (!await(fd, POLLOUT, deadline, error))
			return false;

		ssize_t sent = send(fd, data, size, MSG_NOSIGNAL);
		if (sent < 0 && errno != EAGAIN && errno != EINTR)
			return connection_lost(error);
		data += MAX(sent, 0);
		size -= MAX(sent, 0);
	}
	return true;
}

static ssize_t stream_read(struct git_stream *stream, void *buffer, size_t size,
			   GError **error)
{
	struct fd_stream *self = (struct fd_stream *)stream;

	while (await(self->fd, POLLIN, stream->deadline, error)) {
		ssize_t count = read(self->fd, buffer, size);
		if (count >= 0)
			return count;
		if (errno != EAGAIN && errno != EINTR) {
			connection_lost(error);
			break;
		}
	}
	return -1;
}

static bool stream_write(struct git_stream *stream, const void *data,
			 size_t size, GError **error)
{
	struct fd_stream *self = (struct fd_stream *)stream;

	return send_all(self->fd, data, size, stream->deadline, error);
}

static void stream_close(struct git_stream *stream)
{
	struct fd_stream *self = (struct fd_stream *)stream;

	fd_close(&self->fd);
	g_free(self);
}

struct git_stream *git_stream_new(int fd, int64_t deadline)
{
	struct fd_stream *self = g_new(struct fd_stream, 1);

	*self = (struct fd_stream){
		.stream = { stream_read, stream_write, stream_close, deadline },
		.fd = fd,
	};
	return &self->stream;
}

/* Returns -1 with errno set. */
static int connect_to(const struct addrinfo *address, int64_t deadline)
{
	autofd int fd = socket(address->ai_family,
			       SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || (connect(fd, address->ai_addr, address->ai_addrlen) &&
		       errno != EINPROGRESS))
		return -1;

	int cause = ETIMEDOUT;
	socklen_t size = sizeof(cause);
	if (await(fd, POLLOUT, deadline, NULL))
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &size);
	if (cause != 0) {
		errno = cause;
		return -1;
	}

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return g_steal_fd(&fd);
}

static int connect_host(const char *host, unsigned port, int64_t deadline,
			GError **error)
{
	g_autofree char *name = *host == '['
					? g_strndup(host + 1, strlen(host) - 2)
					: g_strdup(host);
	g_autofree char *service = g_strdup_printf("%u", port);
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *addresses = NULL;
	int status = getaddrinfo(name, service, &hints, &addresses);
	if (status != 0) {
		error_set(error, CHARTFS_ERROR_UNAVAILABLE,
			  "cannot resolve %s: %s", host, gai_strerror(status));
		return -1;
	}

	int fd = -1;
	int cause = 0;
	for (struct addrinfo *at = addresses; at && fd < 0; at = at->ai_next) {
		/* Leave time for the next address if this one hangs. */
		int64_t now = g_get_monotonic_time();
		fd = connect_to(at, at->ai_next ? now + (deadline - now) / 4
						: deadline);
		cause = errno;
	}
	freeaddrinfo(addresses);

	if (fd < 0)
		error_set(error,
			  cause == ETIMEDOUT ? CHARTFS_ERROR_TIMEOUT
					     : CHARTFS_ERROR_UNAVAILABLE,
			  "cannot connect to %s port %u: %s", host, port,
			  g_strerror(cause));
	return fd;
}

int git_stream_dial(const struct url *url, const char *service,
		    const char *path, int version, int64_t deadline,
		    GError **error)
{
	g_autofree char *authority = url_authority(url);
	g_autoptr(GString) request = g_string_new(NULL);

	g_string_printf(request, "%s %s%chost=%s%c", service, path, '\0',
			authority, '\0');
	if (version > 0)
		g_string_append_printf(request, "%cversion=%d%c", '\0', version,
				       '\0');

	g_autofree char *length = g_strdup_printf("%04zx", request->len + 4);
	g_string_prepend(request, length);

	autofd int fd = connect_host(url->host, url_port(url), deadline, error);
	if (fd < 0 ||
	    !send_all(fd, request->str, request->len, deadline, error))
		return -1;
	return g_steal_fd(&fd);
}
