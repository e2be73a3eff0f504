#include "fs/fuse/slot.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/guard.h"
#include "base/path.h"
#include "base/timing.h"
#include "fs/fuse/caller.h"

#include <errno.h>

/* Bounds memory and scratch disk where descriptors are plentiful. */
#define MAX_CHARTS 1024
/* At most so many evicted slots are remembered for their readers' sake. */
#define MAX_EVICTED 1024

/*
 * A process that uses a slot. Tools hold no descriptor between files, so it
 * counts until it exits, or until it has been quiet for READER_TIMEOUT.
 */
struct reader {
	pid_t process; /* 0 stands for all that cannot be told apart */
	int64_t renewed;
	int64_t not_before; /* as in struct request */

	/* What it is shown. content is NULL while it waits for a fetch. */
	struct slot_content *content;
	uint64_t generation;
};

struct slots {
	const struct slot_type *type;
	struct engine *engine;
	struct parking *parking;
	unsigned max_charts;

	GMutex lock; /* guards the rest, and all that changes in a slot */
	GHashTable *by_path;
	GPtrArray *all; /* also those that a new subject has displaced */
	GQueue evicted; /* those that had readers then, the oldest first */
	uint64_t generations;
};

struct slot {
	struct slots *table;
	char *path;
	void *subject;

	struct slot_content *content; /* the latest */
	uint64_t generation;	/* 0 once the table has dropped the slot */
	struct latch *fetching; /* reference-counted; NULL unless under way */
	int64_t fetch_started;
	int64_t fetch_not_before;
	bool was_read;
	bool in_use; /* its charts may be marked so */
	int failure; /* an errno; a failed slot is replaced, never retried */
	int64_t backoff_end;
	GArray *readers;
	char *evicted_identity; /* of the content that its readers have seen */
	int open_files;
	int64_t touched;
};

struct slot_content *slot_content_new(const char *identity)
{
	struct slot_content *content = g_atomic_rc_box_new0(slot_content_t);

	content->identity = g_strdup(identity);
	content->charts =
		g_ptr_array_new_with_free_func((GDestroyNotify)chart_unref);
	return content;
}

static void content_clear(void *data)
{
	struct slot_content *content = data;

	g_free(content->identity);
	g_ptr_array_unref(content->charts);
	if (content->data)
		content->free_data(content->data);
}

void slot_content_unref(struct slot_content *content)
{
	g_atomic_rc_box_release_full(content, content_clear);
}

static void reader_clear(void *data)
{
	struct reader *reader = data;

	g_clear_pointer(&reader->content, slot_content_unref);
}

static void slot_clear(void *data)
{
	struct slot *slot = data;

	g_free(slot->path);
	slot->table->type->free_subject(slot->subject);
	g_clear_pointer(&slot->content, slot_content_unref);
	g_array_unref(slot->readers);
	g_free(slot->evicted_identity);
}

struct slot *slot_ref(struct slot *slot)
{
	return g_atomic_rc_box_acquire(slot);
}

void slot_unref(struct slot *slot)
{
	g_atomic_rc_box_release_full(slot, slot_clear);
}

const void *slot_subject(const struct slot *slot)
{
	return slot->subject;
}

struct slots *slots_new(const struct slot_type *type, struct engine *engine,
			struct parking *parking)
{
	struct slots *slots = g_new0(struct slots, 1);

	slots->type = type;
	slots->engine = engine;
	slots->parking = parking;
	/* With two descriptors to a chart, this is a quarter of them. */
	slots->max_charts = MIN(fd_limit() / 8, MAX_CHARTS);
	g_mutex_init(&slots->lock);
	slots->by_path = g_hash_table_new(g_str_hash, g_str_equal);
	slots->all = g_ptr_array_new_with_free_func((GDestroyNotify)slot_unref);
	return slots;
}

void slots_free(struct slots *slots)
{
	g_hash_table_unref(slots->by_path);
	g_ptr_array_unref(slots->all);
	g_queue_clear_full(&slots->evicted, (GDestroyNotify)slot_unref);
	g_mutex_clear(&slots->lock);
	g_free(slots);
}

static bool backoff_has_ended(const struct slot *slot)
{
	return slot->failure && g_get_monotonic_time() >= slot->backoff_end;
}

static struct slot *find_locked(struct slots *slots, const char *path,
				const void *subject)
{
	struct slot *slot = g_hash_table_lookup(slots->by_path, path);

	if (!slot || backoff_has_ended(slot))
		return NULL;
	return slots->type->same_subject(slot->subject, subject) ? slot : NULL;
}

