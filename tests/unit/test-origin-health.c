/* The health records, and the pauses that failures lead to. */
#include "base/config.h"
#include "base/dirtree.h"
#include "base/error.h"
#include "base/timing.h"
#include "fetch/worker/common/missing.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/http/origin_health.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>

#define ORIGIN "https://charts.invalid"
#define INDEX ORIGIN "/index.yaml"

struct fixture {
	char *directory;
	struct job job;
};

static void set_up(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	f->directory = g_dir_make_tmp("chartfs-health-XXXXXX", NULL);
	f->job.config = config_load(NULL, NULL);
	f->job.cache = cache_open(f->directory, NULL);
	f->job.salt = cache_salt(f->job.cache);
	f->job.deadline = g_get_monotonic_time() + MINUTES(10);
}

static void tear_down(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	config_unref(f->job.config);
	cache_close(f->job.cache);
	dirtree_remove(AT_FDCWD, f->directory);
	g_free(f->directory);
}

/* Records a response to url, or with status 0 returns whether url is admitted.
 */
static bool exchange(struct fixture *f, const char *url, long status,
		     const char *retry_after)
{
	g_autoptr(url_t) parts = url_parse(url, NULL);
	const struct http_request request = { .url = url };
	struct http_attempt attempt = { .request = &request, .url = parts };
	g_autoptr(origin_health_t) health =
		origin_health_new(&f->job, &attempt);
	if (!status)
		return origin_health_admit(health, NULL);

	g_autoptr(GHashTable) headers =
		g_hash_table_new(g_str_hash, g_str_equal);
	const struct http_response response = { .status = status,
						.headers = headers };
	g_hash_table_insert(headers, "retry-after", (char *)retry_after);
	origin_health_record(health, &response, NULL);
	return true;
}

static bool is_admitted(struct fixture *f, const char *url)
{
	return exchange(f, url, 0, NULL);
}

static unsigned count_listed(const struct fixture *f)
{
	g_autoptr(GPtrArray) records = health_records_list(f->job.cache);

	return records->len;
}

/* Ends the only pause, and returns how many seconds it was to last. */
static int64_t end_pause(const struct fixture *f, int64_t began)
{
	g_autoptr(GArray) keys = cache_list_keys(f->job.cache, AREA_HEALTH);
	g_assert_cmpuint(keys->len, ==, 1);

	const struct digest *key = &g_array_index(keys, struct digest, 0);
	g_autoptr(health_record_t) record =
		health_records_load(f->job.cache, key);
	int64_t pause = record->until - began;

	record->until = began;
	health_records_save(f->job.cache, key, record);
	return pause / G_TIME_SPAN_SECOND;
}

static void assert_pause(struct fixture *f, const char *retry_after,
			 int64_t seconds)
{
	int64_t began = g_get_real_time();

	exchange(f, INDEX, HTTP_TOO_MANY_REQUESTS, retry_after);
	/* A request that was sent at the same time is no further failure. */
	exchange(f, INDEX, HTTP_TOO_MANY_REQUESTS, NULL);
	g_assert_false(is_admitted(f, ORIGIN "/other"));

	int64_t pause = end_pause(f, began);
	g_assert_cmpint(pause, >=, seconds);
	g_assert_cmpint(pause, <=,
			seconds + (g_get_real_time() - began) /
					  G_TIME_SPAN_SECOND);
	g_assert_true(is_admitted(f, INDEX));
}

static void test_growth(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	static const int64_t pauses[] = { 20, 40, 80, 120, 120 };

	f->job.config->origin_backoff = SECONDS(20);
	for (size_t i = 0; i < G_N_ELEMENTS(pauses); i++)
		assert_pause(f, NULL, pauses[i]);
	assert_pause(f, "600", 600);
	assert_pause(f, "99999999999", 3600);

	exchange(f, INDEX, HTTP_OK, NULL);
	g_assert_cmpuint(count_listed(f), ==, 0);
	assert_pause(f, NULL, 20);
}

static void test_late_success(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	exchange(f, INDEX, HTTP_TOO_MANY_REQUESTS, "600");
	exchange(f, ORIGIN "/a.tgz", HTTP_OK, NULL);
	exchange(f, ORIGIN "/b.tgz", HTTP_SERVICE_UNAVAILABLE, NULL);
	g_assert_false(is_admitted(f, ORIGIN "/c.tgz"));
	g_assert_true(is_admitted(f, ORIGIN ":8443/c.tgz"));
}

static void test_one_url(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	f->job.config->origin_backoff = MINUTES(1);
	for (int i = 0; i < 5; i++)
		exchange(f, ORIGIN "/a.tgz", HTTP_SERVICE_UNAVAILABLE, NULL);
	exchange(f, ORIGIN "/b.tgz", HTTP_SERVICE_UNAVAILABLE, NULL);
	g_assert_false(is_admitted(f, ORIGIN "/a.tgz"));
	g_assert_true(is_admitted(f, INDEX));

	exchange(f, ORIGIN "/c.tgz", HTTP_SERVICE_UNAVAILABLE, NULL);
	g_assert_false(is_admitted(f, INDEX));
	g_assert_cmpuint(count_listed(f), ==, 1);
}

