#include "base/fd.h"
#include "base/metrics.h"

#include <errno.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void assert_renders(const char *line)
{
	g_autoptr(GString) text = g_string_new(NULL);
	g_autofree char *whole = g_strconcat("\n", line, "\n", NULL);

	metrics_render(text);
	if (!strstr(text->str, whole))
		g_error("no line \"%s\" in:\n%s", line, text->str);
}

static void test_histogram(void)
{
	/* A bound belongs to its own bucket; a clock may step backwards. */
	static const int64_t samples[] = { -7, 5000, 5001, 61000000 };
	static const char *const lines[] = {
		"chartfs_fetch_duration_seconds_bucket{le=\"0.005\"} 2",
		"chartfs_fetch_duration_seconds_bucket{le=\"0.025\"} 3",
		"chartfs_fetch_duration_seconds_bucket{le=\"60\"} 3",
		"chartfs_fetch_duration_seconds_bucket{le=\"+Inf\"} 4",
		"chartfs_fetch_duration_seconds_sum 61.010001",
		"chartfs_fetch_duration_seconds_count 4",
		"chartfs_fuse_duration_seconds_count 0",
	};

	for (size_t i = 0; i < G_N_ELEMENTS(samples); i++)
		metrics_observe(HISTOGRAM_FETCH, samples[i]);
	for (size_t i = 0; i < G_N_ELEMENTS(lines); i++)
		assert_renders(lines[i]);
}

static void test_causes_are_bounded(void)
{
	metrics_count_error(CHARTFS_ERROR_TIMEOUT);
	metrics_count_error(CHARTFS_ERROR_COUNT);

	assert_renders("chartfs_errors_total{cause=\"timeout\"} 1");
	assert_renders("chartfs_errors_total{cause=\"io\"} 1");
	assert_renders("chartfs_errors_total{cause=\"denied\"} 0");
}

static void test_sharing(void)
{
	metrics_add(METRIC_HITS, 2);
	autofd int fd = metrics_share();
	g_assert_cmpint(fd, >=, 0);

	pid_t child = fork();
	if (child == 0) {
		metrics_attach(fd);
		metrics_add(METRIC_HITS, 3);
		metrics_set(METRIC_CACHE_BYTES, 77);
		_exit(0);
	}
	g_assert_cmpint(waitpid(child, NULL, 0), ==, child);
	assert_renders("chartfs_hits_total 5");
	assert_renders("chartfs_cache_bytes 77");

	g_assert_cmpint(ftruncate(fd, 0), ==, -1);
	g_assert_cmpint(errno, ==, EPERM);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/metrics/histogram", test_histogram);
	g_test_add_func("/metrics/causes-are-bounded", test_causes_are_bounded);
	g_test_add_func("/metrics/sharing", test_sharing);
	return g_test_run();
}
