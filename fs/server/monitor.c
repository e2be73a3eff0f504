#include "fs/server/monitor.h"

#include "base/json.h"
#include "base/log.h"
#include "base/metrics.h"
#include "fs/caller/visibility.h"
#include "fs/mount/health.h"
#include "fs/server/metrics_http.h"
#include "fs/server/status_socket.h"
#include "fs/workdir/filesystem.h"

#include <unistd.h>

/* Nothing changes once the threads that read it have started. */
struct monitor {
	const struct session_options *options;
	struct engine *engine;
	void *filesystem;
	int64_t started;
	struct metrics_http *server;  /* NULL unless asked for */
	struct status_socket *status; /* NULL if the cache cannot hold it */
};

static unsigned count_fetches(const struct monitor *monitor)
{
	g_autoptr(GPtrArray) activities = engine_activity(monitor->engine);
	unsigned count = 0;

	for (unsigned i = 0; i < activities->len; i++) {
		const struct activity *activity = activities->pdata[i];
		count += !activity->error;
	}
	return count;
}

static void render_metrics(void *data, GString *out)
{
	const struct monitor *monitor = data;
	g_autoptr(config_t) config = engine_config(monitor->engine);

	metrics_render(out);
	metrics_render_gauge(out, "cache_quota_bytes",
			     "The configured max-size.", config->max_size);
	metrics_render_gauge(out, "flights", "Fetches under way.",
			     count_fetches(monitor));
	metrics_render_gauge(
		out, "parked_requests",
		"Requests from the kernel that wait for a fetch.",
		monitor->options->type->parked(monitor->filesystem));
	metrics_render_gauge(
		out, "server_restarts",
		"Times this mount's server crashed and was replaced.",
		monitor->options->filesystem.restart_count);
	metrics_render_gauge(out, "start_time_seconds",
			     "When this server started, since the epoch.",
			     monitor->started / G_USEC_PER_SEC);
	metrics_render_build_info(out);
}

static bool check_health(void *data, GError **error)
{
	const struct monitor *monitor = data;

	return !monitor->options->visible ||
	       health_check(monitor->options->filesystem.mount_path, error);
}

static void set_text(json_t *object, const char *key, const char *text)
{
	json_object_set_new(object, key, json_from_text(text));
}

static void set_number(json_t *object, const char *key, uint64_t number)
{
	json_object_set_new(object, key,
			    json_integer((json_int_t)MIN(number, INT64_MAX)));
}

static void set_seconds_since(json_t *object, const char *key, int64_t time)
{
	int64_t elapsed = g_get_real_time() - time;

	set_number(object, key, MAX(elapsed, 0) / G_USEC_PER_SEC);
}

static json_t *report_activity(const struct activity *activity)
{
	json_t *entry = json_object();

	set_text(entry, "source", activity->source);
	set_text(entry, "chart", activity->chart);
	set_text(entry, "version", activity->version);
	set_seconds_since(entry, "age_seconds", activity->started);
	if (activity->error) {
		set_text(entry, "cause",
			 error_code_name(activity->error->code));
		set_text(entry, "message", activity->error->message);
		set_text(entry, "step",
			 fetch_step_name(error_step(activity->error)));
	} else {
		set_number(entry, "waiters", activity->waiters);
	}
	return entry;
}

static void report_activities(json_t *report, struct engine *engine)
{
	g_autoptr(GPtrArray) activities = engine_activity(engine);
	json_t *fetches = json_array();
	json_t *errors = json_array();

	for (unsigned i = 0; i < activities->len; i++) {
		const struct activity *activity = activities->pdata[i];
		json_array_append_new(activity->error ? errors : fetches,
				      report_activity(activity));
	}
	json_object_set_new(report, "flights", fetches);
	json_object_set_new(report, "recent_errors", errors);
}

static void report_counters(json_t *report)
{
	json_t *counters = json_object();
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		set_number(counters, metrics_name(metric), metrics_get(metric));
	json_object_set_new(report, "counters", counters);

	json_t *errors = json_object();
	for (enum error_code cause = 0; cause < CHARTFS_ERROR_COUNT; cause++)
		set_number(errors, error_code_name(cause),
			   metrics_get_errors(cause));
	json_object_set_new(report, "errors", errors);

	double hits = (double)metrics_get(METRIC_HITS);
	double total = hits + (double)metrics_get(METRIC_MISSES);
	json_object_set_new(report, "hit_rate",
			    total > 0 ? json_real(hits / total) : json_null());
}

static json_t *report_callers(void)
{
	struct visibility visibility = visibility_get();
	json_t *callers = json_object();

	json_object_set_new(callers, "blind",
			    json_boolean(visibility.blind_because));
	set_text(callers, "reason", visibility.blind_because);
	set_number(callers, "identified_requests", visibility.identified);
	set_number(callers, "requests_without_pid", visibility.without_pid);
	set_number(callers, "unreadable_requests", visibility.unreadable);
	return callers;
}

static void report_pod(json_t *report, struct monitor *monitor)
{
	g_autoptr(GString) page = g_string_new(NULL);

	render_metrics(monitor, page);
	set_text(report, "pod", monitor->options->pod);
	set_text(report, STATUS_METRICS_KEY, page->str);
}

static json_t *report_status(void *data)
{
	const struct monitor *monitor = data;
	const struct session_options *options = monitor->options;
	g_autoptr(config_t) config = engine_config(monitor->engine);
	json_t *report = json_object();

	set_text(report, "path",
		 options->visible ? options->filesystem.mount_path : NULL);
	set_text(report, "host", g_get_host_name());
	set_text(report, "kind", options->type->name);
	set_text(report, "version", PACKAGE_VERSION);
	set_number(report, "pid", getpid());
	set_seconds_since(report, "uptime_seconds", monitor->started);
	set_number(report, "server_restarts",
		   options->filesystem.restart_count);
	set_text(report, "config", config->path);
	set_text(report, "metrics",
		 monitor->server ? metrics_http_address(monitor->server)
				 : NULL);
	set_number(report, "parked_requests",
		   options->type->parked(monitor->filesystem));
	/* The catalog shows every caller the same tree. */
	if (options->type == &workdir_filesystem)
		json_object_set_new(report, "callers", report_callers());
	if (options->pod)
		report_pod(report, data);
	report_counters(report);
	report_activities(report, monitor->engine);
	return report;
}

struct monitor *monitor_start(const struct session_options *options,
			      struct engine *engine, void *filesystem,
			      GError **error)
{
	struct monitor *monitor = g_new0(struct monitor, 1);

	monitor->options = options;
	monitor->engine = engine;
	monitor->filesystem = filesystem;
	monitor->started = g_get_real_time();

	if (options->metrics_address) {
		const struct metrics_http_pages pages = { render_metrics,
							  check_health,
							  monitor };
		monitor->server = metrics_http_serve(options->metrics_socket,
						     options->metrics_address,
						     &pages, error);
		if (!monitor->server) {
			monitor_stop(monitor);
			return NULL;
		}
		log_info("metrics are at http://%s/metrics",
			 metrics_http_address(monitor->server));
	}

	/* A full disk must not stop a mount that could serve what is cached. */
	g_autoptr(GError) reason = NULL;
	monitor->status = status_socket_start(options->engine.cache,
					      report_status, monitor, &reason);
	if (!monitor->status)
		log_warning("\"chartfs status\" will not show this mount: %s",
			    reason->message);
	return monitor;
}

void monitor_stop(struct monitor *monitor)
{
	g_clear_pointer(&monitor->status, status_socket_stop);
	g_clear_pointer(&monitor->server, metrics_http_stop);
	g_free(monitor);
}