static void test_clear(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	struct digest key = cache_key("missing", NULL);
	g_autoptr(GError) error = NULL;

	error_set(&error, CHARTFS_ERROR_NOT_FOUND, "no such version");
	missing_remember(&f->job, &key, "oci://other.invalid/charts", error);
	exchange(f, INDEX, HTTP_TOO_MANY_REQUESTS, "600");

	g_assert_true(health_records_clear(f->job.cache,
					   "oci://charts.invalid/x", NULL));
	g_assert_true(is_admitted(f, INDEX));
	g_assert_false(missing_check(&f->job, &key, NULL));
	g_assert_true(health_records_clear(f->job.cache, NULL, NULL));
	g_assert_true(missing_check(&f->job, &key, NULL));
}

static void test_damage(struct fixture *f, const void *data G_GNUC_UNUSED)
{
#define LASTING \
	"\"origin\":\"o\",\"reason\":\"r\",\"scope\":\"url\",\"until\":9000000000000000,"
#define EXPIRES "\"expires\":9000000000000000"
	static const struct {
		const char *text;
		unsigned listed;
	} cases[] = {
		{ "{" LASTING "\"state\":\"failing\"," EXPIRES "}", 1 },
		{ "{" LASTING "\"state\":\"new\"," EXPIRES "}", 0 },
		{ "{" LASTING "\"state\":\"failing\",\"expires\":1}", 0 },
		{ "{" LASTING
		  "\"state\":\"failing\",\"written\":8000000000000000," EXPIRES
		  "}",
		  0 },
		{ "[]", 0 },
		{ "", 0 },
	};
	struct digest key = cache_key("damaged", NULL);
	g_autofree char *path = cache_key_path(f->job.cache, AREA_HEALTH, &key);

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_assert_true(
			g_file_set_contents(path, cases[i].text, -1, NULL));
		g_assert_cmpuint(count_listed(f), ==, cases[i].listed);
		g_assert_cmpint(g_file_test(path, G_FILE_TEST_EXISTS), ==,
				cases[i].listed);
	}
}

static void test_unwritable(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	g_autofree char *area = cache_file(f->job.cache, AREA_HEALTH, NULL);

	g_assert_true(dirtree_remove(AT_FDCWD, area));
	g_assert_true(g_file_set_contents(area, "", 0, NULL));
	exchange(f, INDEX, HTTP_TOO_MANY_REQUESTS, "600");
	g_assert_false(is_admitted(f, INDEX));
}

static void test_silent_holder(struct fixture *f,
			       const void *data G_GNUC_UNUSED)
{
	g_autoptr(single_flight_t) lock =
		single_flight_begin(&f->job, "key", NULL);
	g_autoptr(GError) error = NULL;

	single_flight_report_silence(f->job.config->deadline);
	g_assert_null(single_flight_begin(&f->job, "key", &error));
	g_assert_error(error, CHARTFS_ERROR, CHARTFS_ERROR_UNAVAILABLE);

	g_clear_error(&error);
	single_flight_report_silence(0);
	f->job.deadline = g_get_monotonic_time() + MILLISECONDS(1);
	g_assert_null(single_flight_begin(&f->job, "key", &error));
	g_assert_error(error, CHARTFS_ERROR, CHARTFS_ERROR_TIMEOUT);
}

struct queued_fetch {
	struct job job;
	sem_t holds_outer;
};

static void *hold_outer_and_await_inner(void *data)
{
	struct queued_fetch *fetch = data;
	g_autoptr(single_flight_t) outer G_GNUC_UNUSED =
		single_flight_begin(&fetch->job, "outer", NULL);

	sem_post(&fetch->holds_outer);
	single_flight_end(single_flight_begin(&fetch->job, "inner", NULL));
	return NULL;
}

/* The holder of one lock waits for another, whose holder's origin is silent. */
static void test_silence_is_passed_on(struct fixture *f,
				      const void *data G_GNUC_UNUSED)
{
	struct queued_fetch fetch = { .job = f->job };
	struct single_flight *inner =
		single_flight_begin(&f->job, "inner", NULL);
	g_autoptr(GError) error = NULL;
	pthread_t thread;

	single_flight_report_silence(SECONDS(2));
	sem_init(&fetch.holds_outer, 0, 0);
	g_assert_cmpint(pthread_create(&thread, NULL,
				       hold_outer_and_await_inner, &fetch),
			==, 0);
	sem_wait(&fetch.holds_outer);

	f->job.max_silence = SECONDS(1);
	g_assert_null(single_flight_begin(&f->job, "outer", &error));
	g_assert_error(error, CHARTFS_ERROR, CHARTFS_ERROR_UNAVAILABLE);
	single_flight_end(inner);
	pthread_join(thread, NULL);
	sem_destroy(&fetch.holds_outer);
}

#define ADD(name, test)                                                        \
	g_test_add("/origin-health/" name, struct fixture, NULL, set_up, test, \
		   tear_down)

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	ADD("pauses-grow-within-bounds", test_growth);
	ADD("retry-after-outlasts-a-late-success", test_late_success);
	ADD("one-url-and-then-all", test_one_url);
	ADD("clear", test_clear);
	ADD("damaged-records", test_damage);
	ADD("unwritable-cache", test_unwritable);
	ADD("silent-lock-holder", test_silent_holder);
	ADD("silence-is-passed-on", test_silence_is_passed_on);
	return g_test_run();
}
