#include "fs/fuse/journal.h"

#include "base/guard.h"
#include "base/log.h"
#include "fs/fuse/device.h"
#include "fs/state/record.h"

#include <errno.h>
#include <linux/fuse.h>
#include <stdatomic.h>
#include <sys/uio.h>
#include <unistd.h>

/* A request is taken for the cause of the crashes if it was running in more. */
#define MAX_CRASHES 5

/* The same for one that was parked: what it waits for may be the cause. */
#define MAX_REPLAYS 50

/* The layout of a RECORD_BUFFER, and of a RECORD_REQUEST. */
struct entry {
	uint64_t note;
	uint32_t crashes; /* since it was last parked */
	uint32_t replays;
	union {
		struct fuse_in_header request;
		/* A RECORD_REQUEST ends with the request's arguments. */
		char bytes[JOURNAL_BUFFER_SIZE];
	};
};

struct journal_buffer {
	struct entry entry;
};

/* The request that a thread is running. */
struct running {
	struct entry *entry; /* NULL once it has been answered */
	uint64_t id;
	bool is_replay;
};

static _Thread_local struct running running;
static _Thread_local uint64_t current;

static struct {
	struct fuse_session *session;
	int connection;
	atomic_bool withholds_answers;

	GMutex lock; /* guards the rest */
	GQueue spare_buffers;
	GTree *waiting; /* struct record *, of requests that have no buffer */
} journal;

static size_t entry_size(const struct entry *entry)
{
	return offsetof(struct entry, request) + entry->request.len;
}

static int compare_ids(const void *a, const void *b, void *data G_GNUC_UNUSED)
{
	uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

	return (first > second) - (first < second);
}

static void add_waiting_locked(struct record *record)
{
	struct entry *entry = record_data(record);

	g_tree_insert(journal.waiting, &entry->request.unique, record);
}

static void remove_waiting(uint64_t id)
{
	guard(&journal.lock);
	g_tree_remove(journal.waiting, &id);
}

/* Copies a request out of its buffer. */
static void keep(const struct entry *entry)
{
	struct record *record = NULL;

	guard(&journal.lock);
	if (!g_tree_lookup(journal.waiting, &entry->request.unique))
		record_write(&record, RECORD_REQUEST, entry->request.unique,
			     entry, entry_size(entry));
	if (record)
		add_waiting_locked(record);
}

static ssize_t write_answer(int fd, struct iovec *parts, int count,
			    void *filesystem G_GNUC_UNUSED)
{
	const struct fuse_out_header *header = parts->iov_base;
	if (journal.withholds_answers)
		return header->len;

	uint64_t id = header->unique;
	ssize_t written = writev(fd, parts, count);
	int cause = errno;

	if (id == running.id)
		running.entry = NULL;
	/* A notification has no id. */
	if (id && (id != running.id || running.is_replay))
		remove_waiting(id);
	errno = cause;
	return written;
}

static ssize_t read_request(int fd, void *bytes, size_t size,
			    void *filesystem G_GNUC_UNUSED)
{
	return read(fd, bytes, size);
}

bool journal_open(struct fuse_session *session, int connection)
{
	static const struct fuse_custom_io io = { .writev = write_answer,
						  .read = read_request };

	journal.session = session;
	journal.connection = connection;
	journal.waiting =
		g_tree_new_full(compare_ids, NULL, NULL, record_destroy);
	return fuse_session_custom_io(session, &io, connection) == 0;
}

void journal_withhold_answers(void)
{
	journal.withholds_answers = true;
}

void journal_close(void)
{
	g_clear_pointer(&journal.waiting, g_tree_unref);
	g_queue_clear(&journal.spare_buffers);
}

struct journal_buffer *journal_borrow(void)
{
	guard(&journal.lock);
	if (!g_queue_is_empty(&journal.spare_buffers))
		return g_queue_pop_head(&journal.spare_buffers);

	/*
	 * This touches every page. The kernel would fail a request if it had to
	 * bring a page in for a process that is being killed.
	 */
	struct record *record = NULL;
	record_write(&record, RECORD_BUFFER, 0, NULL, sizeof(struct entry));
	return record ? record_data(record) : NULL;
}

