/* The stand-in's counters, as many processes and a faulty cache leave them. */
#include "base/fd.h"
#include "index/standin_counters.h"
#include "tests/unit/scratch.h"

#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROCESSES 8
#define COMMANDS_EACH 50

static char *counters_path(void)
{
	return g_build_filename(scratch, "stand-in-counters.1.json", NULL);
}

static uint64_t total(enum metric metric)
{
	struct standin_counters counters;

	g_assert_true(standin_counters_read(scratch, &counters, NULL));
	return counters.values[metric];
}

static void await_success(void)
{
	int status = -1;

	g_assert_cmpint(wait(&status), >, 0);
	g_assert_cmpint(status, ==, 0);
}

static void test_many_processes(void)
{
	for (int i = 0; i < PROCESSES; i++) {
		if (fork() != 0)
			continue;
		metrics_set(METRIC_HITS, 3);
		metrics_set(METRIC_ORIGIN_REQUESTS, 1);
		for (int k = 0; k < COMMANDS_EACH; k++)
			standin_counters_add(scratch, k % 2);
		_exit(0);
	}
	for (int i = 0; i < PROCESSES; i++)
		await_success();

	unsigned commands = PROCESSES * COMMANDS_EACH;
	g_assert_cmpuint(total(METRIC_FALLBACKS), ==, commands / 2);
	g_assert_cmpuint(total(METRIC_HITS), ==, 3 * commands / 2);
	g_assert_cmpuint(total(METRIC_ORIGIN_REQUESTS), ==, commands);
}

static void test_later_members_are_kept(void)
{
	g_autofree char *path = counters_path();
	g_autofree char *text = NULL;

	g_file_set_contents(path, "{ \"fallbacks\": 9, \"later\": 5 }", -1,
			    NULL);
	standin_counters_add(scratch, true);
	g_assert_cmpuint(total(METRIC_FALLBACKS), ==, 10);
	g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
	g_assert_nonnull(strstr(text, "\"later\":5"));
}

static void test_damage(void)
{
	g_autofree char *path = counters_path();
	g_autofree char *long_text = g_strnfill(1000, 'x');
	g_autofree char *too_long = g_strnfill(100000, 'x');
	const char *damaged[] = { "",	     "{\"fallb",
				  "[]",	     "{\"fallbacks\": -4}",
				  long_text, too_long };

	for (size_t i = 0; i < G_N_ELEMENTS(damaged); i++) {
		g_file_set_contents(path, damaged[i], -1, NULL);
		standin_counters_add(scratch, true);
		g_assert_cmpuint(total(METRIC_FALLBACKS), ==, 1);
	}
}

static void test_links_are_not_followed(void)
{
	g_autofree char *path = counters_path();
	g_autofree char *target = g_build_filename(scratch, "target", NULL);
	struct standin_counters counters;

	g_assert_no_errno(symlink(target, path));
	standin_counters_add(scratch, true);
	g_assert_false(g_file_test(target, G_FILE_TEST_EXISTS));
	g_assert_false(standin_counters_read(scratch, &counters, NULL));
}

static void test_no_room(void)
{
	standin_counters_add(scratch, true);
	if (fork() == 0) {
		setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 0 });
		standin_counters_add(scratch, true);
		_exit(0);
	}
	await_success();
	g_assert_cmpuint(total(METRIC_FALLBACKS), ==, 1);
}

static void test_a_held_lock_is_given_up_on(void)
{
	g_autofree char *path = counters_path();
	autofd int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	g_assert_no_errno(flock(fd, LOCK_SH));
	standin_counters_add(scratch, true);
	g_assert_cmpuint(total(METRIC_FALLBACKS), ==, 0);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	add_scratch_test("/standin-counters/many-processes",
			 test_many_processes);
	add_scratch_test("/standin-counters/later-members-are-kept",
			 test_later_members_are_kept);
	add_scratch_test("/standin-counters/damage", test_damage);
	add_scratch_test("/standin-counters/links-are-not-followed",
			 test_links_are_not_followed);
	add_scratch_test("/standin-counters/no-room", test_no_room);
	add_scratch_test("/standin-counters/a-held-lock-is-given-up-on",
			 test_a_held_lock_is_given_up_on);
	return g_test_run();
}