struct slot *slots_get(struct slots *slots, const char *path, void *subject)
{
	guard(&slots->lock);
	struct slot *slot = find_locked(slots, path, subject);

	if (slot) {
		slots->type->free_subject(subject);
	} else {
		slot = g_atomic_rc_box_new0(struct slot);
		slot->table = slots;
		slot->path = g_strdup(path);
		slot->subject = subject;
		slot->generation = ++slots->generations;
		slot->readers =
			g_array_new(false, false, sizeof(struct reader));
		g_array_set_clear_func(slot->readers, reader_clear);
		g_hash_table_replace(slots->by_path, slot->path, slot);
		g_ptr_array_add(slots->all, slot);
	}
	slot->touched = g_get_monotonic_time();
	errno = slot->failure;
	return slot->failure ? NULL : slot_ref(slot);
}

enum slot_state slots_peek(struct slots *slots, const char *path,
			   const void *subject)
{
	guard(&slots->lock);
	const struct slot *slot = find_locked(slots, path, subject);

	if (slot && slot->failure)
		return SLOT_BACKING_OFF;
	return slot && slot->was_read ? SLOT_READ : SLOT_UNREAD;
}

void slots_clear_backoff(struct slots *slots, const char *path)
{
	guard(&slots->lock);
	for (unsigned i = 0; i < slots->all->len; i++) {
		struct slot *slot = slots->all->pdata[i];

		if (slot->failure && path_contains(path, slot->path))
			slot->backoff_end = 0;
	}
}

static struct reader *reader_at(const struct slot *slot, unsigned index)
{
	return &g_array_index(slot->readers, struct reader, index);
}

static void prune_readers(struct slot *slot, int64_t now)
{
	for (unsigned i = slot->readers->len; i-- > 0;)
		if (now - reader_at(slot, i)->renewed > READER_TIMEOUT ||
		    !process_may_be_running(reader_at(slot, i)->process))
			g_array_remove_index_fast(slot->readers, i);
}

static struct reader *find_reader(const struct slot *slot, pid_t process)
{
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->process == process)
			return reader_at(slot, i);
	return NULL;
}

/* A new reader starts out waiting. The result lasts until readers change. */
static struct reader *renew_reader(struct slot *slot, pid_t process,
				   int64_t not_before)
{
	int64_t now = g_get_monotonic_time();
	struct reader *reader = find_reader(slot, process);

	if (!reader) {
		const struct reader added = { .process = process,
					      .not_before = not_before };

		prune_readers(slot, now);
		g_array_append_val(slot->readers, added);
		reader = reader_at(slot, slot->readers->len - 1);
	}
	reader->renewed = now;
	return reader;
}

/* The content of a generation, if some reader is being shown that. */
static struct slot_content *find_shown(const struct slot *slot,
				       uint64_t generation)
{
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->generation == generation)
			return reader_at(slot, i)->content;
	return NULL;
}

static struct slot_content *find_content(const struct slot *slot,
					 uint64_t generation)
{
	return slot->generation == generation ? slot->content
					      : find_shown(slot, generation);
}

/* Ends a reader's wait, unless content is NULL. */
static void show(struct reader *reader, struct slot_content *content,
		 uint64_t generation)
{
	if (!content)
		return;
	reader->content = g_atomic_rc_box_acquire(content);
	reader->generation = generation;
}

static void drop_reader(struct slot *slot, pid_t process)
{
	for (unsigned i = slot->readers->len; i-- > 0;)
		if (reader_at(slot, i)->process == process)
			g_array_remove_index_fast(slot->readers, i);
}

void slots_drop_reader(struct slots *slots, const char *path, pid_t process)
{
	guard(&slots->lock);
	struct slot *slot = g_hash_table_lookup(slots->by_path, path);

	if (slot)
		drop_reader(slot, process);
	for (GList *link = slots->evicted.head; link; link = link->next)
		if (g_str_equal(((struct slot *)link->data)->path, path))
			drop_reader(link->data, process);
}

static bool is_busy(const struct slot *slot, int64_t now)
{
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->process ||
		    now - slot->touched < UNKNOWN_READER_IN_USE)
			return true;
	return slot->open_files > 0;
}

static bool is_idle(const struct slot *slot, int64_t now)
{
	if (slot->fetching || slot->open_files > 0)
		return false;
	return slot->failure ? backoff_has_ended(slot)
			     : now - slot->touched > READER_TIMEOUT;
}

