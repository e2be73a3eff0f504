#include "base/error.h"
#include "base/fd.h"
#include "fs/state/record.h"
#include "fs/state/record_memory.h"
#include "fs/state/state.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define RECORDS 8

/* Runs body as a filesystem process would, and ends that without warning. */
static void run_and_die(struct state *state, void (*body)(int), int argument)
{
	int status;

	state_collect(state);
	pid_t child = fork();
	if (child == 0) {
		g_assert_true(state_attach(state, NULL));
		body(argument);
		raise(SIGKILL);
	}
	g_assert_cmpint(waitpid(child, &status, 0), ==, child);
	g_assert_cmpint(WTERMSIG(status), ==, SIGKILL);
}

/* Every byte of a record is the same, and says how long it is. */
static size_t size_for(uint8_t byte)
{
	return 1 + (size_t)byte * byte * 2;
}

static void fill(struct record **record, uint64_t id, uint8_t byte)
{
	static uint8_t bytes[1 << 17];

	memset(bytes, byte, size_for(byte));
	record_write(record, RECORD_NODE, id, bytes, size_for(byte));
}

static void write_all(int byte)
{
	for (uint64_t id = 1; id <= RECORDS; id++)
		fill(&(struct record *){ NULL }, id, byte);
}

static void check_and_rewrite(int microseconds)
{
	g_autoptr(GPtrArray) records = records_take(RECORD_NODE);
	timer_t timer;

	g_assert_cmpuint(records->len, ==, RECORDS);
	for (unsigned i = 0; i < RECORDS; i++) {
		const uint8_t *bytes = record_data(records->pdata[i]);
		size_t size = record_size(records->pdata[i]);

		g_assert_cmpuint(record_id(records->pdata[i]), ==, i + 1);
		g_assert_cmpuint(size, ==, size_for(bytes[0]));
		g_assert_cmpmem(bytes, size - 1, bytes + 1, size - 1);
	}

	timer_create(CLOCK_MONOTONIC,
		     &(struct sigevent){ .sigev_notify = SIGEV_SIGNAL,
					 .sigev_signo = SIGKILL },
		     &timer);
	timer_settime(timer, 0,
		      &(struct itimerspec){ .it_value.tv_nsec =
						    microseconds * 1000L },
		      NULL);
	for (unsigned turn = microseconds;; turn++)
		fill((struct record **)&records->pdata[turn % RECORDS], 0,
		     turn * 7);
}

static void test_whole_after_any_death(void)
{
	struct state *state = state_new(NULL);

	run_and_die(state, write_all, 1);
	for (int i = 0; i < 200; i++)
		run_and_die(state, check_and_rewrite,
			    g_test_rand_int_range(1, 500));
	state_free(state);
}

static void keep_two_files(int unused G_GNUC_UNUSED)
{
	for (uint64_t id = 1; id <= 2; id++) {
		struct record *record = NULL;
		autofd int fd = memfd_create("file", 0);

		g_assert_true(fd_write_all(fd, &id, sizeof(id)));
		record_write(&record, RECORD_FILE, id, NULL, 0);
		record_keep_fd(record, fd);
	}
}

static void read_file(int id)
{
	struct record *record = record_take(RECORD_FILE, id);
	autofd int fd = record_take_fd(record);
	uint64_t content = 0;

	g_assert_cmpint(pread(fd, &content, sizeof(content), 0), >, 0);
	g_assert_cmpuint(content, ==, id);
}

static void miss_file(int id)
{
	g_assert_null(record_take(RECORD_FILE, id));
}

static void test_only_what_is_taken_stays(void)
{
	struct state *state = state_new(NULL);

	run_and_die(state, keep_two_files, 0);
	run_and_die(state, read_file, 1);

	g_assert_true(state_attach(state, NULL));
	read_file(2);
	state_end_restore(state);
	state_detach();

	run_and_die(state, miss_file, 1);
	state_free(state);
}

/* A memory of this format, with one record, as a little-endian machine has it.
 */
static int released_memory(uint8_t format)
{
	uint8_t bytes[96] = "chartfs\0"
			    "\1\0\0\0\0\0\0\0"
			    "\x60\0\0\0\0\0\0\0"
			    "\x09\0\0\0\0\0\0\0"
			    "\6\5\0\0"
			    "\5\0\0\0"
			    "\7\0\0\0\0\0\0\0"
			    "name";
	int fd = memfd_create("state", 0);

	bytes[8] = format;
	g_assert_true(fd_write_all(fd, bytes, sizeof(bytes)));
	return fd;
}

static void test_format_1_opens(void)
{
	autofd int fd = released_memory(1);

	g_assert_true(record_memory_check(fd, NULL));
	g_assert_true(record_memory_attach(fd, NULL, NULL));
	g_assert_cmpstr(record_data(record_take(RECORD_NAME, 7)), ==, "name");
	g_assert_cmpuint(record_new_id(), ==, 10);
	record_memory_detach();
}

static void test_later_format_is_refused(void)
{
	g_autoptr(GError) error = NULL;
	autofd int fd = released_memory(200);

	g_assert_false(record_memory_check(fd, &error));
	g_assert_nonnull(strstr(error->message, "has format 200"));
}

static void test_damage_is_refused(void)
{
	g_autoptr(GError) error = NULL;
	autofd int fd = released_memory(1);

	/* The block now claims to reach beyond the end. */
	g_assert_cmpint(pwrite(fd, "\7", 1, 32), ==, 1);
	g_assert_false(record_memory_attach(fd, NULL, &error));
	g_assert_cmpint(error->code, ==, CHARTFS_ERROR_CORRUPT);
	record_memory_detach();
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/records/whole-after-any-death",
			test_whole_after_any_death);
	g_test_add_func("/records/only-what-is-taken-stays",
			test_only_what_is_taken_stays);
	if (G_BYTE_ORDER == G_LITTLE_ENDIAN) {
		g_test_add_func("/records/format-1-opens", test_format_1_opens);
		g_test_add_func("/records/later-format-is-refused",
				test_later_format_is_refused);
		g_test_add_func("/records/damage-is-refused",
				test_damage_is_refused);
	}
	return g_test_run();
}
