#include "base/error.h"
#include "base/timing.h"
#include "fs/fuse/slot.h"
#include "tests/unit/fakes.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define BACKOFF SECONDS(4)
#define DESCRIPTORS 64
#define MAX_CHARTS (DESCRIPTORS / 8)

struct fixture {
	struct parking *parking;
	struct slots *slots;
	struct slot *slot; /* for the subject "demo" at "a/chart" */
};

static unsigned fetches;

/* The test ends each fetch itself. */
static void fetch(struct slot *slot G_GNUC_UNUSED,
		  struct engine *engine G_GNUC_UNUSED,
		  const char *known G_GNUC_UNUSED)
{
	fetches++;
}

static bool same_subject(const void *a, const void *b)
{
	return g_str_equal(a, b);
}

static int64_t backoff(const GError *error G_GNUC_UNUSED,
		       int64_t duration G_GNUC_UNUSED)
{
	return BACKOFF;
}

static const struct slot_type type = {
	.same_subject = same_subject,
	.free_subject = g_free,
	.fetch = fetch,
	.backoff = backoff,
};

static struct slot *get(const struct fixture *f, const char *subject)
{
	return slots_get(f->slots, "a/chart", g_strdup(subject));
}

static void set_up(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	fetches = 0;
	f->parking = parking_new();
	f->slots = slots_new(&type, NULL, f->parking);
	f->slot = get(f, "demo");
}

static void tear_down(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	slot_unref(f->slot);
	slots_free(f->slots);
	parking_free(f->parking);
}

static void fill(struct slot *slot, pid_t reader, const char *identity)
{
	g_assert_false(slot_add_reader(slot, reader));
	g_assert_true(slot_fetch(slot));
	slot_finish(slot, slot_content_new(identity), NULL);
}

static void fail_fetch(struct slot *slot, enum error_code code)
{
	g_autoptr(GError) error = NULL;

	error_set(&error, code, "no");
	g_assert_true(slot_fetch(slot));
	slot_finish(slot, NULL, error);
}

static bool shows(struct slot *slot, uint64_t generation, const char *identity)
{
	g_autoptr(slot_content_t) content = slot_read(slot, generation);

	return content && g_str_equal(content->identity, identity);
}

static pid_t exited_process(void)
{
	pid_t pid = fork();

	if (pid == 0)
		_exit(0);
	g_assert_cmpint(waitpid(pid, NULL, 0), ==, pid);
	return pid;
}

static void test_one_fetch(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	struct fuse_req first = { 0 }, second = { 0 }, late = { 0 };

	g_assert_false(slot_add_reader(f->slot, getpid()));
	g_assert_true(slot_fetch(f->slot));
	g_assert_false(slot_fetch(f->slot));
	slot_wait(f->slot, getpid(), &first, mark_resumed, NULL, NULL);
	slot_wait(f->slot, getpid(), &second, mark_resumed, NULL, NULL);
	g_assert_cmpuint(parking_count(f->parking), ==, 2);

	second.interrupt(&second, second.interrupt_data);
	g_assert_cmpint(second.error, ==, EINTR);
	g_assert_false(first.resumed);

	slot_finish(f->slot, slot_content_new("v1"), NULL);
	g_assert_true(first.resumed);
	g_assert_false(second.resumed);
	slot_wait(f->slot, getpid(), &late, mark_resumed, NULL, NULL);
	g_assert_true(late.resumed);
	g_assert_cmpuint(fetches, ==, 1);
}

static void test_readers(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	uint64_t first = slot_generation(f->slot, 0);

	/* Unchanged content keeps its generation. */
	fill(f->slot, exited_process(), "v1");
	fill(f->slot, getpid(), "v1");
	g_assert_true(shows(f->slot, first, "v1"));

	/* A reader that is running keeps the content for others too. */
	g_assert_true(slot_add_reader(f->slot, getppid()));
	g_assert_false(slot_fetch(f->slot));

	clock_offset += READER_TIMEOUT + 1;
	fill(f->slot, 0, "v2");
	g_assert_null(slot_read(f->slot, first));
	g_assert_true(shows(f->slot, slot_generation(f->slot, 0), "v2"));
}

