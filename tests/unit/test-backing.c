#include "base/fd.h"
#include "fs/inode/backing.h"
#include "tests/unit/scratch.h"

#include <errno.h>
#include <fuse_lowlevel.h>
#include <stdio.h>

#define ROUNDS 5000

struct tree {
	int fd;
	struct backing *backing;
	struct node *root;
	atomic_bool is_done;
};

static void create(const struct tree *tree, const char *name)
{
	autofd int fd = openat(tree->fd, name, O_CREAT | O_CLOEXEC, 0600);
	g_assert_no_errno(fd);
}

static void set_up(struct tree *tree)
{
	tree->fd = open(scratch, O_PATH | O_CLOEXEC);
	tree->backing = backing_new(tree->fd, NULL);
	tree->root = nodes_get(backing_nodes(tree->backing), FUSE_ROOT_ID);
	create(tree, "file");
}

static void tear_down(struct tree *tree)
{
	backing_free(tree->backing);
	fd_close(&tree->fd);
}

static struct node *look_up(const struct tree *tree)
{
	struct stat st;
	struct node *node =
		backing_lookup(tree->backing, tree->root, "file", &st);
	g_assert_nonnull(node);
	return node;
}

static void *keep_replacing(void *data)
{
	struct tree *tree = data;

	for (int i = 0; i < ROUNDS; i++) {
		create(tree, "new");
		g_assert_true(backing_rename(tree->backing, tree->root, "new",
					     tree->root, "file", 0));
	}
	tree->is_done = true;
	return NULL;
}

/* The kernel looks a path up again only once, so ESTALE would reach the user.
 */
static void test_replaced_while_opening(void)
{
	struct tree tree = { 0 };
	set_up(&tree);

	GThread *replacer = g_thread_new("replacer", keep_replacing, &tree);
	do {
		struct stat st;
		struct node *node = look_up(&tree);
		autofd int fd = backing_open(tree.backing, node, O_RDONLY, &st);
		g_assert_no_errno(fd);
		g_assert_cmpuint(st.st_ino, ==, node->ino);
		nodes_forget(backing_nodes(tree.backing), node, 1);
	} while (!tree.is_done);
	g_thread_join(replacer);
	tear_down(&tree);
}

static void test_replaced_beneath(void)
{
	struct tree tree = { 0 };
	set_up(&tree);

	struct stat st;
	struct node *node = look_up(&tree);
	autofd int old = backing_open(tree.backing, node, O_RDONLY, &st);
	backing_add_file(tree.backing, node, old);
	create(&tree, "new");
	g_assert_no_errno(renameat(tree.fd, "new", tree.fd, "file"));

	g_assert_cmpint(backing_open(tree.backing, node, O_RDONLY, &st), ==,
			-1);
	g_assert_cmpint(errno, ==, ESTALE);
	g_assert_true(backing_stat(tree.backing, node, &st));
	g_assert_cmpuint(st.st_nlink, ==, 0);
	tear_down(&tree);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	add_scratch_test("/backing/replaced-while-opening",
			 test_replaced_while_opening);
	add_scratch_test("/backing/replaced-beneath", test_replaced_beneath);
	return g_test_run();
}