/* Slots share charts, so those in spared, which may be NULL, are left alone. */
static void set_in_use(struct slot *slot, bool in_use, GHashTable *spared)
{
	const GPtrArray *charts = slot->content->charts;

	for (unsigned i = 0; i < charts->len; i++)
		if (!spared || !g_hash_table_contains(spared, charts->pdata[i]))
			chart_set_in_use(charts->pdata[i], in_use);
	slot->in_use = in_use;
}

static void drop_locked(struct slots *slots, unsigned index)
{
	struct slot *slot = slots->all->pdata[index];

	/* The kernel may keep nodes that refer to it for any length of time. */
	g_clear_pointer(&slot->content, slot_content_unref);
	for (unsigned i = 0; i < slot->readers->len; i++)
		reader_clear(reader_at(slot, i));
	slot->generation = 0;
	if (g_hash_table_lookup(slots->by_path, slot->path) == slot)
		g_hash_table_remove(slots->by_path, slot->path);
	g_ptr_array_remove_index_fast(slots->all, index);
}

static unsigned charts_held(const struct slot *slot)
{
	return slot->content ? MAX(slot->content->charts->len, 1) : 0;
}

static bool goes_before(const struct slot *a, const struct slot *b)
{
	if (!a->readers->len != !b->readers->len)
		return !a->readers->len;
	return a->touched < b->touched;
}

/* An earlier generation could not be fetched again. */
static bool shows_earlier(const struct slot *slot)
{
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->content &&
		    reader_at(slot, i)->generation != slot->generation)
			return true;
	return false;
}

static bool may_be_loading(const struct slot *slot)
{
	const struct slot_type *type = slot->table->type;

	return type->is_irreplaceable &&
	       type->is_irreplaceable(slot->subject) &&
	       g_get_monotonic_time() - slot->touched < LOAD_PAUSE;
}

/* Evicts one slot, other than spared, if the table holds too many charts. */
static bool evict_locked(struct slots *slots, const struct slot *spared)
{
	struct slot *victim = NULL;
	unsigned index = 0;
	unsigned held = 0;

	for (unsigned i = 0; i < slots->all->len; i++)
		held += charts_held(slots->all->pdata[i]);
	if (held <= slots->max_charts)
		return false;

	for (unsigned i = 0; i < slots->all->len; i++) {
		struct slot *slot = slots->all->pdata[i];

		if (held <= 2 * slots->max_charts && may_be_loading(slot))
			continue;
		if (slot != spared && charts_held(slot) && !slot->fetching &&
		    !slot->open_files && !shows_earlier(slot) &&
		    (!victim || goes_before(slot, victim))) {
			victim = slot;
			index = i;
		}
	}
	if (!victim)
		return false;

	if (victim->readers->len > 0 && victim->was_read) {
		victim->evicted_identity = g_strdup(victim->content->identity);
		g_queue_push_tail(&slots->evicted, slot_ref(victim));
	}
	if (slots->evicted.length > MIN(4 * slots->max_charts, MAX_EVICTED))
		slot_unref(g_queue_pop_head(&slots->evicted));
	drop_locked(slots, index);
	return true;
}

/* Whether slot replaces an evicted one whose readers have seen other content.
 */
static bool would_mix_locked(const struct slot *slot,
			     const struct slot_content *content)
{
	const struct slots *slots = slot->table;

	for (GList *link = slots->evicted.head; link; link = link->next) {
		struct slot *old = link->data;

		if (!g_str_equal(old->path, slot->path) ||
		    g_str_equal(old->evicted_identity, content->identity) ||
		    !slots->type->same_subject(old->subject, slot->subject))
			continue;
		prune_readers(old, g_get_monotonic_time());
		if (old->readers->len > 0)
			return true;
	}
	return false;
}

bool slots_sweep(struct slots *slots)
{
	g_autoptr(GHashTable) busy = g_hash_table_new(NULL, NULL);
	int64_t now = g_get_monotonic_time();
	bool released = false;

	guard(&slots->lock);
	for (unsigned i = 0; i < slots->all->len; i++) {
		struct slot *slot = slots->all->pdata[i];

		prune_readers(slot, now);
		if (!slot->content || !is_busy(slot, now))
			continue;
		for (unsigned j = 0; j < slot->content->charts->len; j++)
			g_hash_table_add(busy, slot->content->charts->pdata[j]);
	}
	for (unsigned i = slots->all->len; i-- > 0;) {
		struct slot *slot = slots->all->pdata[i];

		if (slot->in_use && !is_busy(slot, now)) {
			set_in_use(slot, false, busy);
			released = true;
		}
		if (is_idle(slot, now)) {
			/* Its data may hold a lease too, as a git tree does. */
			released |= slot->content && slot->content->data;
			drop_locked(slots, i);
		}
	}
	return released;
}

