/*
 * The dispatcher runs this program again as its worker. That fake worker does
 * what the text in each message says.
 */
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/timing.h"
#include "fetch/client/dispatcher.h"
#include "fetch/protocol/calls.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#define AMPLE SECONDS(20)
#define BRIEF MILLISECONDS(200)

/* Adds a byte to a file that outlives workers, and returns the new size. */
static off_t count_in(const char *path)
{
	autofd int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);

	g_assert_true(fd_write_all(fd, "x", 1));
	return lseek(fd, 0, SEEK_END);
}

static off_t crashes(void)
{
	struct stat status;

	g_assert_cmpint(stat(g_getenv("CRASHES"), &status), ==, 0);
	return status.st_size;
}

/* Reports progress for three times BRIEF. */
static void transfer_slowly(uint64_t id)
{
	struct message progress = MESSAGE_NEW(MESSAGE_PROGRESS);

	progress.id = id;
	for (int i = 0; i < 30; i++) {
		message_send(WORKER_FD, &progress);
		g_usleep(BRIEF / 10);
	}
}

static void obey(const char *order, uint64_t id, const char *settings)
{
	g_auto(message_t) reply = MESSAGE_NEW(MESSAGE_REPLY);
	g_autoptr(GError) error = NULL;

	if (g_str_has_prefix(order, "transfer"))
		transfer_slowly(id);
	if (g_str_has_suffix(order, "ignore"))
		return;
	/* This one is in flight until the worker has crashed twice. */
	if (g_str_equal(order, "bystander") && crashes() < 2)
		return;
	if (g_str_equal(order, "freeze"))
		raise(SIGSTOP);
	if (g_str_equal(order, "crash") || g_str_equal(order, "crash once"))
		if (count_in(g_getenv("CRASHES")) == 1 ||
		    g_str_equal(order, "crash"))
			_exit(7);
	if (g_str_equal(order, "refuse")) {
		error_set(&error, CHARTFS_ERROR_DENIED, "refused");
		message_send_error(WORKER_FD, id, error);
		return;
	}

	reply.id = id;
	reply.body = g_variant_ref_sink(
		g_str_equal(order, "pid")
			? g_variant_new_printf("%d", getpid())
			: g_variant_new_printf("%s with %s", order, settings));
	message_send(WORKER_FD, &reply);
}

static int play_worker(void)
{
	g_autofree char *settings = NULL;

	for (;;) {
		g_auto(message_t) message = MESSAGE_NEW(MESSAGE_PING);
		if (message_receive(WORKER_FD, &message) != RECEIVE_OK)
			return 0;

		const char *text =
			message.body ? g_variant_get_string(message.body, NULL)
				     : "ping";
		if (message.kind == MESSAGE_SETTINGS) {
			g_free(settings);
			settings = g_strdup(text);
		} else {
			obey(text, message.id, settings);
		}
	}
}

struct fixture {
	struct dispatcher *dispatcher;
	char *crashes;
	GAsyncQueue *answers; /* each reply's text, or "CODE: MESSAGE" */
	GAsyncQueue *unblock;
};

static void set_up(struct fixture *f, const void *slow_transfers)
{
	close(g_file_open_tmp(NULL, &f->crashes, NULL));
	g_setenv("CRASHES", f->crashes, true);
	f->answers = g_async_queue_new_full(g_free);
	f->unblock = g_async_queue_new();
	f->dispatcher = dispatcher_new(g_variant_new_string("first"),
				       GPOINTER_TO_INT(slow_transfers), NULL);
	g_assert_nonnull(f->dispatcher);
}

static void tear_down(struct fixture *f, const void *unused G_GNUC_UNUSED)
{
	g_clear_pointer(&f->dispatcher, dispatcher_free);

	/* No callback was called twice. */
	g_assert_cmpint(g_async_queue_length(f->answers), ==, 0);
	g_async_queue_unref(f->answers);
	g_async_queue_unref(f->unblock);
	unlink(f->crashes);
	g_free(f->crashes);
}

