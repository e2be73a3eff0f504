#include "cli/csi/mount_process.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/timing.h"
#include "fetch/client/worker_process.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define READ_SIZE 4096
#define MAX_LINE_LENGTH (64 << 10)

/* These say how the node reaches origins. Others could hold its credentials. */
static const char *const passed_variables[] = {
	"PATH",	      "SSL_CERT_FILE", "SSL_CERT_DIR",
	"HTTP_PROXY", "HTTPS_PROXY",   "NO_PROXY",
	"http_proxy", "https_proxy",   "no_proxy",
};

struct log_reader {
	int fd;
	char *label;
	GString *pending; /* the start of a line */
	char *last_error;
};

static void log_reader_free(struct log_reader *reader)
{
	fd_close(&reader->fd);
	g_free(reader->label);
	g_string_free(reader->pending, true);
	g_free(reader->last_error);
	g_free(reader);
}

typedef struct log_reader log_reader_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(log_reader_t, log_reader_free)

/* A line that is not JSON comes from a library or a crash. */
static void pass_on(struct log_reader *reader, const char *line)
{
	json_auto_t *record = json_loads(line, 0, NULL);
	const char *message = json_member_text(record, "message") ?: line;
	const char *name = json_member_text(record, "level");
	enum log_level level = LOG_LEVEL_DEBUG;

	while (level > LOG_LEVEL_ERROR &&
	       g_strcmp0(name, log_level_names[level]) != 0)
		level--;
	log_write(level, "%s: %s", reader->label, message);
	if (level == LOG_LEVEL_ERROR) {
		g_free(reader->last_error);
		reader->last_error = g_strdup(message);
	}
}

/* Returns false at the end of the log. */
static bool read_log(struct log_reader *reader)
{
	char bytes[READ_SIZE];
	ssize_t size = TEMP_FAILURE_RETRY(read(reader->fd, bytes, READ_SIZE));

	for (ssize_t i = 0; i < size; i++) {
		if (bytes[i] == '\n') {
			pass_on(reader, reader->pending->str);
			g_string_truncate(reader->pending, 0);
		} else if (reader->pending->len < MAX_LINE_LENGTH) {
			g_string_append_c(reader->pending, bytes[i]);
		}
	}
	return size > 0;
}

static void *follow_log(void *data)
{
	g_autoptr(log_reader_t) reader = data;

	while (read_log(reader))
		continue;
	return NULL;
}

/* The mount says there that it is ready, as it would to systemd. */
static int open_notify_socket(const char *name, GError **error)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	autofd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	g_strlcpy(address.sun_path, name, sizeof(address.sun_path));
	address.sun_path[0] = '\0';
	if (fd < 0 ||
	    bind(fd, (struct sockaddr *)&address,
		 offsetof(struct sockaddr_un, sun_path) + strlen(name)) < 0) {
		error_set_errno(error, "cannot start a mount");
		return -1;
	}
	return g_steal_fd(&fd);
}

static char **environment_for(const struct driver_settings *settings,
			      const char *notify_name)
{
	g_autofree char *runtime =
		g_build_filename(settings->state_dir, "handover", NULL);
	char **variables = worker_process_bare_environment();

	for (size_t i = 0; i < G_N_ELEMENTS(passed_variables); i++) {
		const char *name = passed_variables[i];
		if (g_getenv(name))
			variables = g_environ_setenv(variables, name,
						     g_getenv(name), true);
	}
	variables = g_environ_setenv(variables, "CHARTFS_RUNTIME_DIR", runtime,
				     true);
	return g_environ_setenv(variables, "NOTIFY_SOCKET", notify_name, true);
}

/* Only the driver decides when a mount ends, and not its terminal. */
static void leave_session(void *data G_GNUC_UNUSED)
{
	setsid();
}

static pid_t spawn(const struct driver_settings *settings,
		   const char *const *flags, const char *notify_name,
		   int *log_fd, GError **error)
{
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	g_strv_builder_add_many(words, settings->program, "mount",
				"--foreground", "--log-format", "json",
				"--log-level",
				log_level_names[log_current_level()], NULL);
	g_strv_builder_addv(words, (const char **)flags);

	g_auto(GStrv) command = g_strv_builder_end(words);
	g_auto(GStrv) environment = environment_for(settings, notify_name);
	g_autoptr(GError) reason = NULL;
	pid_t child = 0;
	if (!g_spawn_async_with_pipes(
		    "/", command, environment,
		    G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES |
			    G_SPAWN_STDOUT_TO_DEV_NULL,
		    leave_session, NULL, &child, NULL, NULL, log_fd, &reason))
		error_set(error, CHARTFS_ERROR_IO, "cannot start a mount: %s",
			  reason->message);
	return reason ? 0 : child;
}

static bool await_ready(struct log_reader *reader, int notify, GError **error)
{
	int64_t deadline = g_get_monotonic_time() + VOLUME_START_TIMEOUT;
	struct pollfd wanted[] = { { notify, POLLIN, 0 },
				   { reader->fd, POLLIN, 0 } };

	for (int64_t left; (left = deadline - g_get_monotonic_time()) > 0;) {
		if (poll(wanted, G_N_ELEMENTS(wanted), left / 1000 + 1) <= 0)
			continue;
		if (wanted[0].revents)
			return true;
		if (!read_log(reader))
			return fail(error, CHARTFS_ERROR_UNAVAILABLE, "%s",
				    reader->last_error
					    ?: "the mount ended as it started");
	}
	return fail(error, CHARTFS_ERROR_TIMEOUT,
		    "the mount did not start in time");
}

pid_t mount_process_start(const struct driver_settings *settings,
			  const char *const *flags, const char *label,
			  GError **error)
{
	g_autofree char *id = g_uuid_string_random();
	g_autofree char *notify_name = g_strconcat("@chartfs-", id, NULL);
	autofd int notify = open_notify_socket(notify_name, error);
	if (notify < 0)
		return 0;

	g_autoptr(log_reader_t) reader = g_new(struct log_reader, 1);
	*reader = (struct log_reader){ .fd = -1,
				       .label = g_strdup(label),
				       .pending = g_string_new(NULL) };
	pid_t child = spawn(settings, flags, notify_name, &reader->fd, error);
	if (child && await_ready(reader, notify, error))
		g_thread_unref(g_thread_new("mount-log", follow_log,
					    g_steal_pointer(&reader)));
	else
		mount_process_end(&child, 0);
	return child;
}

bool mount_process_reap(pid_t *child, int *status)
{
	if (!*child || waitpid(*child, status, WNOHANG) == 0)
		return false;
	*child = 0;
	return true;
}

static void await_end(pid_t *child, int64_t deadline)
{
	while (*child && !mount_process_reap(child, NULL) &&
	       g_get_monotonic_time() < deadline)
		g_usleep(MOUNTPOINT_POLL);
}

void mount_process_end(pid_t *child, int64_t deadline)
{
	await_end(child, deadline);
	if (*child)
		kill(*child, SIGKILL);

	/* One that is stuck in the kernel must not hold up a pod's deletion. */
	await_end(child,
		  g_get_monotonic_time() + MILLISECONDS(KILL_TIMEOUT_MS));
	*child = 0;
}