uint64_t slot_generation(struct slot *slot, pid_t process)
{
	guard(&slot->table->lock);
	const struct reader *reader = find_reader(slot, process);

	return reader && reader->content ? reader->generation
					 : slot->generation;
}

bool slot_is_uniform(struct slot *slot)
{
	guard(&slot->table->lock);
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->generation != slot->generation)
			return false;
	return true;
}

static bool join_locked(struct slot *slot, pid_t process, uint64_t generation)
{
	bool is_new = !find_reader(slot, process);
	struct reader *reader = renew_reader(slot, process, 0);

	if (is_new)
		show(reader, find_shown(slot, generation), generation);
	slot->touched = reader->renewed;
	return reader->content != NULL;
}

bool slot_add_reader(struct slot *slot, pid_t process)
{
	guard(&slot->table->lock);
	return join_locked(slot, process, slot->generation);
}

bool slot_join(struct slot *slot, pid_t process, uint64_t generation)
{
	guard(&slot->table->lock);
	return join_locked(slot, process, generation);
}

bool slot_add_build(struct slot *slot, pid_t process, int64_t not_before)
{
	guard(&slot->table->lock);
	const struct reader *reader = renew_reader(slot, process, not_before);

	slot->touched = reader->renewed;
	return reader->content != NULL;
}

void slot_keep(struct slot *slot, pid_t process)
{
	guard(&slot->table->lock);
	bool is_new = !find_reader(slot, process);
	struct reader *reader = renew_reader(slot, process, 0);

	if (is_new)
		show(reader, slot->content, slot->generation);
}

/* Says whether a fetch is needed, and if so marks it as under way. */
static bool begin_fetch_locked(struct slot *slot)
{
	if (slot->fetching || slot->failure || slot->generation == 0)
		return false;

	bool needed = slot->readers->len == 0;
	slot->fetch_not_before = 0;
	for (unsigned i = 0; i < slot->readers->len; i++) {
		const struct reader *reader = reader_at(slot, i);

		if (reader->content)
			continue;
		needed = true;
		slot->fetch_not_before =
			MAX(slot->fetch_not_before, reader->not_before);
	}
	if (needed) {
		slot->fetching = g_atomic_rc_box_new0(struct latch);
		slot->fetch_started = g_get_monotonic_time();
	}
	return needed;
}

bool slot_fetch(struct slot *slot)
{
	g_mutex_lock(&slot->table->lock);
	bool needed = begin_fetch_locked(slot);
	g_autofree char *known = needed && slot->content
					 ? g_strdup(slot->content->identity)
					 : NULL;
	g_mutex_unlock(&slot->table->lock);

	/* slot_finish() drops the reference. */
	if (needed)
		slot->table->type->fetch(slot_ref(slot), slot->table->engine,
					 known);
	return needed;
}

int64_t slot_not_before(struct slot *slot)
{
	guard(&slot->table->lock);
	return slot->fetch_not_before;
}

static int errno_of(const GError *error)
{
	if (error_is(error, CHARTFS_ERROR_NOT_FOUND) ||
	    error_is(error, CHARTFS_ERROR_INVALID))
		return ENOENT;
	if (error_is(error, CHARTFS_ERROR_TIMEOUT))
		return ETIMEDOUT;
	return error_is(error, CHARTFS_ERROR_DENIED) ? EACCES : EIO;
}

/* Returns the content that is no longer needed, if any. */
static struct slot_content *install_locked(struct slot *slot,
					   struct slot_content *content)
{
	struct slot_content *old = slot->content;
	bool same = old && g_str_equal(old->identity, content->identity);
	bool keeps_old = same && *content->identity;

	if (old && !same)
		slot->generation = ++slot->table->generations;
	slot->content = keeps_old ? old : content;
	set_in_use(slot, true, NULL);
	return keeps_old ? content : old;
}

/* A reader with a later not_before has to wait for another fetch. */
static void show_to_waiting(struct slot *slot, int64_t not_before)
{
	for (unsigned i = 0; i < slot->readers->len; i++) {
		struct reader *reader = reader_at(slot, i);

		if (!reader->content && reader->not_before <= not_before)
			show(reader, slot->content, slot->generation);
	}
}

