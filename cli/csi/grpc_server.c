#include "cli/csi/grpc_server.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/timing.h"
#include "fetch/client/thread_pool.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

/* kubelet makes one connection for each call. More wait in the backlog. */
#define MAX_CONNECTIONS 256

struct grpc_server {
	const struct grpc_service *service;
	int listener;
	int wake_fd;
	GThread *thread;
	struct thread_pool *pool;
	GAsyncQueue *finished; /* struct grpc_stream *, from the pool */
	atomic_bool is_stopping;
	GPtrArray *connections; /* for the server's thread alone */
};

struct running_call {
	struct grpc_server *server;
	struct grpc_stream *stream;
};

static void run_call(void *data)
{
	g_autofree struct running_call *running = data;
	struct grpc_server *server = running->server;

	grpc_call_run(&running->stream->call, server->service->data);
	g_async_queue_push(server->finished, running->stream);
	eventfd_write(server->wake_fd, 1);
}

static void start_call(struct grpc_stream *stream, void *data)
{
	struct running_call running = { data, stream };

	thread_pool_push(running.server->pool, run_call,
			 g_memdup2(&running, sizeof(running)));
}

static bool is_accepting(const struct grpc_server *server)
{
	return !server->is_stopping &&
	       server->connections->len < MAX_CONNECTIONS;
}

static void accept_connection(struct grpc_server *server)
{
	int fd = accept4(server->listener, NULL, NULL,
			 SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd >= 0)
		g_ptr_array_add(server->connections,
				grpc_connection_new(fd, server->service,
						    start_call, server));
	else if (errno != EAGAIN) /* Out of descriptors, this would spin. */
		g_usleep(ACCEPT_RETRY_DELAY);
}

/* Answers the calls that have run, and then reads and writes. */
static void exchange(struct grpc_server *server)
{
	for (struct grpc_stream *stream;
	     (stream = g_async_queue_try_pop(server->finished));)
		grpc_stream_finish(stream, server->service);

	for (unsigned i = server->connections->len; i-- > 0;)
		if (!grpc_connection_exchange(server->connections->pdata[i]))
			g_ptr_array_remove_index_fast(server->connections, i);
}

static void serve_once(struct grpc_server *server, int timeout_ms)
{
	GPollFD wanted[MAX_CONNECTIONS + 2] = {
		{ server->wake_fd, G_IO_IN, 0 },
		{ is_accepting(server) ? server->listener : -1, G_IO_IN, 0 },
	};
	unsigned count = 2;
	eventfd_t ignored;

	for (unsigned i = 0; i < server->connections->len; i++)
		wanted[count++] =
			grpc_connection_wanted(server->connections->pdata[i]);
	g_poll(wanted, count, timeout_ms);

	eventfd_read(server->wake_fd, &ignored);
	if (wanted[1].revents && is_accepting(server))
		accept_connection(server);
	exchange(server);
}

/* Serves the connections that there are, until they end or the time is up. */
static void serve_remaining(struct grpc_server *server, int64_t duration)
{
	int64_t end = g_get_monotonic_time() + duration;

	for (int64_t left; server->connections->len > 0 &&
			   (left = end - g_get_monotonic_time()) > 0;)
		serve_once(server, (int)(left / 1000) + 1);
}

static void *serve(void *data)
{
	struct grpc_server *server = data;

	while (!server->is_stopping)
		serve_once(server, -1);

	serve_remaining(server, GRPC_STOP_NOTICE_DELAY);
	for (unsigned i = 0; i < server->connections->len; i++)
		grpc_connection_go_away(server->connections->pdata[i]);
	serve_remaining(server, GRPC_STOP_TIMEOUT);

	/* Close first, so that no further call can reach the pool. */
	g_ptr_array_set_size(server->connections, 0);
	thread_pool_free(server->pool);
	exchange(server);
	return NULL;
}

struct grpc_server *grpc_server_start(int listener,
				      const struct grpc_service *service,
				      GError **error)
{
	autofd int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct thread_pool *pool = wake_fd < 0 ? NULL : thread_pool_new();
	if (!pool)
		return fail_errno_null(error, "cannot serve gRPC");

	struct grpc_server *server = g_new0(struct grpc_server, 1);
	server->service = service;
	server->listener = listener;
	server->wake_fd = g_steal_fd(&wake_fd);
	server->pool = pool;
	server->finished = g_async_queue_new();
	server->connections = g_ptr_array_new_with_free_func(
		(GDestroyNotify)grpc_connection_free);
	server->thread = g_thread_new("grpc", serve, server);
	return server;
}

void grpc_server_stop(struct grpc_server *server)
{
	server->is_stopping = true;
	eventfd_write(server->wake_fd, 1);
	g_thread_join(server->thread);

	g_ptr_array_unref(server->connections);
	g_async_queue_unref(server->finished);
	fd_close(&server->wake_fd);
	g_free(server);
}
