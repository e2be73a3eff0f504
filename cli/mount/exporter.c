/* chartfs exporter: serves the stand-in's counters to Prometheus. */
#include "base/log.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/common/standin_report.h"
#include "fs/server/metrics_http.h"
#include "fs/server/signals.h"
#include "index/standin_counters.h"

#include <signal.h>
#include <stdio.h>

static void render_metrics(void *cache, GString *out)
{
	standin_report_render(cache, out);
	metrics_render_build_info(out);
}

static bool check_health(void *cache, GError **error)
{
	struct standin_counters counters;

	return standin_counters_read(cache, &counters, error);
}

static int print_once(const char *cache)
{
	g_autoptr(GString) out = g_string_new(NULL);

	if (!standin_report_render(cache, out))
		return EXIT_FAILURE;
	fputs(out->str, stdout);
	return EXIT_SUCCESS;
}

static void await_stop_signal(void)
{
	sigset_t stop;
	int number;

	sigemptyset(&stop);
	sigaddset(&stop, SIGINT);
	sigaddset(&stop, SIGTERM);
	sigwait(&stop, &number);
}

static int serve(char *cache, const char *address)
{
	const struct metrics_http_pages pages = { .metrics = render_metrics,
						  .health = check_health,
						  .data = cache };
	g_autoptr(GError) error = NULL;

	signals_block();
	struct metrics_http *server =
		metrics_http_start(address, &pages, &error);
	if (!server)
		return command_failed(error);

	log_configure(LOG_LEVEL_INFO, LOG_FORMAT_TEXT);
	log_info("metrics are at http://%s/metrics",
		 metrics_http_address(server));
	await_stop_signal();
	metrics_http_stop(server);
	return EXIT_SUCCESS;
}

int command_exporter(int argc, char **argv)
{
	g_autofree char *address = NULL;
	const GOptionEntry entries[] = {
		{ "metrics", 0, 0, G_OPTION_ARG_STRING, &address,
		  "Serve /metrics and /healthz until stopped", "ADDR:PORT" },
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.summary =
			"Give Prometheus the hits, misses and fallbacks that "
			"the stand-in has counted\nin the cache. Without "
			"--metrics, print them once.",
		.example = "chartfs exporter --metrics 127.0.0.1:9465",
		.entries = entries,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);

	return address ? serve(options.cache, address)
		       : print_once(options.cache);
}