static bool has_served_reader(const struct slot *slot)
{
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->content)
			return true;
	return false;
}

void slot_finish(struct slot *slot, struct slot_content *content,
		 const GError *error)
{
	struct slots *slots = slot->table;
	g_autoptr(slot_content_t) unused G_GNUC_UNUSED = NULL;
	g_autoptr(GError) changed = NULL;
	int64_t now = g_get_monotonic_time();

	g_mutex_lock(&slots->lock);
	struct latch *latch = g_steal_pointer(&slot->fetching);
	slot->touched = now;
	if (content && would_mix_locked(slot, content)) {
		unused = g_steal_pointer(&content);
		error_set(&changed, CHARTFS_ERROR_UNAVAILABLE,
			  "the content has changed under a reader");
		error = changed;
	}
	if (content) {
		unused = install_locked(slot, content);
		show_to_waiting(slot, slot->fetch_not_before);
		while (evict_locked(slots, slot))
			continue;
	} else if (has_served_reader(slot)) {
		/* A backoff would take the path from its readers. */
		show_to_waiting(slot, INT64_MAX);
	} else {
		slot->failure = errno_of(error);
		slot->backoff_end =
			now +
			slots->type->backoff(error, now - slot->fetch_started);
	}
	g_mutex_unlock(&slots->lock);

	parking_open(slots->parking, latch);
	g_atomic_rc_box_release(latch);
	slot_unref(slot);
}

/* A request that waits for a reader's content. Reference-counted. */
struct waiter {
	struct slot *slot;
	pid_t process;
	parking_resume *resume;
	void *data;
	GDestroyNotify destroy;
};

static void waiter_clear(void *data)
{
	struct waiter *waiter = data;

	if (waiter->destroy)
		waiter->destroy(waiter->data);
	slot_unref(waiter->slot);
}

static void waiter_unref(void *waiter)
{
	g_atomic_rc_box_release_full(waiter, waiter_clear);
}

static bool is_waiting_locked(const struct slot *slot, pid_t process)
{
	const struct reader *reader = find_reader(slot, process);

	if (slot->failure || slot->generation == 0)
		return false;
	return reader ? !reader->content : slot->fetching != NULL;
}

/* Runs again after each fetch, since that may have begun too early to count. */
static void resume_or_park(fuse_req_t req, void *data)
{
	struct waiter *waiter = data;
	struct slot *slot = waiter->slot;

	g_mutex_lock(&slot->table->lock);
	bool waits = is_waiting_locked(slot, waiter->process);
	struct latch *latch = waits && slot->fetching
				      ? g_atomic_rc_box_acquire(slot->fetching)
				      : NULL;
	g_mutex_unlock(&slot->table->lock);

	if (!waits) {
		waiter->resume(req, waiter->data);
	} else if (latch) {
		parking_wait(slot->table->parking, latch, req, resume_or_park,
			     g_atomic_rc_box_acquire(waiter), waiter_unref);
		g_atomic_rc_box_release(latch);
	} else {
		slot_fetch(slot);
		resume_or_park(req, waiter);
	}
}

void slot_wait(struct slot *slot, pid_t process, fuse_req_t req,
	       parking_resume *resume, void *data, GDestroyNotify destroy)
{
	struct waiter *waiter = g_atomic_rc_box_new(struct waiter);

	*waiter = (struct waiter){ slot_ref(slot), process, resume, data,
				   destroy };
	resume_or_park(req, waiter);
	waiter_unref(waiter);
}

int slot_failure(struct slot *slot)
{
	guard(&slot->table->lock);
	return slot->failure;
}

struct slot_content *slot_read(struct slot *slot, uint64_t generation)
{
	guard(&slot->table->lock);
	struct slot_content *content = find_content(slot, generation);
	if (!content)
		return NULL;

	slot->was_read = true;
	slot->touched = g_get_monotonic_time();
	if (!slot->in_use)
		set_in_use(slot, true, NULL);
	return g_atomic_rc_box_acquire(content);
}

bool slot_has_content(struct slot *slot, uint64_t generation)
{
	guard(&slot->table->lock);
	return find_content(slot, generation) != NULL;
}

void slot_count_open_files(struct slot *slot, int change)
{
	guard(&slot->table->lock);
	slot->open_files += change;
	slot->touched = g_get_monotonic_time();
}
