/*
 * Most requests take a few microseconds, and waking a sleeping thread takes
 * longer than that. So one thread, the reader, answers them all, and polls for
 * a moment after each instead of sleeping. A second, the watcher, checks
 * once a tick. If the reader is blocked or requests are queueing, it starts to
 * serve too, and one of the sleepers becomes the watcher. Whoever finds the
 * queue empty while another is the reader goes back to sleep.
 */
#include "fs/server/loop.h"

#include "base/error.h"
#include "base/guard.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fs/fuse/device.h"
#include "fs/fuse/journal.h"
#include "fs/state/record.h"

#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define THREADS 16

/* The watcher pauses after this many ticks without a request. */
#define IDLE_TICKS 20

/* After polling has found nothing, it is skipped up to this many times. */
#define MAX_SPIN_BACKOFF 256

struct loop {
	int fd;
	int ended_fd;
	bool may_spin;
	GThread *threads[THREADS];

	_Atomic bool ended;
	_Atomic int failure;	     /* an errno, or 0 */
	_Atomic unsigned served;     /* counts requests as they start */
	_Atomic bool has_reader;     /* a thread waits for the next request */
	_Atomic bool watcher_paused; /* it must be woken for the next request */

	/* Only the reader uses these. */
	unsigned spin_backoff;
	unsigned spins_to_skip;

	GMutex watch; /* held by the watcher; the sleepers queue on it */
	GMutex lock;  /* orders changes of watcher_paused with waits on wake */
	GCond wake;
};

static void wake_watcher(struct loop *loop)
{
	guard(&loop->lock);
	loop->watcher_paused = false;
	g_cond_signal(&loop->wake);
}

static void end(struct loop *loop)
{
	loop->ended = true;
	eventfd_write(loop->ended_fd, 1);
	wake_watcher(loop);
}

/* Takes a request if one is queued. Never blocks. */
static bool receive(struct loop *loop, struct journal_buffer *buffer)
{
	if (journal_read(buffer))
		return true;

	int code = errno;
	if (code != EAGAIN && code != EINTR && code != ENOENT) {
		if (code != ENODEV && code != ECONNABORTED)
			loop->failure = code;
		end(loop);
	}
	return false;
}

/*
 * Polling wastes time when callers pause, or need this same processor. In both
 * cases it finds nothing, so each miss makes it rarer.
 */
static bool spin(struct loop *loop, struct journal_buffer *buffer)
{
	if (!loop->may_spin)
		return false;
	if (loop->spins_to_skip > 0) {
		loop->spins_to_skip--;
		return false;
	}

	int64_t deadline = g_get_monotonic_time() + REQUEST_SPIN;
	do {
		if (receive(loop, buffer)) {
			loop->spin_backoff /= 2;
			return true;
		}
	} while (g_get_monotonic_time() < deadline);

	loop->spins_to_skip = loop->spin_backoff;
	loop->spin_backoff = MIN(2 * loop->spin_backoff + 1, MAX_SPIN_BACKOFF);
	return false;
}

static bool sleep_for_request(struct loop *loop, struct journal_buffer *buffer)
{
	struct pollfd wanted[] = {
		{ .fd = loop->fd, .events = POLLIN },
		{ .fd = loop->ended_fd, .events = POLLIN },
	};

	while (!loop->ended)
		if (poll(wanted, G_N_ELEMENTS(wanted), -1) > 0 &&
		    receive(loop, buffer))
			return true;
	return false;
}

/* False if this thread is not needed. */
static bool next_request(struct loop *loop, struct journal_buffer *buffer)
{
	if (loop->ended)
		return false;
	if (receive(loop, buffer))
		return true;
	if (atomic_exchange(&loop->has_reader, true))
		return false;

	bool found = spin(loop, buffer) || sleep_for_request(loop, buffer);
	loop->has_reader = false;
	return found;
}

static void serve(struct loop *loop, struct journal_buffer *buffer)
{
	loop->served++;
	if (loop->watcher_paused)
		wake_watcher(loop);

	int64_t started = g_get_monotonic_time();
	metrics_add(METRIC_FUSE_REQUESTS, 1);
	journal_run(buffer);
	metrics_observe(HISTOGRAM_FUSE, g_get_monotonic_time() - started);
}

/* Returns when this thread is not needed. */
static void serve_all(struct loop *loop)
{
	struct journal_buffer *buffer = journal_borrow();
	if (!buffer)
		return;

	while (next_request(loop, buffer))
		serve(loop, buffer);
	journal_return(buffer);
}

/* Sleeps until a request is served after the one numbered seen. */
static void pause_watcher(struct loop *loop, unsigned seen)
{
	guard(&loop->lock);
	loop->watcher_paused = true;
	while (loop->watcher_paused && loop->served == seen && !loop->ended)
		g_cond_wait(&loop->wake, &loop->lock);
	loop->watcher_paused = false;
}

