#include "base/metrics.h"

#include "base/fd.h"
#include "base/guard.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define BOUNDS 12

struct description {
	const char *name;
	const char *help;
};

static const struct description descriptions[METRIC_COUNT] = {
	[METRIC_HITS] = { "hits", "Charts served from the cache." },
	[METRIC_MISSES] = { "misses", "Charts that had to be downloaded." },
	[METRIC_COALESCED_WAITS] = { "coalesced_waits",
				     "Requests that joined a fetch already under way." },
	[METRIC_FALLBACKS] = { "fallbacks",
			       "Charts left absent, for the tool to pull by itself." },
	[METRIC_STALE_SERVES] = { "stale_serves",
				  "Answers from old data because the origin failed." },
	[METRIC_REPUBLISHED] = { "republished",
				 "Versions whose content changed at the origin." },
	[METRIC_DIGEST_MISMATCHES] = { "digest_mismatches",
				       "Archives that did not match their declared digest." },
	[METRIC_ORIGIN_REQUESTS] = { "origin_requests",
				     "Requests sent to origins." },
	[METRIC_RETRIES] = { "retries",
			     "Requests to origins that were repeated." },
	[METRIC_DOWNLOADED_BYTES] = { "downloaded_bytes",
				      "Bytes received from origins." },
	[METRIC_SERVED_BYTES] = { "served_bytes",
				  "Bytes of charts read through the mount." },
	[METRIC_EVICTIONS] = { "evictions",
			       "Items removed to keep the cache within its quota." },
	[METRIC_SHARED_HITS] = { "shared_hits",
				 "Charts taken from the shared registry." },
	[METRIC_SHARED_PUBLISHES] = { "shared_publishes",
				      "Charts published to the shared registry." },
	[METRIC_WORKER_RESTARTS] = { "worker_restarts",
				     "Times the worker process died and was replaced." },
	[METRIC_FUSE_REQUESTS] = { "fuse_requests",
				   "Requests received from the kernel." },
	[METRIC_SKIPPED_REQUESTS] = { "skipped_requests",
				      "Requests not sent because their origin is unhealthy." },
	[METRIC_PROBES] = { "probes",
			    "Background probes of unhealthy origins." },
	[METRIC_REMEMBERED_MISSES] = { "remembered_misses",
				       "Missing versions that were not asked for again." },
	[METRIC_REFUSALS] = { "refusals",
			      "Charts refused in a way that stops the build." },
	[METRIC_UNHEALTHY_ORIGINS] = { "unhealthy_origins",
				       "Origins that were failing as of the latest request." },
	[METRIC_CACHE_BYTES] = { "cache_bytes",
				 "Size of the cache when it was last measured." },
};

static const struct {
	struct description description;
	int64_t bounds[BOUNDS]; /* in microseconds */
} scales[HISTOGRAM_COUNT] = {
	[HISTOGRAM_FETCH] = {
		{ "fetch_duration_seconds", "Time to get a chart, cached or not." },
		{ 5000, 25000, 50000, 100000, 250000, 500000, 1000000, 2500000, 5000000, 15000000, 30000000, 60000000 },
	},
	[HISTOGRAM_FUSE] = {
		{ "fuse_duration_seconds", "Time a thread spent on one request from the kernel." },
		{ 10, 25, 50, 100, 250, 1000, 2500, 10000, 50000, 250000, 1000000, 5000000 },
	},
};

/* Only numbers: the worker can write here, and is not trusted. */
struct counters {
	_Atomic uint64_t values[METRIC_COUNT];
	_Atomic uint64_t errors[CHARTFS_ERROR_COUNT];
	struct {
		_Atomic uint64_t buckets[BOUNDS + 1]; /* not cumulative */
		_Atomic uint64_t microseconds;
	} histograms[HISTOGRAM_COUNT];
};

static struct counters private_counters;
static struct counters *_Atomic current = &private_counters;

static void add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

/* The mapping is never removed, since any thread may be counting into it. */
bool metrics_attach(int fd)
{
	struct stat st;
	if (fstat(fd, &st) < 0 || st.st_size != sizeof(struct counters))
		return false;

	void *memory = mmap(NULL, sizeof(struct counters),
			    PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return false;
	current = memory;
	return true;
}

void metrics_detach(void)
{
	current = &private_counters;
}

static int create_shared(void)
{
	autofd int fd = memfd_create("chartfs-metrics",
				     MFD_CLOEXEC | MFD_ALLOW_SEALING);

	/* Unsealed, the worker could truncate it and so kill the mount. */
	if (fd < 0 || !fd_write_all(fd, current, sizeof(struct counters)) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) <
		    0 ||
	    !metrics_attach(fd))
		return -1;
	return g_steal_fd(&fd);
}

int metrics_share(void)
{
	static GMutex lock; /* guards shared */
	static int shared = -1;

	guard(&lock);
	if (shared < 0)
		shared = create_shared();
	return shared < 0 ? -1 : fcntl(shared, F_DUPFD_CLOEXEC, 0);
}

/* Maps a name that does not depend on the layout to each number. */
static GHashTable *name_numbers(void)
{
	GHashTable *numbers =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct counters *counters = current;

	for (enum metric i = 0; i < METRIC_COUNT; i++)
		g_hash_table_insert(numbers, g_strdup(descriptions[i].name),
				    (void *)&counters->values[i]);
	for (enum error_code i = 0; i < CHARTFS_ERROR_COUNT; i++)
		g_hash_table_insert(
			numbers,
			g_strconcat("errors.", error_code_name(i), NULL),
			(void *)&counters->errors[i]);
	for (enum histogram i = 0; i < HISTOGRAM_COUNT; i++) {
		const char *name = scales[i].description.name;
		g_hash_table_insert(
			numbers, g_strconcat(name, ".sum", NULL),
			(void *)&counters->histograms[i].microseconds);
		for (int b = 0; b <= BOUNDS; b++)
			g_hash_table_insert(
				numbers,
				g_strdup_printf("%s.%" PRId64, name,
						b < BOUNDS ? scales[i].bounds[b]
							   : INT64_MAX),
				(void *)&counters->histograms[i].buckets[b]);
	}
	return numbers;
}