static void record(struct message *reply, const GError *error, void *data)
{
	struct fixture *f = data;

	g_assert_true(!reply != !error);
	g_async_queue_push(f->answers,
			   reply ? g_variant_dup_string(reply->body, NULL)
				 : g_strdup_printf("%s: %s",
						   error_code_name(error->code),
						   error->message));
}

static void submit(struct fixture *f, const char *order, int64_t timeout,
		   reply_callback *done)
{
	dispatcher_submit(f->dispatcher, MESSAGE_CALL,
			  g_variant_new_string(order), timeout, done, f);
}

static void expect(struct fixture *f, const char *wanted)
{
	g_autofree char *answer = g_async_queue_timeout_pop(f->answers, AMPLE);

	g_assert_cmpstr(answer, ==, wanted);
}

static void ask(struct fixture *f, const char *order, const char *wanted)
{
	submit(f, order, AMPLE, record);
	expect(f, wanted);
}

static void time_out(struct fixture *f, const char *order)
{
	int64_t start = g_get_monotonic_time();

	submit(f, order, BRIEF, record);
	expect(f, "timeout: no answer within the deadline of 0.2s");
	g_assert_cmpint(g_get_monotonic_time() - start, >=, BRIEF);
}

static int worker_pid(struct fixture *f)
{
	submit(f, "pid", AMPLE, record);
	g_autofree char *text = g_async_queue_pop(f->answers);
	int pid = (int)g_ascii_strtoll(text, NULL, 10);

	g_assert_cmpint(pid, >, 0);
	return pid;
}

static void assert_crashes(const struct fixture *f, off_t wanted)
{
	g_assert_cmpint(count_in(f->crashes) - 1, ==, wanted);
}

static void test_replies(struct fixture *f, const void *unused G_GNUC_UNUSED)
{
	g_autofree char *large = g_strnfill(1 << 20, 'x');
	g_autofree char *echo = g_strconcat(large, " with first", NULL);

	ask(f, "hello", "hello with first");
	ask(f, "refuse", "denied: refused");
	ask(f, large, echo);
}

static void test_retry(struct fixture *f, const void *unused G_GNUC_UNUSED)
{
	ask(f, "crash once", "crash once with first");
	assert_crashes(f, 2);
}

static void test_one_retry(struct fixture *f, const void *unused G_GNUC_UNUSED)
{
	ask(f, "crash",
	    "unavailable: the worker exited with status 7, and not for the first time");
	assert_crashes(f, 2);
	ask(f, "hello", "hello with first");
}

static void test_bystanders(struct fixture *f, const void *unused G_GNUC_UNUSED)
{
	unsigned served = 0;

	submit(f, "bystander", AMPLE, record);
	submit(f, "crash", AMPLE, record);
	submit(f, "bystander", AMPLE, record);
	for (int i = 0; i < 3; i++) {
		g_autofree char *answer = g_async_queue_pop(f->answers);

		if (g_str_equal(answer, "bystander with first"))
			served++;
		else
			g_assert_cmpstr(
				answer, ==,
				"unavailable: the worker exited with status 7, and not for the first time");
	}
	g_assert_cmpuint(served, ==, 2);
}

static void test_stalled_bystander(struct fixture *f,
				   const void *unused G_GNUC_UNUSED)
{
	submit(f, "ignore", AMPLE, record);
	ask(f, "crash",
	    "unavailable: the worker exited with status 7, and not for the first time");
	ask(f, "hello", "hello with first");
	g_clear_pointer(&f->dispatcher, dispatcher_free);
	expect(f, "unavailable: chartfs is stopping");
}

static void test_wait_ends(struct fixture *f, const void *unused G_GNUC_UNUSED)
{
	worker_pid(f);
	submit(f, "transfer", 2 * BRIEF, record);
	expect(f,
	       "timeout: no answer within the deadline of 0.4s; the transfer is still under way");
}

static void test_wait_goes_on(struct fixture *f,
			      const void *unused G_GNUC_UNUSED)
{
	worker_pid(f);
	submit(f, "transfer", 2 * BRIEF, record);
	expect(f, "transfer with first");

	/* Once the reports stop, the wait ends after all. */
	submit(f, "transfer, then ignore", 2 * BRIEF, record);
	expect(f, "timeout: no answer within the deadline of 0.4s");
}