void journal_return(struct journal_buffer *buffer)
{
	guard(&journal.lock);
	g_queue_push_head(&journal.spare_buffers, buffer);
}

bool journal_read(struct journal_buffer *buffer)
{
	buffer->entry.note = 0;

	ssize_t size = read(journal.connection, buffer->entry.bytes,
			    JOURNAL_BUFFER_SIZE);
	if (size == 0)
		errno = ENODEV;
	return size > 0;
}

static bool needs_answer(const struct fuse_in_header *request)
{
	return request->opcode != FUSE_FORGET &&
	       request->opcode != FUSE_BATCH_FORGET &&
	       request->opcode != FUSE_INTERRUPT;
}

/* Returns whether the request has been answered on this thread. */
static bool run(struct entry *entry, struct fuse_in_header *request,
		bool is_replay)
{
	const struct fuse_buf buffer = { .mem = request, .size = request->len };

	running = (struct running){ entry, request->unique, is_replay };
	current = request->unique;
	fuse_session_process_buf(journal.session, &buffer);
	current = 0;

	bool answered = !running.entry;
	running = (struct running){ 0 };
	return answered;
}

void journal_run(struct journal_buffer *buffer)
{
	struct entry *entry = &buffer->entry;
	if (run(entry, &entry->request, false) ||
	    !needs_answer(&entry->request))
		return;

	/* Another thread may have answered before there was a record to drop.
	 */
	keep(entry);
	if (!journal_is_unanswered(entry->request.unique))
		remove_waiting(entry->request.unique);
}

/* Gathers the unanswered requests in journal.waiting. */
static void find_unanswered(void)
{
	g_autoptr(GPtrArray) requests = records_take(RECORD_REQUEST);
	g_autoptr(GPtrArray) buffers = records_take(RECORD_BUFFER);

	for (unsigned i = 0; i < requests->len; i++) {
		struct record *record = requests->pdata[i];

		if (journal_is_unanswered(record_id(record)))
			add_waiting_locked(record);
		else
			record_drop(&record);
	}
	for (unsigned i = 0; i < buffers->len; i++) {
		struct record *record = buffers->pdata[i];
		const struct entry *entry = record_data(record);

		if (needs_answer(&entry->request) &&
		    journal_is_unanswered(entry->request.unique))
			keep(entry);
		record_drop(&record);
	}
}

/* The record goes with the answer, which any thread may give once it is parked.
 */
static void replay(struct entry *entry)
{
	g_autofree struct fuse_in_header *request =
		g_memdup2(entry->bytes, entry->request.len);
	uint64_t id = request->unique;

	if (++entry->crashes > MAX_CRASHES || ++entry->replays > MAX_REPLAYS) {
		log_error("failing a request of type %u, which keeps crashing "
			  "the filesystem process",
			  request->opcode);
		device_refuse(journal.connection, id, EIO);
		remove_waiting(id);
	} else if (!run(entry, request, true)) {
		guard(&journal.lock);
		if (g_tree_lookup(journal.waiting, &id))
			entry->crashes = 0;
	}
}

static gboolean add_entry(void *id G_GNUC_UNUSED, void *record, void *entries)
{
	g_ptr_array_add(entries, record_data(record));
	return false;
}

void journal_replay(void)
{
	g_autoptr(GPtrArray) entries = g_ptr_array_new();

	find_unanswered();
	g_tree_foreach(journal.waiting, add_entry, entries);
	if (entries->len > 0)
		log_info("resuming %u requests", entries->len);
	for (unsigned i = 0; i < entries->len; i++)
		replay(entries->pdata[i]);
}

uint64_t journal_current(void)
{
	return current;
}

void journal_set_current(uint64_t id)
{
	current = id;
}

bool journal_is_unanswered(uint64_t id)
{
	return device_awaits(journal.connection, id);
}

bool journal_is_replay(void)
{
	return running.is_replay;
}

uint64_t journal_note(uint64_t fact)
{
	if (!running.entry)
		return fact;
	if (!running.entry->note)
		running.entry->note = fact;
	return running.entry->note;
}
