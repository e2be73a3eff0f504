#include "base/timing.h"
#include "index/fallback_records.h"
#include "tests/unit/scratch.h"

#include <pthread.h>

#define THRESHOLD 3

static bool count(const struct cache *cache, const char *source)
{
	const struct fallback_record record = {
		.program = "chartfs-helm",
		.source = (char *)source,
		.step = STEP_TLS,
		.message = "two\nlines, and a stray \xff",
		.fix = "set ca-file",
		.request = "",
		.affected = "",
		.threshold = THRESHOLD,
	};

	return fallback_records_count(cache, &record, record.fix);
}

static unsigned listed(const struct cache *cache)
{
	g_autoptr(GPtrArray) records = fallback_records_list(cache);

	return records->len;
}

static GPtrArray *files(void)
{
	g_autofree char *path = g_build_filename(scratch, "fallbacks", NULL);
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);

	for (const char *name; (name = g_dir_read_name(directory));)
		g_ptr_array_add(paths, g_build_filename(path, name, NULL));
	return paths;
}

static void *count_in_thread(void *cache)
{
	return count(cache, "https://a") ? cache : NULL;
}

static void test_one_of_many_warns(void)
{
	g_autoptr(cache_t) cache = cache_open(scratch, NULL);
	pthread_t threads[16];
	unsigned warnings = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
		g_assert_cmpint(pthread_create(&threads[i], NULL,
					       count_in_thread, cache),
				==, 0);
	for (size_t i = 0; i < G_N_ELEMENTS(threads); i++) {
		void *warned;
		pthread_join(threads[i], &warned);
		warnings += warned != NULL;
	}
	g_assert_cmpuint(warnings, ==, 1);
	g_assert_cmpuint(listed(cache), ==, 1);
}

static void test_expiry(void)
{
	g_autoptr(cache_t) cache = cache_open(scratch, NULL);

	for (int round = 0; round < 2; round++) {
		for (int i = 1; i <= THRESHOLD + 1; i++)
			g_assert_cmpint(count(cache, "https://a"), ==,
					i == THRESHOLD);
		g_assert_cmpuint(listed(cache), ==, 1);

		g_autoptr(GPtrArray) paths = files();
		dirtree_set_modified(paths->pdata[0],
				     g_get_real_time() -
					     2 * FALLBACK_RECORD_LIFETIME);
		g_assert_cmpuint(listed(cache), ==, 0);
	}
}

static void test_damage(void)
{
	static const char *const texts[] = { "", "\n\n\n", "{}\n[\n3\n",
					     "{\"program\"" };
	g_autoptr(cache_t) cache = cache_open(scratch, NULL);
	count(cache, "https://a");
	g_autoptr(GPtrArray) paths = files();

	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
		unsigned warnings = 0;

		g_assert_true(g_file_set_contents(paths->pdata[0], texts[i], -1,
						  NULL));
		g_assert_cmpuint(listed(cache), ==, 0);
		for (int k = 0; k <= THRESHOLD; k++)
			warnings += count(cache, "https://a");
		g_assert_cmpuint(warnings, ==, 1);
		g_assert_cmpuint(listed(cache), ==, 1);
	}
}

static void test_bound(void)
{
	g_autoptr(cache_t) cache = cache_open(scratch, NULL);

	for (int i = 0; i < 1100; i++) {
		g_autofree char *source = g_strdup_printf("https://%d", i);
		count(cache, source);
	}
	g_autoptr(GPtrArray) paths = files();
	g_assert_cmpuint(paths->len, <=, 1024);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	add_scratch_test("/fallback-records/one-of-many-warns",
			 test_one_of_many_warns);
	add_scratch_test("/fallback-records/expiry", test_expiry);
	add_scratch_test("/fallback-records/damage", test_damage);
	add_scratch_test("/fallback-records/bound", test_bound);
	return g_test_run();
}
