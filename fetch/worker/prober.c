/* The process that fetch/worker/http/probe.h starts. */
#include "fetch/worker/main.h"

#include "base/config.h"
#include "base/fd.h"
#include "base/log.h"
#include "fetch/protocol/calls.h"
#include "fetch/worker/http/origin_health.h"
#include "fetch/worker/http/probe.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MAX_INPUT_SIZE (1 << 20)

static bool discard(void *data G_GNUC_UNUSED, const void *bytes G_GNUC_UNUSED,
		    size_t size G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
	return true;
}

static GVariant *read_input(void)
{
	int seals = fcntl(STDIN_FILENO, F_GET_SEALS);
	g_autoptr(GBytes) bytes =
		seals > 0 && (seals & F_SEAL_WRITE)
			? fd_read_all(STDIN_FILENO, MAX_INPUT_SIZE)
			: NULL;

	return bytes ? g_variant_new_from_bytes(G_VARIANT_TYPE(PROBE_TYPE),
						bytes, false)
		     : NULL;
}

/* Sends a GET whatever the skipped method was, so that nothing is changed. */
G_GNUC_NORETURN static void probe(GVariant *input)
{
	struct job job = { .config = config_load(NULL, NULL) };
	struct credential credential = { 0 };
	const struct http_sink sink = { .write = discard };
	struct http_request request = { .credential = &credential,
					.limit_name = "size",
					.sink = &sink };
	struct http_attempt attempt = { .request = &request };
	struct tls_options *tls = &attempt.tls;
	char *cache;
	unsigned scope;
	gboolean optional, system_roots, insecure;

	g_variant_get(
		input, PROBE_FORMAT, &cache, &job.salt, &job.config->deadline,
		&job.config->origin_backoff, &scope, &request.url,
		&request.headers, &attempt.authorization, &credential.scope,
		&request.max_size, &optional, &tls->ca_file, &system_roots,
		&insecure, &tls->cert_file, &tls->key_file, &attempt.proxy);
	request.optional = optional;
	tls->system_roots = system_roots;
	tls->insecure = insecure;
	attempt.url = url_parse(request.url, NULL);
	job.cache = cache_open(cache, NULL);
	if (!attempt.url || !job.cache || scope >= HEALTH_SCOPE_COUNT)
		_exit(EXIT_FAILURE);

	job.connections = http_pool_new();
	job.deadline = g_get_monotonic_time() + job.config->deadline;
	origin_health_probe(origin_health_new(&job, &attempt), scope);

	/* Exit handlers would wait for a name lookup that libcurl gave up. */
	_exit(EXIT_SUCCESS);
}

int probe_main(int argc, char **argv G_GNUC_UNUSED)
{
	GVariant *input = argc == 1 ? read_input() : NULL;
	if (!input) {
		log_error(PROBE_NAME " is started by chartfs, not by hand");
		return EXIT_FAILURE;
	}

	prctl(PR_SET_NAME, PROBE_NAME);
	probe(input);
}
