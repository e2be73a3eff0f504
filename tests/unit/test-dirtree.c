/* Walking and deleting trees, with links and long paths in the way. */
#include "base/dirtree.h"
#include "base/fd.h"
#include "tests/unit/scratch.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static void put(const char *path, const char *text)
{
	g_autofree char *directory = g_path_get_dirname(path);

	g_assert_no_errno(g_mkdir_with_parents(directory, 0700));
	g_assert_true(g_file_set_contents_full(path, text, -1, 0, 0600, NULL));
}

static bool exists(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0;
}

/* Each test gets a directory of its own, which GLib deletes afterwards. */
static void enter_sandbox(void)
{
	g_assert_no_errno(chdir(scratch));
	put("outside/a", "keep");
	put("outside/b", "keep");
}

static void test_links(void)
{
	enter_sandbox();
	put("tree/file", "12345");
	put("tree/sub/.hidden", "123");
	g_assert_no_errno(symlink("../outside", "tree/link"));
	g_assert_no_errno(symlink("outside", "link"));

	g_assert_cmpuint(dirtree_size("tree"), ==, 8);
	g_assert_cmpuint(dirtree_size("link"), ==, 0);
	g_assert_true(dirtree_remove(AT_FDCWD, "tree"));
	g_assert_true(dirtree_remove(AT_FDCWD, "link"));
	g_assert_false(exists("tree") || exists("link"));
	g_assert_cmpuint(dirtree_size("outside"), ==, 8);
}

static void test_absent(void)
{
	enter_sandbox();
	g_assert_true(dirtree_remove(AT_FDCWD, "absent"));
	g_assert_cmpuint(dirtree_size("absent"), ==, 0);
	g_assert_false(dirtree_remove(AT_FDCWD, "outside/a/below"));
	g_assert_cmpint(errno, ==, ENOTDIR);
}

static void test_moved_parent(void)
{
	enter_sandbox();
	put("parent/a/file", "x");
	autofd int parent = open("parent", O_PATH | O_CLOEXEC);
	g_assert_no_errno(rename("parent", "moved"));
	g_assert_no_errno(symlink("outside", "parent"));

	g_assert_true(dirtree_remove(parent, "a"));
	g_assert_false(exists("moved/a"));
	g_assert_true(exists("outside/a"));
}

/* Deletes each file, but first swaps its directory for a link. */
static bool swap_and_unlink(int parent, const char *name,
			    const struct stat *status, void *data)
{
	unsigned *files = data;

	if (!S_ISREG(status->st_mode))
		return true;
	if (++*files == 1) {
		g_assert_no_errno(rename("tree/sub", "moved"));
		g_assert_no_errno(symlink("../outside", "tree/sub"));
	}
	return unlinkat(parent, name, 0) == 0;
}

static void test_swap_in_mid_walk(void)
{
	unsigned files = 0;

	enter_sandbox();
	put("tree/sub/a", "x");
	put("tree/sub/b", "x");

	g_assert_true(dirtree_walk(AT_FDCWD, "tree", swap_and_unlink, &files));
	g_assert_cmpuint(files, ==, 2);
	g_assert_false(exists("moved/a") || exists("moved/b"));
	g_assert_cmpuint(dirtree_size("outside"), ==, 8);
}

static void test_long_paths(void)
{
	g_autofree char *name = g_strnfill(NAME_MAX, 'd');

	enter_sandbox();
	for (int length = 0; length < 2 * PATH_MAX; length += NAME_MAX) {
		g_assert_no_errno(mkdir(name, 0700));
		g_assert_no_errno(chdir(name));
	}
	put("file", "1234567");
	g_assert_no_errno(chdir(scratch));

	g_assert_cmpuint(dirtree_size(name), ==, 7);
	g_assert_true(dirtree_remove(AT_FDCWD, name));
	g_assert_false(exists(name));
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	add_scratch_test("/dirtree/links", test_links);
	add_scratch_test("/dirtree/absent", test_absent);
	add_scratch_test("/dirtree/moved-parent", test_moved_parent);
	add_scratch_test("/dirtree/swap-in-mid-walk", test_swap_in_mid_walk);
	add_scratch_test("/dirtree/long-paths", test_long_paths);
	return g_test_run();
}
