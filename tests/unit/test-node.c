#include "fs/inode/node.h"

struct fixture {
	struct nodes *nodes;
	struct node *root;
	unsigned freed;
};

static void count_freed(struct node *node G_GNUC_UNUSED, void *data)
{
	((struct fixture *)data)->freed++;
}

static void set_up(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	const struct stat root = { .st_ino = 1, .st_mode = S_IFDIR };

	f->nodes = nodes_new(&root, count_freed, f);
	f->root = nodes_get(f->nodes, FUSE_ROOT_ID);
}

static void tear_down(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	nodes_free(f->nodes);
}

static struct node *add(struct fixture *f, struct node *parent,
			const char *name, mode_t type, ino_t inode)
{
	return nodes_add(f->nodes, parent, name,
			 &(struct stat){ .st_ino = inode, .st_mode = type });
}

static struct node *project(struct fixture *f, const char *name, uid_t owner)
{
	const struct stat parent = { .st_uid = owner };
	const struct place place = { FUSE_ROOT_ID, &parent, name, 0 };
	struct node *node =
		nodes_add_projected(f->nodes, f->root, name,
				    projected_file_new_parent(&place, true));

	node_unref(node);
	return node;
}

#define assert_path(f, node, expected)                                      \
	do {                                                                \
		g_autofree char *path = nodes_path((f)->nodes, node, NULL); \
		g_assert_cmpstr(path, ==, expected);                        \
	} while (0)

static void test_lifetime(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	struct node *directory = add(f, f->root, "a", S_IFDIR, 2);
	struct node *file = add(f, directory, "b", S_IFREG, 3);
	uint64_t id = file->id;

	/* A child keeps its parent, and a reference keeps the child. */
	g_assert_true(add(f, directory, "b", S_IFREG, 3) == file);
	nodes_forget(f->nodes, directory, 1);
	nodes_forget(f->nodes, file, 1);
	assert_path(f, file, "a/b");
	nodes_ref(f->nodes, file);
	nodes_forget(f->nodes, file, 1);
	g_assert_cmpuint(f->freed, ==, 0);

	nodes_unref(f->nodes, file);
	g_assert_cmpuint(f->freed, ==, 2);
	g_assert_null(nodes_get(f->nodes, id));
}

static void test_links(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	struct node *file = add(f, f->root, "one", S_IFREG, 2);

	g_assert_true(add(f, f->root, "two", S_IFREG, 2) == file);
	assert_path(f, file, "two");
	nodes_unlink(f->nodes, f->root, "two", f->root);
	assert_path(f, file, "two");
	nodes_unlink(f->nodes, f->root, "two", file);
	assert_path(f, file, "one");
	nodes_unlink(f->nodes, f->root, "one", NULL);
	g_assert_false(nodes_has_name(f->nodes, file));
	assert_path(f, file, NULL);

	/* The backing has given the inode number to a directory. */
	g_assert_true(add(f, f->root, "one", S_IFDIR, 2) != file);
}

static void test_retire(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	struct node *file = add(f, f->root, "old", S_IFREG, 2);

	nodes_retire(f->nodes, file);
	g_assert_true(add(f, f->root, "new", S_IFREG, 2) != file);
	g_assert_false(nodes_has_name(f->nodes, file));
}

static void test_rename(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	struct node *a = add(f, f->root, "a", S_IFDIR, 2);
	struct node *b = add(f, f->root, "b", S_IFDIR, 3);
	struct node *file = add(f, a, "file", S_IFREG, 4);

	nodes_rename(f->nodes, f->root, "a", f->root, "b", true);
	assert_path(f, file, "b/file");
	assert_path(f, b, "a");
	nodes_rename(f->nodes, f->root, "b", f->root, "a", false);
	assert_path(f, file, "a/file");
	assert_path(f, b, NULL);
}

static void test_moved_beneath(struct fixture *f,
			       const void *data G_GNUC_UNUSED)
{
	struct node *outer = add(f, f->root, "outer", S_IFDIR, 2);
	struct node *inner = add(f, outer, "inner", S_IFDIR, 3);

	g_assert_null(add(f, inner, "loop", S_IFDIR, 2));
	g_assert_true(add(f, f->root, "moved", S_IFDIR, 3) == inner);
	assert_path(f, inner, "moved");
	g_assert_null(nodes_child(f->nodes, outer, "inner"));
}

static void test_projected(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	struct node *first = project(f, "charts", 0);

	g_assert_false(first->real);
	g_assert_true(project(f, "charts", 0) == first);
	struct node *second = project(f, "charts", 999);
	g_assert_true(second != first);

	/* Only a file that was copied up from a node takes that node over. */
	g_assert_true(add(f, f->root, "charts", S_IFDIR, 2) != second);
	g_assert_false(second->real);
	struct node *copied = project(f, "other", 0);
	copied->projected->copied_up = 1;
	g_assert_true(add(f, f->root, "other", S_IFDIR, 3) == copied);
	g_assert_true(copied->real);
}

static void test_surplus(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	uint64_t ids[4];
	struct node *used_again = add(f, f->root, "a", S_IFREG, 2);
	struct node *oldest = add(f, f->root, "b", S_IFREG, 3);

	add(f, f->root, "a", S_IFREG, 2);
	g_assert_cmpuint(nodes_surplus(f->nodes, 3, ids, 4), ==, 0);
	g_assert_cmpuint(nodes_surplus(f->nodes, 1, ids, 4), ==, 2);
	g_assert_cmpuint(ids[1], ==, oldest->id);
	g_assert_cmpuint(nodes_surplus(f->nodes, 2, ids, 4), ==, 1);
	g_assert_cmpuint(ids[0], ==, used_again->id);
}

static void test_empty_projections(struct fixture *f,
				   const void *data G_GNUC_UNUSED)
{
	const unsigned count = 10000;
	uint64_t real = add(f, f->root, "real", S_IFREG, 2)->id;
	uint64_t idle = project(f, "idle", 0)->id;
	g_autoptr(node_t) used = nodes_ref(f->nodes, project(f, "used", 0));
	uint64_t latest = 0;

	for (unsigned i = 0; i < count; i++) {
		g_autofree char *name = g_strdup_printf("demo-%u", i);

		latest = project(f, name, 0)->id;
	}
	g_assert_cmpuint(count - f->freed, <, 1500);
	g_assert_null(nodes_get(f->nodes, idle));
	g_assert_nonnull(nodes_get(f->nodes, real));
	g_assert_nonnull(nodes_get(f->nodes, latest));
	assert_path(f, used, "used");
}

#define ADD(name, test) \
	g_test_add("/node/" name, struct fixture, NULL, set_up, test, tear_down)

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	ADD("lifetime", test_lifetime);
	ADD("links", test_links);
	ADD("retire", test_retire);
	ADD("rename", test_rename);
	ADD("moved-beneath", test_moved_beneath);
	ADD("projected", test_projected);
	ADD("empty-projections", test_empty_projections);
	ADD("surplus", test_surplus);
	return g_test_run();
}
