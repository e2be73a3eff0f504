#include "base/timing.h"
#include "fs/projection/pulls.h"
#include "tests/unit/fakes.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHART "base/charts/demo-1.0.0/demo"
#define OTHER "base/charts/other-1.0.0/other"

static void test_timeout(void)
{
	struct pulls *pulls = pulls_new();

	pulls_begin(pulls, 0, "", CHART);
	g_assert_false(pulls_may_write(pulls, "", "base", OTHER));

	clock_offset += PULL_TIMEOUT - SECONDS(10);
	pulls_sweep(pulls);
	g_assert_true(pulls_may_write(pulls, "", "base", CHART));
	pulls_begin(pulls, 0, "", CHART);
	clock_offset += SECONDS(11);
	g_assert_false(pulls_may_write(pulls, "", "base", CHART));
	pulls_free(pulls);
}

static void test_exit(void)
{
	struct pulls *pulls = pulls_new();
	pid_t build = fork();

	if (build == 0)
		_exit(sleep(60));
	pulls_watch(pulls, build);
	pulls_begin(pulls, build, "", CHART);
	pulls_sweep(pulls);
	g_assert_true(pulls_watches(pulls, build));
	g_assert_false(pulls_watches(pulls, 0));
	g_assert_true(pulls_may_write(pulls, "", "base", CHART));

	kill(build, SIGKILL);
	g_assert_cmpint(waitpid(build, NULL, 0), ==, build);
	g_assert_false(pulls_may_write(pulls, "", "base", CHART));
	pulls_sweep(pulls);
	g_assert_true(pulls_watches_none(pulls));
	pulls_free(pulls);
}

static void test_projects(void)
{
	struct pulls *pulls = pulls_new();

	pulls_begin(pulls, getpid(), "b", CHART);
	g_assert_true(pulls_may_write(pulls, "b", "base", CHART));
	g_assert_false(pulls_may_write(pulls, "a", "base", CHART));
	g_assert_false(pulls_may_write(pulls, "", "base", CHART));
	pulls_free(pulls);
}

static void test_removal(void)
{
	struct pulls *pulls = pulls_new();

	pulls_begin(pulls, 0, "", "base/charts");
	clock_offset++;
	pulls_note_removal(pulls, CHART);
	pulls_sweep(pulls);
	g_assert_false(pulls_may_write(pulls, "", "base", CHART));

	/* The other chart may still be downloading. */
	pulls_note_removal(pulls, "base/charts");
	g_assert_true(pulls_may_write(pulls, "", "base", OTHER));

	pulls_begin(pulls, 0, "", CHART);
	g_assert_true(pulls_may_write(pulls, "", "base", CHART));
	pulls_free(pulls);
}

/* kustomize looks for the directory of a remote base before it makes it. */
static void test_new_clone(void)
{
	struct pulls *pulls = pulls_new();

	pulls_begin(pulls, getpid(), "", "base");
	g_assert_false(pulls_may_write(pulls, "", "base", CHART));
	pulls_free(pulls);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/pulls/timeout", test_timeout);
	g_test_add_func("/pulls/exit", test_exit);
	g_test_add_func("/pulls/removal", test_removal);
	g_test_add_func("/pulls/new-clone", test_new_clone);
	g_test_add_func("/pulls/projects", test_projects);
	return g_test_run();
}
