/*
 * Helm's load sequence, step by step, with a real engine and no mount. The
 * chart's one dependency is a file:// directory, so nothing needs a network.
 */
#include "base/dirtree.h"
#include "base/timing.h"
#include "fetch/worker/main.h"
#include "fs/projection/helm.h"
#include "tests/unit/fakes.h"

#include <fcntl.h>
#include <unistd.h>

#define ARCHIVE "lib-1.0.0.tgz"

struct fixture {
	char *root;
	struct filesystem_options mount;
	struct parking *parking;
	struct callers *callers;
	struct plan_table *plans;
	struct slots *slots;
	struct renders *renders;
	struct helm_projection *helm;
	struct caller caller;
};

static void write_chart(const struct fixture *f, const char *name,
			const char *dependency)
{
	g_autofree char *directory = g_build_filename(f->root, name, NULL);
	g_autofree char *path = g_build_filename(directory, "Chart.yaml", NULL);
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_printf(text, "apiVersion: v2\nname: %s\nversion: 1.0.0\n",
			name);
	if (dependency)
		g_string_append_printf(text,
				       "dependencies:\n- {name: %s, version: "
				       "1.0.0, repository: 'file://../%s'}\n",
				       dependency, dependency);
	g_assert_no_errno(g_mkdir_with_parents(directory, 0755));
	g_assert_true(g_file_set_contents(path, text->str, -1, NULL));
}

static void set_up(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	f->root = g_dir_make_tmp("chartfs-test-XXXXXX", NULL);
	write_chart(f, "app", "lib");
	write_chart(f, "lib", NULL);

	g_autofree char *cache = g_build_filename(f->root, "cache", NULL);
	f->mount = (struct filesystem_options){
		.engine = engine_new(&(struct engine_options){ .cache = cache },
				     NULL),
		.mount_path = f->root,
		.backing_fd = open(f->root, O_PATH | O_CLOEXEC),
	};
	g_assert_nonnull(f->mount.engine);
	f->parking = parking_new();
	f->callers = callers_new(f->mount.engine, f->parking);
	f->plans = plan_table_new(&f->mount);
	f->slots = slots_new(&chart_slot_type, f->mount.engine, f->parking);
	f->renders = renders_new();
	f->helm = helm_projection_new(&f->mount, f->callers, f->plans, f->slots,
				      f->renders);
	f->caller = (struct caller){ getuid(), getgid(), getpid(),
				     .view = VIEW_HELM };
}

static void tear_down(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	engine_free(f->mount.engine);
	helm_projection_free(f->helm);
	renders_free(f->renders);
	slots_free(f->slots);
	plan_table_free(f->plans);
	callers_free(f->callers);
	parking_free(f->parking);
	close(f->mount.backing_fd);
	dirtree_remove(AT_FDCWD, f->root);
	g_free(f->root);
}

/* Returns whether the chart's listing has a charts/. */
static bool list(struct fixture *f, const char *chart)
{
	return helm_projection_list_chart(f->helm, &f->caller, chart) ==
	       LISTING_WITH_CHARTS;
}

static bool probe_and_list(struct fixture *f, const char *chart)
{
	helm_projection_probe(f->helm, &f->caller, chart, 0);
	return list(f, chart);
}

static bool finds(struct fixture *f, const struct caller *caller)
{
	g_autoptr(GPtrArray) slots =
		helm_projection_slots(f->helm, caller, "app", ARCHIVE);

	return slots->len > 0;
}

static void load(struct fixture *f)
{
	g_assert_true(probe_and_list(f, "app"));

	g_autoptr(slot_t) slot =
		helm_projection_load(f->helm, &f->caller, "app");
	g_assert_nonnull(slot);
	g_autoptr(slot_content_t) content =
		slot_read(slot, slot_generation(slot, f->caller.process));
	g_assert_cmpuint(content->charts->len, ==, 1);
	g_assert_cmpstr(
		((struct chart *)content->charts->pdata[0])->archive.name, ==,
		ARCHIVE);
}

