#include "fetch/worker/http/probe.h"

#include "base/config.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/path.h"
#include "fetch/protocol/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static GVariant *pack(const struct job *job, const struct http_attempt *attempt,
		      enum health_scope scope)
{
	static const char *const no_headers[] = { NULL };
	const struct http_request *request = attempt->request;
	const struct credential *credential = request->credential;
	const struct tls_options *tls = &attempt->tls;
	g_autofree char *url = url_format(attempt->url);

	return g_variant_ref_sink(g_variant_new(
		PROBE_FORMAT, cache_path(job->cache), job->salt,
		job->config->deadline, job->config->origin_backoff, scope, url,
		request->headers ?: no_headers, attempt->authorization,
		credential && credential->scope ? credential->scope : "",
		request->max_size, request->optional, tls->ca_file,
		tls->system_roots, tls->insecure, tls->cert_file, tls->key_file,
		attempt->proxy));
}

/* Returns -1 with errno set. */
static int open_input(GVariant *input)
{
	autofd int fd =
		memfd_create(PROBE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0 ||
	    !fd_write_all(fd, g_variant_get_data(input),
			  g_variant_get_size(input)) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE) < 0 ||
	    lseek(fd, 0, SEEK_SET) < 0)
		return -1;
	return g_steal_fd(&fd);
}

/* Returns false with errno set. */
static bool spawn(pid_t *pid, int input)
{
	/* Whoever ran a command waits until nobody holds its output open. */
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null",
					 O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO,
					 STDERR_FILENO);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

	/* The worker's process group is killed when its command ends. */
	posix_spawnattr_t attributes;
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

	char *argv[] = { PROBE_NAME, NULL };
	int result = posix_spawn(pid, "/proc/self/exe", &actions, &attributes,
				 argv, environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	errno = result;
	return result == 0;
}

static void *reap(void *pid)
{
	TEMP_FAILURE_RETRY(waitpid(GPOINTER_TO_INT(pid), NULL, 0));
	return NULL;
}

bool probe_can_start(void)
{
	const char *library = path_of_library();

	return !library || access(library, R_OK) == 0;
}

void probe_start(const struct job *job, const struct http_attempt *attempt,
		 enum health_scope scope)
{
	g_autoptr(GVariant) input = pack(job, attempt, scope);
	autofd int fd = open_input(input);
	pid_t pid;

	if (fd < 0 || !spawn(&pid, fd)) {
		log_warning("cannot probe %s: %s", attempt->url->host,
			    g_strerror(errno));
		return;
	}
	log_debug("probing %s", attempt->url->host);
	metrics_add(METRIC_PROBES, 1);

	GThread *reaper =
		g_thread_try_new("reaper", reap, GINT_TO_POINTER(pid), NULL);
	if (reaper)
		g_thread_unref(reaper);
}
