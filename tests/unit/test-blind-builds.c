#include "base/timing.h"
#include "fs/projection/blind_builds.h"
#include "tests/unit/fakes.h"

#define PATH "tree/base/charts/demo-1.0.0/demo"
#define ALIAS "tree/base/charts/demo"

static struct blind_builds *builds;

static void load(const char *path)
{
	blind_builds_near_end(builds, path);
	blind_builds_end(builds, path);
}

static bool survives_git(const char *root)
{
	blind_builds_note_git(builds, root);
	return blind_builds_want(builds, PATH);
}

static void test_paths(void)
{
	g_assert_true(blind_builds_is_empty(builds));
	blind_builds_start(builds, PATH, ALIAS, 0);
	g_assert_true(blind_builds_want(builds, "tree/base/charts"));
	g_assert_true(blind_builds_want(builds, ALIAS));
	g_assert_false(blind_builds_want(builds, "tree/base/chart"));
	g_assert_false(blind_builds_want(builds, "tree/base/charts/demo-1"));

	/* An old kustomize loads the alias. */
	load(ALIAS);
	g_assert_true(survives_git("tre"));
	g_assert_true(survives_git("tree/other"));
	g_assert_false(survives_git("tree"));
	g_assert_true(blind_builds_is_empty(builds));
}

static void test_in_progress(void)
{
	blind_builds_start(builds, PATH, NULL, 0);
	blind_builds_start(builds, PATH, NULL, 0);
	load(PATH);

	/* kustomize reads values.yaml, which is the last file. */
	blind_builds_end(builds, PATH);
	g_assert_true(survives_git(""));
	load(PATH);
	g_assert_true(blind_builds_want(builds, PATH));
	g_assert_false(survives_git(""));
}

static void test_expiry(void)
{
	blind_builds_start(builds, PATH, NULL, 0);
	blind_builds_near_end(builds, PATH);
	clock_offset += READER_TIMEOUT + 1;
	blind_builds_sweep(builds);
	blind_builds_end(builds, PATH);
	g_assert_true(blind_builds_want(builds, PATH));
	g_assert_false(survives_git(""));

	blind_builds_start(builds, PATH, NULL, 0);
	clock_offset += PLAN_IDLE_LIFETIME + 1;
	blind_builds_sweep(builds);
	g_assert_false(blind_builds_want(builds, PATH));

	blind_builds_start(builds, PATH, ALIAS, 0);
	blind_builds_remove(builds, "tree/base/charts");
	g_assert_true(blind_builds_is_empty(builds));
}

static void test_failed_build(void)
{
	blind_builds_start(builds, PATH, NULL, 0);
	for (int i = 0; i < 4; i++) {
		g_assert_true(survives_git(""));
		blind_builds_start(builds, PATH, NULL, 0);
		load(PATH);
		clock_offset += READER_TIMEOUT / 4 + 1;
	}
	g_assert_false(survives_git(""));
}

static void test_edit(void)
{
	blind_builds_start(builds, PATH, ALIAS, 1);
	blind_builds_start(builds, PATH, ALIAS, 2);
	blind_builds_cancel(builds, 3);
	blind_builds_cancel(builds, 2);
	g_assert_true(survives_git(""));
	load(PATH);
	g_assert_false(survives_git(""));
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/blind-builds/paths", test_paths);
	g_test_add_func("/blind-builds/in-progress", test_in_progress);
	g_test_add_func("/blind-builds/expiry", test_expiry);
	g_test_add_func("/blind-builds/failed-build", test_failed_build);
	g_test_add_func("/blind-builds/edit", test_edit);

	struct slots *slots = slots_new(NULL, NULL, NULL);
	builds = blind_builds_new(NULL, slots);
	int status = g_test_run();
	blind_builds_free(builds);
	slots_free(slots);
	return status;
}