static void test_order(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	g_assert_false(list(f, "app"));
	g_assert_null(helm_projection_load(f->helm, &f->caller, "app"));

	helm_projection_probe(f->helm, &f->caller, "app", 0);
	helm_projection_end_probe(f->helm, &f->caller, "app", 0);
	g_assert_false(list(f, "app"));

	helm_projection_probe(f->helm, &f->caller, "app", 0);
	clock_offset += READER_TIMEOUT;
	g_assert_false(list(f, "app"));

	/* A probe serves one load. */
	load(f);
	g_assert_false(list(f, "app"));
	g_assert_false(probe_and_list(f, "lib"));

	f->caller.view = VIEW_LISTED;
	g_assert_true(list(f, "app"));
}

/* On a blind mount, a walk that reads files runs beside a helm. */
static void test_readers(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	const uint64_t helm = 1, walk = 2;

	f->caller =
		(struct caller){ getuid(), getgid(), 0, .view = VIEW_BLIND };
	helm_projection_probe(f->helm, &f->caller, "app", helm);
	helm_projection_probe(f->helm, &f->caller, "app", walk);
	helm_projection_end_probe(f->helm, &f->caller, "app", walk);
	g_assert_true(list(f, "app"));

	helm_projection_probe(f->helm, &f->caller, "app", helm);
	helm_projection_end_probe(f->helm, &f->caller, "app", helm);
	g_assert_false(list(f, "app"));

	/* A probe that nobody follows up soon stops counting. */
	helm_projection_probe(f->helm, &f->caller, "app", walk);
	clock_offset += HELM_PROBE_LIFETIME;
	g_assert_false(list(f, "app"));
}

static void test_others(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	struct caller other = f->caller;

	other.process = getppid();
	g_assert_true(probe_and_list(f, "app"));
	g_assert_cmpint(helm_projection_list_chart(f->helm, &other, "app"), ==,
			LISTING_REAL);
	g_assert_false(finds(f, &other));

	/* The same user finds the archives by name while they are current. */
	load(f);
	g_assert_true(finds(f, &other));
	other.uid++;
	g_assert_false(finds(f, &other));
	other.uid--;
	write_chart(f, "app", NULL);
	g_assert_false(finds(f, &other));
	g_assert_true(finds(f, &f->caller));
}

static void test_subchart(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	/* helm itself is only shown projections when it packs nothing. */
	write_chart(f, "outer", "app");
	probe_and_list(f, "outer");
	g_assert_true(probe_and_list(f, "app"));

	f->caller.view = VIEW_LISTED;
	probe_and_list(f, "outer");
	g_assert_false(probe_and_list(f, "app"));

	f->caller.process = getppid();
	g_assert_true(probe_and_list(f, "app"));
}

static void test_deletion(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	load(f);
	helm_projection_remove(f->helm, "app", ARCHIVE);
	g_assert_false(finds(f, &f->caller));
	g_assert_null(helm_projection_load(f->helm, &f->caller, "app"));
	load(f);
	g_assert_true(finds(f, &f->caller));
}

static void test_expiry(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	load(f);
	helm_projection_sweep(f->helm);
	g_assert_true(finds(f, &f->caller));
	clock_offset += READER_TIMEOUT + 1;
	helm_projection_sweep(f->helm);
	g_assert_false(finds(f, &f->caller));
}

#define ADD(name, test)                                                    \
	g_test_add("/helm-load/" name, struct fixture, NULL, set_up, test, \
		   tear_down)

int main(int argc, char **argv)
{
	if (g_str_equal(argv[0], WORKER_NAME))
		return worker_main(argc, argv);

	g_test_init(&argc, &argv, NULL);
	ADD("order", test_order);
	ADD("readers", test_readers);
	ADD("others", test_others);
	ADD("subchart", test_subchart);
	ADD("deletion", test_deletion);
	ADD("expiry", test_expiry);
	return g_test_run();
}