static void test_builds(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	fill(f->slot, getpid(), "v1");
	uint64_t first = slot_generation(f->slot, getpid());

	g_assert_false(slot_add_build(f->slot, getppid(), 7));
	g_assert_false(slot_is_uniform(f->slot));
	g_assert_true(slot_fetch(f->slot));
	g_assert_cmpint(slot_not_before(f->slot), ==, 7);
	slot_finish(f->slot, slot_content_new("v2"), NULL);
	g_assert_true(
		shows(f->slot, slot_generation(f->slot, getppid()), "v2"));
	g_assert_cmpuint(slot_generation(f->slot, getpid()), ==, first);
	g_assert_true(shows(f->slot, first, "v1"));

	slots_drop_reader(f->slots, "a/chart", getpid());
	g_assert_null(slot_read(f->slot, first));
	g_assert_true(slot_is_uniform(f->slot));
}

static void test_late_refresh(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	struct fuse_req refresh = { 0 };

	slot_add_build(f->slot, getpid(), 0);
	g_assert_true(slot_fetch(f->slot));
	slot_add_build(f->slot, getppid(), 7);
	slot_wait(f->slot, getppid(), &refresh, mark_resumed, NULL, NULL);
	slot_finish(f->slot, slot_content_new("v1"), NULL);
	g_assert_false(refresh.resumed);
	g_assert_cmpint(slot_not_before(f->slot), ==, 7);

	slot_finish(f->slot, slot_content_new("v2"), NULL);
	g_assert_true(refresh.resumed);
	g_assert_cmpuint(fetches, ==, 2);
}

static void test_refresh_in_outage(struct fixture *f,
				   const void *data G_GNUC_UNUSED)
{
	fill(f->slot, getpid(), "v1");
	slot_add_build(f->slot, getppid(), 7);
	fail_fetch(f->slot, CHARTFS_ERROR_UNAVAILABLE);
	g_assert_cmpint(slot_failure(f->slot), ==, 0);
	g_assert_true(slot_add_build(f->slot, getppid(), 7));
}

static void test_refused_refresh(struct fixture *f,
				 const void *data G_GNUC_UNUSED)
{
	struct fuse_req refresh = { 0 };

	/* Of these two readers, only the build is waited for. */
	fill(f->slot, 0, "v1");
	slot_add_reader(f->slot, getpid());
	slot_add_build(f->slot, getpid(), 0);
	slot_add_build(f->slot, getppid(), 7);
	fail_fetch(f->slot, CHARTFS_ERROR_TOO_LARGE);
	slot_wait(f->slot, getppid(), &refresh, mark_resumed, NULL, NULL);
	clock_offset += BACKOFF;
	slots_sweep(f->slots);
	g_assert_false(refresh.resumed);
	g_assert_cmpint(slot_failure(f->slot), ==, 0);
	g_assert_true(shows(f->slot, slot_generation(f->slot, getpid()), "v1"));

	slots_drop_reader(f->slots, "a/chart", getpid());
	slots_sweep(f->slots);
	g_assert_true(refresh.resumed);
	g_assert_cmpint(slot_failure(f->slot), ==, EIO);
	g_assert_null(get(f, "demo"));
	g_assert_cmpuint(fetches, ==, 2);
}

static void test_keep(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	fill(f->slot, exited_process(), "v1");
	slot_keep(f->slot, getpid());
	g_assert_true(slot_add_reader(f->slot, getpid()));
}

static void test_subjects(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	uint64_t generation = slot_generation(f->slot, 0);
	g_autoptr(slot_t) same = get(f, "demo");

	g_assert_true(same == f->slot);
	fill(f->slot, getpid(), "v1");
	g_assert_cmpint(slots_peek(f->slots, "a/chart", "demo"), ==,
			SLOT_UNREAD);
	g_assert_true(shows(f->slot, generation, "v1"));
	g_assert_cmpint(slots_peek(f->slots, "a/chart", "demo"), ==, SLOT_READ);

	/* Those who are reading the displaced slot can finish. */
	g_autoptr(slot_t) other = get(f, "other");
	g_assert_cmpuint(slot_generation(other, 0), !=, generation);
	g_assert_true(shows(f->slot, generation, "v1"));
}