static bool has_queue(const struct loop *loop)
{
	struct pollfd wanted = { .fd = loop->fd, .events = POLLIN };

	return poll(&wanted, 1, 0) > 0;
}

/* Returns when another thread is needed to serve. */
static void watch(struct loop *loop)
{
	unsigned idle = 0;
	guard(&loop->watch);

	while (!loop->ended) {
		unsigned seen = loop->served;
		g_usleep(LOOP_WATCH_INTERVAL);

		bool moved = loop->served != seen;
		if (!loop->has_reader && (!moved || has_queue(loop)))
			return;

		idle = moved ? 0 : idle + 1;
		if (idle >= IDLE_TICKS && loop->has_reader)
			pause_watcher(loop, seen);
	}
}

static void *work(void *data)
{
	struct loop *loop = data;

	for (watch(loop); !loop->ended; watch(loop))
		serve_all(loop);
	return NULL;
}

static GBytes *read_handshake(int fd, GError **error)
{
	g_autofree struct fuse_in_header *request =
		g_malloc(JOURNAL_BUFFER_SIZE);
	ssize_t size =
		TEMP_FAILURE_RETRY(read(fd, request, JOURNAL_BUFFER_SIZE));

	if (size < (ssize_t)sizeof(*request))
		return fail_errno_null(error, "cannot read from the kernel");
	if (request->opcode != FUSE_INIT) {
		device_refuse(fd, request->unique, ENOTCONN);
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the descriptor has been served before; "
				 "mount a new one");
	}

	struct record *record = NULL;
	record_write(&record, RECORD_HANDSHAKE, 0, request, size);
	return g_bytes_new(request, size);
}

static GBytes *find_handshake(int fd, GError **error)
{
	g_autoptr(GPtrArray) records = records_take(RECORD_HANDSHAKE);

	return records->len ? g_bytes_new(record_data(records->pdata[0]),
					  record_size(records->pdata[0]))
			    : read_handshake(fd, error);
}

bool loop_handshake(struct fuse_session *session, GError **error)
{
	int fd = fuse_session_fd(session);

	if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		return fail_errno(error, "cannot set up the connection");

	g_autoptr(GBytes) request = find_handshake(fd, error);
	if (!request)
		return false;

	/* After a restart the kernel ignores our answer, having had one. */
	const struct fuse_buf buffer = {
		.mem = (void *)g_bytes_get_data(request, NULL),
		.size = g_bytes_get_size(request),
	};
	fuse_session_process_buf(session, &buffer);
	return !fuse_session_exited(session) ||
	       fail(error, CHARTFS_ERROR_UNAVAILABLE,
		    "this kernel's FUSE lacks something that chartfs needs");
}

static bool has_several_processors(void)
{
	cpu_set_t allowed;

	return sched_getaffinity(0, sizeof(allowed), &allowed) < 0 ||
	       CPU_COUNT(&allowed) > 1;
}

struct loop *loop_start(struct fuse_session *session, GError **error)
{
	/* Others may find no room for a buffer, but one thread always will. */
	struct journal_buffer *first = journal_borrow();
	if (!first)
		return fail_null(
			error, CHARTFS_ERROR_IO,
			"there is no memory for the kernel's requests");
	journal_return(first);

	int ended_fd = eventfd(0, EFD_CLOEXEC);
	if (ended_fd < 0)
		return fail_errno_null(error, "cannot create an eventfd");

	struct loop *loop = g_new0(struct loop, 1);
	loop->fd = fuse_session_fd(session);
	loop->ended_fd = ended_fd;
	loop->may_spin = has_several_processors();
	g_mutex_init(&loop->watch);
	g_mutex_init(&loop->lock);
	g_cond_init(&loop->wake);

	for (size_t i = 0; i < THREADS; i++) {
		loop->threads[i] =
			g_thread_try_new("request", work, loop, NULL);
		if (!loop->threads[i]) {
			loop_stop(loop, NULL);
			return fail_null(error, CHARTFS_ERROR_IO,
					 "cannot start %d threads", THREADS);
		}
	}
	return loop;
}

int loop_ended_fd(const struct loop *loop)
{
	return loop->ended_fd;
}

bool loop_stop(struct loop *loop, GError **error)
{
	end(loop);
	for (size_t i = 0; i < THREADS && loop->threads[i]; i++)
		g_thread_join(loop->threads[i]);

	int failure = loop->failure;
	close(loop->ended_fd);
	g_mutex_clear(&loop->watch);
	g_mutex_clear(&loop->lock);
	g_cond_clear(&loop->wake);
	g_free(loop);

	errno = failure;
	return !failure || fail_errno(error, "cannot read from the kernel");
}
