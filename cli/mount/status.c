/* chartfs status: what the mounts on a cache are doing now. */
#include "base/json.h"
#include "base/log.h"
#include "cli/common/commands.h"
#include "cli/common/driver_caches.h"
#include "cli/common/health_report.h"
#include "cli/common/options.h"
#include "cli/common/render_report.h"
#include "cli/common/standin_report.h"
#include "cli/common/table.h"
#include "cli/mount/blindness.h"
#include "fs/server/status_socket.h"

#include <stdio.h>

/* A report may come from another release, so any field can be missing. */
static json_int_t number_of(json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static char *count_of(json_t *object, const char *key)
{
	return g_strdup_printf("%" JSON_INTEGER_FORMAT, number_of(object, key));
}

static char *duration_of(json_t *object, const char *key)
{
	json_int_t seconds = number_of(object, key);

	return table_duration(CLAMP(seconds, 0, INT32_MAX) * G_USEC_PER_SEC);
}

static char *hit_rate_of(json_t *mount)
{
	json_t *rate = json_object_get(mount, "hit_rate");

	if (!json_is_number(rate))
		return NULL;
	return g_strdup_printf("%.0f%%", 100 * json_number_value(rate));
}

/* Pods that share a cache have the same paths and pids, but not host names. */
static char *place_of(json_t *mount)
{
	const char *host = json_member_text(mount, "host");
	const char *path = json_member_text(mount, "path");

	if (!host || !path || g_str_equal(host, g_get_host_name()))
		return g_strdup(path);
	return g_strconcat(host, ":", path, NULL);
}

static void add_mount(struct table *table, json_t *mount)
{
	json_t *counters = json_object_get(mount, "counters");
	g_autofree char *place = place_of(mount);
	g_autofree char *pid = count_of(mount, "pid");
	g_autofree char *uptime = duration_of(mount, "uptime_seconds");
	g_autofree char *hits = count_of(counters, "hits");
	g_autofree char *misses = count_of(counters, "misses");
	g_autofree char *rate = hit_rate_of(mount);
	g_autofree char *fallbacks = count_of(counters, "fallbacks");
	g_autofree char *waiting = count_of(mount, "parked_requests");

	table_add(table, place, pid, uptime, hits, misses, rate, fallbacks,
		  waiting);
}

static void add_fetches(struct table *table, json_t *mount)
{
	size_t i;
	json_t *fetch;

	json_array_foreach(json_object_get(mount, "flights"), i, fetch) {
		g_autofree char *age = duration_of(fetch, "age_seconds");
		g_autofree char *waiters = count_of(fetch, "waiters");
		table_add(table, json_member_text(fetch, "chart"),
			  json_member_text(fetch, "version"),
			  json_member_text(fetch, "source"), age, waiters);
	}
}

static void add_errors(struct table *table, json_t *mount)
{
	size_t i;
	json_t *error;

	json_array_foreach(json_object_get(mount, "recent_errors"), i, error) {
		g_autofree char *age = duration_of(error, "age_seconds");
		table_add(table, json_member_text(error, "chart"),
			  json_member_text(error, "version"),
			  json_member_text(error, "source"), age,
			  json_member_text(error, "cause"),
			  json_member_text(error, "message"));
	}
}

static void print_below(const struct table *table)
{
	if (table_is_empty(table))
		return;
	putchar('\n');
	table_print(table);
}

static void print_blindness(json_t *mount)
{
	g_autofree char *description = blindness_describe(mount);
	if (!description)
		return;

	g_autofree char *shown = log_printable(description);
	printf("\n%s.\nFor the callers that it cannot identify:\n", shown);
	for (const char *const *cost = blindness_costs; *cost; cost++)
		printf("  - %s\n", *cost);
}

static void print_field(const char *label, const char *value)
{
	g_autofree char *shown = log_printable(value ?: "none");

	printf("%s: %s\n", label, shown);
}

static void print_mount(json_t *mount)
{
	g_autoptr(table_t) summary =
		table_new("MOUNT", ">PID", ">UP", ">HITS", ">MISSES",
			  ">HIT-RATE", ">FALLBACKS", ">WAITING", NULL);
	g_autoptr(table_t) fetches = table_new("FETCHING", "VERSION", "SOURCE",
					       ">FOR", ">WAITERS", NULL);
	g_autoptr(table_t) errors = table_new("FAILED", "VERSION", "SOURCE",
					      ">AGO", "CAUSE", "MESSAGE", NULL);

	add_mount(summary, mount);
	add_fetches(fetches, mount);
	add_errors(errors, mount);
	table_print(summary);
	if (json_member_text(mount, "pod"))
		print_field("Its pod", json_member_text(mount, "pod"));
	print_field("Its config file", json_member_text(mount, "config"));
	print_below(fetches);
	print_below(errors);
	print_blindness(mount);
}

/* On the CSI driver's cache, this includes the mounts of every namespace. */
static json_t *ask_mounts(const char *cache, GError **error)
{
	g_auto(GStrv) inner = driver_caches_list(cache);
	json_auto_t *mounts = status_socket_ask_all(cache, error);
	size_t i;
	json_t *mount;

	for (char **path = inner; mounts && *path; path++) {
		json_auto_t *more = status_socket_ask_all(*path, error);
		if (!more)
			return NULL;
		json_array_extend(mounts, more);
	}
	json_array_foreach(mounts, i, mount)
		json_object_del(mount, STATUS_METRICS_KEY);
	return json_incref(mounts);
}

/* Moves the mounts that gave no report to an array of their own. */
static json_t *take_unanswered(json_t *mounts)
{
	json_t *unanswered = json_array();

	for (size_t i = 0; i < json_array_size(mounts);) {
		json_t *mount = json_array_get(mounts, i);
		const char *reason = json_member_text(mount, "error");
		if (!reason) {
			i++;
			continue;
		}
		log_error("a mount on this cache gave no report: %s", reason);
		json_array_append(unanswered, mount);
		json_array_remove(mounts, i);
	}
	return unanswered;
}

int command_status(int argc, char **argv)
{
	static const struct usage usage = {
		.summary =
			"Show each mount on the cache: its hit rate, the "
			"fetches under way, how many wait\nfor them, and "
			"recent errors; then the stand-in's counters, and the\n"
			"origins that are unhealthy. "
			"A mount answers only its owner and root.",
		.example = "chartfs status --json | jq '.mounts[].flights'",
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;

	json_auto_t *mounts = ask_mounts(options.cache, &error);
	if (!mounts)
		return command_failed(error);
	json_auto_t *unanswered = take_unanswered(mounts);
	bool complete = json_array_size(unanswered) == 0;
	g_autoptr(GPtrArray) origins = health_report_load(options.cache);

	if (options.json) {
		table_print_json_new(
			json_pack("{so so sO sO so so so}", "cache",
				  json_from_text(options.cache), "config",
				  json_from_text(options.config), "mounts",
				  mounts, "unanswered", unanswered, "origins",
				  health_report_json(origins), "stand_in",
				  standin_report_json(options.cache), "renders",
				  render_report_json(options.cache)));
	} else if (complete && json_array_size(mounts) == 0) {
		g_autofree char *cache = log_printable(options.cache);
		printf("No mount is using the cache %s.\n", cache);
		print_field("Config file", options.config);
	} else {
		for (size_t i = 0; i < json_array_size(mounts); i++) {
			if (i > 0)
				putchar('\n');
			print_mount(json_array_get(mounts, i));
		}
	}
	if (!options.json) {
		standin_report_print(options.cache);
		render_report_print(options.cache);
		health_report_print(origins);
	}
	return complete ? EXIT_SUCCESS : EXIT_FAILURE;
}