char **metrics_save(void)
{
	g_autoptr(GHashTable) numbers = name_numbers();
	GPtrArray *saved = g_ptr_array_new();
	GHashTableIter iter;
	void *name, *number;

	g_hash_table_iter_init(&iter, numbers);
	while (g_hash_table_iter_next(&iter, &name, &number))
		g_ptr_array_add(
			saved,
			g_strdup_printf(
				"%s=%" PRIu64, (char *)name,
				atomic_load((_Atomic uint64_t *)number)));
	g_ptr_array_add(saved, NULL);
	return (char **)g_ptr_array_free(saved, false);
}

void metrics_restore(char **saved)
{
	g_autoptr(GHashTable) numbers = name_numbers();
	GHashTableIter iter;
	void *name, *number;

	g_hash_table_iter_init(&iter, numbers);
	while (g_hash_table_iter_next(&iter, &name, &number)) {
		const char *value = g_environ_getenv(saved, name);
		if (value)
			atomic_store((_Atomic uint64_t *)number,
				     g_ascii_strtoull(value, NULL, 10));
	}
}

void metrics_add(enum metric metric, uint64_t amount)
{
	add(&current->values[metric], amount);
}

void metrics_set(enum metric metric, uint64_t value)
{
	current->values[metric] = value;
}

void metrics_count_error(enum error_code cause)
{
	if ((unsigned)cause >= CHARTFS_ERROR_COUNT)
		cause = CHARTFS_ERROR_IO;
	add(&current->errors[cause], 1);
}

void metrics_observe(enum histogram histogram, int64_t microseconds)
{
	struct counters *counters = current;
	size_t bucket = 0;

	while (bucket < BOUNDS &&
	       microseconds > scales[histogram].bounds[bucket])
		bucket++;
	add(&counters->histograms[histogram].buckets[bucket], 1);
	add(&counters->histograms[histogram].microseconds,
	    MAX(microseconds, 0));
}

uint64_t metrics_get(enum metric metric)
{
	return current->values[metric];
}

uint64_t metrics_get_errors(enum error_code cause)
{
	return current->errors[cause];
}

const char *metrics_name(enum metric metric)
{
	return descriptions[metric].name;
}

static void render_heading(GString *out, const char *name, const char *type,
			   const char *help)
{
	g_string_append_printf(out, "# HELP chartfs_%s %s\n", name, help);
	g_string_append_printf(out, "# TYPE chartfs_%s %s\n", name, type);
}

void metrics_render_gauge(GString *out, const char *name, const char *help,
			  uint64_t value)
{
	render_heading(out, name, "gauge", help);
	g_string_append_printf(out, "chartfs_%s %" PRIu64 "\n", name, value);
}

void metrics_render_counter(GString *out, const char *name, const char *help,
			    uint64_t value)
{
	g_autofree char *total = g_strconcat(name, "_total", NULL);

	render_heading(out, total, "counter", help);
	g_string_append_printf(out, "chartfs_%s %" PRIu64 "\n", total, value);
}

void metrics_render_build_info(GString *out)
{
	render_heading(out, "build_info", "gauge", "The running release.");
	g_string_append(out, "chartfs_build_info{version=\"" PACKAGE_VERSION
			     "\"} 1\n");
}

static void render_metric(GString *out, enum metric metric)
{
	const struct description *about = &descriptions[metric];
	uint64_t value = metrics_get(metric);

	if (metric == METRIC_CACHE_BYTES || metric == METRIC_UNHEALTHY_ORIGINS)
		metrics_render_gauge(out, about->name, about->help, value);
	else
		metrics_render_counter(out, about->name, about->help, value);
}

static void render_histogram(GString *out, enum histogram histogram)
{
	const struct description *about = &scales[histogram].description;
	struct counters *counters = current;
	uint64_t count = 0;

	render_heading(out, about->name, "histogram", about->help);
	for (size_t i = 0; i <= BOUNDS; i++) {
		char bound[G_ASCII_DTOSTR_BUF_SIZE] = "+Inf";
		if (i < BOUNDS)
			g_ascii_formatd(bound, sizeof(bound), "%g",
					(double)scales[histogram].bounds[i] /
						G_USEC_PER_SEC);

		count += counters->histograms[histogram].buckets[i];
		g_string_append_printf(
			out, "chartfs_%s_bucket{le=\"%s\"} %" PRIu64 "\n",
			about->name, bound, count);
	}

	uint64_t sum = counters->histograms[histogram].microseconds;
	g_string_append_printf(
		out, "chartfs_%s_sum %" PRIu64 ".%06" PRIu64 "\n", about->name,
		sum / G_USEC_PER_SEC, sum % G_USEC_PER_SEC);
	g_string_append_printf(out, "chartfs_%s_count %" PRIu64 "\n",
			       about->name, count);
}

void metrics_render(GString *out)
{
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		render_metric(out, metric);

	render_heading(out, "errors_total", "counter",
		       "Failed fetches, by cause.");
	for (enum error_code cause = 0; cause < CHARTFS_ERROR_COUNT; cause++)
		g_string_append_printf(
			out, "chartfs_errors_total{cause=\"%s\"} %" PRIu64 "\n",
			error_code_name(cause), metrics_get_errors(cause));

	for (enum histogram which = 0; which < HISTOGRAM_COUNT; which++)
		render_histogram(out, which);
}
