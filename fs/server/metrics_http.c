#include "fs/server/metrics_http.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/timing.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <string.h>
#include <sys/socket.h>

#define MAX_CONNECTIONS 128U
/* So that one client cannot crowd out the kubelet's probes. */
#define MAX_CONNECTIONS_PER_CLIENT 16U

#define PLAIN_TEXT "text/plain; charset=utf-8"
#define PROMETHEUS_TEXT "text/plain; version=0.0.4; charset=utf-8"

struct metrics_http {
	struct metrics_http_pages pages;
	struct MHD_Daemon *daemon;
	char *address;
};

typedef struct addrinfo addrinfo_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(addrinfo_t, freeaddrinfo)

static enum MHD_Result respond(struct MHD_Connection *connection,
			       unsigned status, const char *type,
			       const char *body)
{
	struct MHD_Response *response = MHD_create_response_from_buffer(
		strlen(body), (void *)body, MHD_RESPMEM_MUST_COPY);
	if (!response)
		return MHD_NO;

	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
	if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
		MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW,
					"GET, HEAD");
	enum MHD_Result result =
		MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

static enum MHD_Result respond_metrics(const struct metrics_http_pages *pages,
				       struct MHD_Connection *connection)
{
	g_autoptr(GString) body = g_string_new(NULL);

	pages->metrics(pages->data, body);
	return respond(connection, MHD_HTTP_OK, PROMETHEUS_TEXT, body->str);
}

static enum MHD_Result respond_health(const struct metrics_http_pages *pages,
				      struct MHD_Connection *connection)
{
	g_autoptr(GError) error = NULL;
	if (pages->health(pages->data, &error))
		return respond(connection, MHD_HTTP_OK, PLAIN_TEXT, "ok\n");

	log_warning("health check failed: %s", error->message);
	g_autofree char *reason = log_printable(error->message);
	g_autofree char *body = g_strconcat(reason, "\n", NULL);
	return respond(connection, MHD_HTTP_SERVICE_UNAVAILABLE, PLAIN_TEXT,
		       body);
}

static enum MHD_Result handle(void *data, struct MHD_Connection *connection,
			      const char *path, const char *method,
			      const char *version G_GNUC_UNUSED,
			      const char *upload G_GNUC_UNUSED,
			      size_t *upload_size G_GNUC_UNUSED,
			      void **state G_GNUC_UNUSED)
{
	const struct metrics_http_pages *pages = data;

	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 &&
	    strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
		return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED,
			       PLAIN_TEXT, "only GET and HEAD\n");
	if (strcmp(path, "/metrics") == 0)
		return respond_metrics(pages, connection);
	if (strcmp(path, "/healthz") == 0)
		return respond_health(pages, connection);
	return respond(connection, MHD_HTTP_NOT_FOUND, PLAIN_TEXT,
		       "see /metrics and /healthz\n");
}

static struct addrinfo *resolve(const char *address, GError **error)
{
	const char *colon = strrchr(address, ':');
	if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 0, UINT16_MAX,
						  NULL, NULL))
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"--metrics takes ADDR:PORT, such as 127.0.0.1:9464, not \"%s\"",
			address);

	size_t length = colon - address;
	bool bracketed = length >= 2 && address[0] == '[' && colon[-1] == ']';
	g_autofree char *host = bracketed ? g_strndup(address + 1, length - 2)
					  : g_strndup(address, length);

	const struct addrinfo hints = {
		.ai_flags = AI_PASSIVE | AI_NUMERICSERV,
		.ai_socktype = SOCK_STREAM,
	};
	struct addrinfo *found = NULL;
	int result =
		getaddrinfo(*host ? host : NULL, colon + 1, &hints, &found);
	if (result != 0)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "cannot listen on %s: %s", address,
				 gai_strerror(result));
	return found;
}

/* Returns -1 with errno set. */
static int listen_at(const struct addrinfo *candidate)
{
	const int on = 1;
	const int off = 0;
	autofd int fd = socket(candidate->ai_family,
			       SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0)
		return -1;

	/* A restarted mount must get its port back at once. */
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	if (candidate->ai_family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	if (bind(fd, candidate->ai_addr, candidate->ai_addrlen) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return -1;
	return g_steal_fd(&fd);
}

int metrics_http_listen(const char *address, GError **error)
{
	g_autoptr(addrinfo_t) candidates = resolve(address, error);
	if (!candidates)
		return -1;

	/* For ":PORT" prefer IPv6, whose socket accepts IPv4 as well. */
	int preferred = address[0] == ':' ? AF_INET6 : AF_INET;
	const struct addrinfo *candidate = candidates;
	while (candidate->ai_family != preferred && candidate->ai_next)
		candidate = candidate->ai_next;

	int fd = listen_at(candidate);
	if (fd < 0 && errno == EAFNOSUPPORT && candidate != candidates)
		fd = listen_at(candidates);
	if (fd < 0)
		error_set_errno(error, "cannot listen on %s", address);
	return fd;
}

static char *bound_address(int fd, const char *requested)
{
	struct sockaddr_storage name;
	socklen_t size = sizeof(name);
	char port[NI_MAXSERV];

	if (getsockname(fd, (struct sockaddr *)&name, &size) < 0 ||
	    getnameinfo((struct sockaddr *)&name, size, NULL, 0, port,
			sizeof(port), NI_NUMERICSERV) != 0)
		return g_strdup(requested);
	return g_strdup_printf("%.*s:%s",
			       (int)(strrchr(requested, ':') - requested),
			       requested, port);
}

struct metrics_http *metrics_http_serve(int socket, const char *address,
					const struct metrics_http_pages *pages,
					GError **error)
{
	autofd int fd = socket;

	g_autofree struct metrics_http *server = g_new0(struct metrics_http, 1);
	server->pages = *pages;

	/* A thread each, so that a stuck /healthz does not hold up /metrics. */
	server->daemon = MHD_start_daemon(
		MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION |
			MHD_USE_ITC,
		0, NULL, NULL, handle, &server->pages, MHD_OPTION_LISTEN_SOCKET,
		fd, MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS,
		MHD_OPTION_PER_IP_CONNECTION_LIMIT, MAX_CONNECTIONS_PER_CLIENT,
		MHD_OPTION_CONNECTION_TIMEOUT, METRICS_IDLE_TIMEOUT_S,
		MHD_OPTION_END);
	if (!server->daemon)
		return fail_errno_null(error, "cannot serve HTTP on %s",
				       address);

	server->address = bound_address(g_steal_fd(&fd), address);
	return g_steal_pointer(&server);
}

struct metrics_http *metrics_http_start(const char *address,
					const struct metrics_http_pages *pages,
					GError **error)
{
	int fd = metrics_http_listen(address, error);

	return fd < 0 ? NULL : metrics_http_serve(fd, address, pages, error);
}

void metrics_http_stop(struct metrics_http *server)
{
	MHD_stop_daemon(server->daemon);
	g_free(server->address);
	g_free(server);
}

const char *metrics_http_address(const struct metrics_http *server)
{
	return server->address;
}