static void test_backoff(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	fail_fetch(f->slot, CHARTFS_ERROR_DENIED);
	g_assert_cmpint(slot_failure(f->slot), ==, EACCES);
	g_assert_false(slot_fetch(f->slot));
	g_assert_null(get(f, "demo"));
	g_assert_cmpint(errno, ==, EACCES);
	g_assert_cmpint(slots_peek(f->slots, "a/chart", "demo"), ==,
			SLOT_BACKING_OFF);

	clock_offset += BACKOFF;
	g_autoptr(slot_t) second = get(f, "demo");
	g_assert_nonnull(second);
	fail_fetch(second, CHARTFS_ERROR_TIMEOUT);

	slots_clear_backoff(f->slots, "b");
	g_assert_null(get(f, "demo"));
	g_assert_cmpint(errno, ==, ETIMEDOUT);
	slots_clear_backoff(f->slots, "a");
	g_autoptr(slot_t) third = get(f, "demo");
	g_assert_cmpint(slot_failure(third), ==, 0);
}

static void test_sweep(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	uint64_t generation = slot_generation(f->slot, 0);

	fill(f->slot, 0, "v1");
	g_assert_false(slots_sweep(f->slots));
	clock_offset += UNKNOWN_READER_IN_USE;
	g_assert_true(slots_sweep(f->slots));

	slot_count_open_files(f->slot, 1);
	clock_offset += READER_TIMEOUT + 1;
	slots_sweep(f->slots);
	g_assert_true(shows(f->slot, generation, "v1"));

	slot_count_open_files(f->slot, -1);
	clock_offset += READER_TIMEOUT + 1;
	slots_sweep(f->slots);
	g_assert_null(slot_read(f->slot, generation));
	g_assert_false(slot_add_reader(f->slot, 0));
	g_assert_false(slot_fetch(f->slot));
}

/* Fills as many other slots as the table can hold. */
static void crowd(const struct fixture *f, pid_t reader)
{
	static unsigned serial;

	for (unsigned i = 0; i < MAX_CHARTS; i++) {
		g_autofree char *path = g_strdup_printf("other/%u", serial++);
		g_autoptr(slot_t) slot =
			slots_get(f->slots, path, g_strdup("other"));

		clock_offset++;
		fill(slot, reader, "other");
	}
}

static void test_eviction(struct fixture *f, const void *data G_GNUC_UNUSED)
{
	fill(f->slot, getpid(), "v1");
	uint64_t generation = slot_generation(f->slot, 0);

	slot_count_open_files(f->slot, 1);
	crowd(f, getpid());
	g_assert_true(shows(f->slot, generation, "v1"));
	slot_count_open_files(f->slot, -1);
	crowd(f, getpid());
	g_assert_false(slot_has_content(f->slot, generation));

	/* Its reader may have the same content again, and no other. */
	g_autoptr(slot_t) same = get(f, "demo");
	fill(same, getpid(), "v1");
	g_assert_true(shows(same, slot_generation(same, 0), "v1"));
	crowd(f, getpid());
	g_autoptr(slot_t) changed = get(f, "demo");
	fill(changed, getpid(), "v2");
	g_assert_cmpint(slot_failure(changed), ==, EIO);

	clock_offset += READER_TIMEOUT + 1;
	g_autoptr(slot_t) later = get(f, "demo");
	fill(later, getpid(), "v2");
	g_assert_true(shows(later, slot_generation(later, 0), "v2"));
}

#define ADD(name, test) \
	g_test_add("/slot/" name, struct fixture, NULL, set_up, test, tear_down)

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_assert_no_errno(setrlimit(
		RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTORS, DESCRIPTORS }));
	ADD("one-fetch", test_one_fetch);
	ADD("readers", test_readers);
	ADD("builds", test_builds);
	ADD("late-refresh", test_late_refresh);
	ADD("refresh-in-outage", test_refresh_in_outage);
	ADD("refused-refresh", test_refused_refresh);
	ADD("keep", test_keep);
	ADD("subjects", test_subjects);
	ADD("backoff", test_backoff);
	ADD("sweep", test_sweep);
	ADD("eviction", test_eviction);
	return g_test_run();
}