static void test_deadline(struct fixture *f, const void *unused G_GNUC_UNUSED)
{
	int pid = worker_pid(f);

	/* A worker that answers pings is kept while others wait for it. */
	submit(f, "ignore", SECONDS(2), record);
	time_out(f, "ignore");
	g_usleep(PING_TIMEOUT + BRIEF);
	g_assert_cmpint(worker_pid(f), ==, pid);
	expect(f, "timeout: no answer within the deadline of 2s");
}

static void test_stuck(struct fixture *f, const void *unused G_GNUC_UNUSED)
{
	int pid = worker_pid(f);

	time_out(f, "freeze");
	g_assert_cmpint(worker_pid(f), !=, pid);

	g_clear_pointer(&f->dispatcher, dispatcher_free);
	g_assert_cmpint(kill(pid, 0), ==, -1);
}

static void test_reconfigure(struct fixture *f,
			     const void *unused G_GNUC_UNUSED)
{
	ask(f, "hello", "hello with first");
	for (int i = 0; i < 100; i++) {
		g_autofree char *wanted = g_strdup_printf("hello with %d", i);

		dispatcher_reconfigure(f->dispatcher,
				       g_variant_new_printf("%d", i));
		ask(f, "hello", wanted);
	}
	ask(f, "crash once", "crash once with 99");
}

static void record_and_resubmit(struct message *reply, const GError *error,
				void *data)
{
	record(reply, error, data);
	submit(data, "hello", AMPLE, record);
}

static void test_shutdown(struct fixture *f, const void *unused G_GNUC_UNUSED)
{
	submit(f, "ignore", AMPLE, record_and_resubmit);
	ask(f, "hello", "hello with first");
	dispatcher_free(f->dispatcher);
	f->dispatcher = NULL;

	g_assert_cmpint(g_async_queue_length(f->answers), ==, 2);
	expect(f, "unavailable: chartfs is stopping");
	expect(f, "unavailable: chartfs is stopping");
}

static void record_and_block(struct message *reply, const GError *error,
			     void *data)
{
	struct fixture *f = data;

	record(reply, error, f);
	g_async_queue_pop(f->unblock);
}

static void test_blocked(struct fixture *f, const void *unused G_GNUC_UNUSED)
{
	int pid = worker_pid(f);

	submit(f, "hello", AMPLE, record_and_block);
	expect(f, "hello with first");
	submit(f, "refuse", AMPLE, record_and_block);
	expect(f, "denied: refused");

	time_out(f, "freeze");
	g_assert_cmpint(worker_pid(f), !=, pid);
	g_async_queue_push(f->unblock, f);
	g_async_queue_push(f->unblock, f);
}

static void add(const char *path, void (*test)(struct fixture *, const void *))
{
	g_test_add(path, struct fixture, NULL, set_up, test, tear_down);
}

int main(int argc, char **argv)
{
	if (g_str_equal(argv[0], WORKER_NAME))
		return play_worker();

	alarm(120);
	g_test_init(&argc, &argv, NULL);
	log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_PLAIN);
	add("/dispatcher/replies", test_replies);
	add("/dispatcher/retries-after-a-crash", test_retry);
	add("/dispatcher/retries-only-once", test_one_retry);
	add("/dispatcher/retries-bystanders", test_bystanders);
	add("/dispatcher/spares-a-stalled-bystander", test_stalled_bystander);
	add("/dispatcher/progress-leaves-a-builds-deadline", test_wait_ends);
	g_test_add("/dispatcher/progress-prolongs-a-patient-wait",
		   struct fixture, GINT_TO_POINTER(SLOW_TRANSFERS_AWAIT),
		   set_up, test_wait_goes_on, tear_down);
	add("/dispatcher/deadline", test_deadline);
	add("/dispatcher/replaces-a-stuck-worker", test_stuck);
	add("/dispatcher/reconfigure", test_reconfigure);
	add("/dispatcher/shutdown", test_shutdown);
	add("/dispatcher/blocked-callbacks", test_blocked);
	return g_test_run();
}
