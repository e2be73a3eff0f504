#include "fs/fuse/slot_private.h"

#include "base/error.h"
#include "base/guard.h"
#include "base/path.h"
#include "base/timing.h"

#include <errno.h>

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

	slot_content_drop_records(content);
	g_free(content->identity);
	g_ptr_array_unref(content->charts);
	if (content->data)
		content->free_data(content->data);
}

void slot_content_unref(struct slot_content *content)
{
	g_atomic_rc_box_release_full(content, content_clear);
}

static void slot_clear(void *data)
{
	struct slot *slot = data;

	record_drop(&slot->record);
	record_drop(&slot->subject_record);
	g_free(slot->path);
	slot->table->type->free_subject(slot->subject);
	g_clear_pointer(&slot->content, slot_content_unref);
	g_array_unref(slot->readers);
	g_free(slot->evicted_identity);
	g_clear_pointer(&slot->fetching, g_atomic_rc_box_release);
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
	slots->max_charts = eviction_bound();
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

struct slot *slot_new(struct slots *slots, const char *path, void *subject)
{
	struct slot *slot = g_atomic_rc_box_new0(struct slot);

	slot->table = slots;
	slot->path = g_strdup(path);
	slot->subject = subject;
	slot->readers = readers_new();
	return slot;
}

void slots_insert_locked(struct slots *slots, struct slot *slot)
{
	g_hash_table_replace(slots->by_path, slot->path, slot);
	g_ptr_array_add(slots->all, slot);
	slots->charts += eviction_weight(slot);
}

struct slot *slots_get(struct slots *slots, const char *path, void *subject)
{
	guard(&slots->lock);
	struct slot *slot = find_locked(slots, path, subject);

	if (slot) {
		slots->type->free_subject(subject);
	} else {
		slot = slot_new(slots, path, subject);
		slot->generation = record_new_id();
		slots_insert_locked(slots, slot);
		slot_save(slot);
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

		if (slot->failure && path_contains(path, slot->path)) {
			slot->backoff_end = 0;
			slot_save(slot);
		}
	}
}

static struct slot_content *find_content(const struct slot *slot,
					 uint64_t generation)
{
	return slot->generation == generation
		       ? slot->content
		       : readers_content(slot, generation);
}

void slots_drop_reader(struct slots *slots, const char *path, pid_t process)
{
	guard(&slots->lock);
	struct slot *slot = g_hash_table_lookup(slots->by_path, path);

	if (slot)
		readers_remove(slot, process);
	for (GList *link = slots->evicted.head; link; link = link->next)
		if (g_str_equal(((struct slot *)link->data)->path, path))
			readers_remove(link->data, process);
}

static bool is_refusal(const struct slot_content *content)
{
	return content && g_str_has_prefix(content->identity, SLOT_REFUSAL);
}

static bool is_checked(const struct slot *slot)
{
	const struct slots *slots = slot->table;

	return slots->type->is_checked &&
	       slots->type->is_checked(slot->subject, slots->engine);
}

void slots_drop_checked(struct slots *slots, const char *path, pid_t process)
{
	guard(&slots->lock);
	struct slot *slot = g_hash_table_lookup(slots->by_path, path);
	const struct reader *reader = slot ? readers_find(slot, process) : NULL;

	if (reader && (is_refusal(reader->content) || is_checked(slot)))
		readers_remove(slot, process);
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

void slots_drop_locked(struct slots *slots, unsigned index)
{
	struct slot *slot = slots->all->pdata[index];

	slots->charts -= eviction_weight(slot);
	/* The kernel may keep nodes that refer to it for any length of time. */
	g_clear_pointer(&slot->content, slot_content_unref);
	for (unsigned i = 0; i < slot->readers->len; i++)
		g_clear_pointer(&reader_at(slot, i)->content,
				slot_content_unref);
	slot->generation = 0;
	slot_save(slot);
	if (g_hash_table_lookup(slots->by_path, slot->path) == slot)
		g_hash_table_remove(slots->by_path, slot->path);
	g_ptr_array_remove_index_fast(slots->all, index);
}

static bool has_served_reader(const struct slot *slot, bool builds_only)
{
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->content &&
		    (reader_at(slot, i)->is_build || !builds_only))
			return true;
	return false;
}

/*
 * Ends a fetch that has failed, unless a build is reading the slot: the tool's
 * own pull would put other content under it. Returns the latch to open, if any.
 */
static struct latch *try_fail_locked(struct slot *slot, int64_t now)
{
	if (!slot->held_failure || has_served_reader(slot, true))
		return NULL;
	slot->failure = slot->held_failure;
	slot->held_failure = 0;
	slot->backoff_end = now + slot->backoff;
	slot_save(slot);
	return g_steal_pointer(&slot->fetching);
}

/* Takes latch. Call this without the lock. */
static void wake(void *latch, void *slots)
{
	parking_open(((struct slots *)slots)->parking, latch);
	g_atomic_rc_box_release(latch);
}

/* Forgets the readers that have gone, and ends the waits for them. */
static void sweep_readers(struct slots *slots)
{
	g_autoptr(GPtrArray) latches = g_ptr_array_new();
	int64_t now = g_get_monotonic_time();

	g_mutex_lock(&slots->lock);
	for (unsigned i = 0; i < slots->all->len; i++) {
		readers_prune(slots->all->pdata[i], now);

		struct latch *latch =
			try_fail_locked(slots->all->pdata[i], now);
		if (latch)
			g_ptr_array_add(latches, latch);
	}
	g_mutex_unlock(&slots->lock);
	g_ptr_array_foreach(latches, wake, slots);
}

bool slots_sweep(struct slots *slots)
{
	sweep_readers(slots);

	g_autoptr(GHashTable) busy = g_hash_table_new(NULL, NULL);
	int64_t now = g_get_monotonic_time();
	bool released = false;

	guard(&slots->lock);
	for (unsigned i = 0; i < slots->all->len; i++) {
		struct slot *slot = slots->all->pdata[i];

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
			slots_drop_locked(slots, i);
		}
	}
	return released;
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
		slot->generation = record_new_id();
	slot->table->charts -= eviction_weight(slot);
	slot->content = keeps_old ? old : content;
	slot->table->charts += eviction_weight(slot);
	set_in_use(slot, true, NULL);
	return keeps_old ? content : old;
}

/* Whether the fetch failed for want of an answer, and not because of one. */
static bool is_outage(const GError *error)
{
	return error_is(error, CHARTFS_ERROR_TIMEOUT) ||
	       error_is(error, CHARTFS_ERROR_UNAVAILABLE);
}

static bool would_mix(struct slot *slot, const struct slot_content *content)
{
	guard(&slot->table->lock);
	return eviction_would_mix(slot, content);
}

/* In an outage, shows those who wait what others are reading, if there are any.
 */
static bool ride_out(struct slot *slot, const GError *error)
{
	guard(&slot->table->lock);
	if (!is_outage(error) || !has_served_reader(slot, false))
		return false;
	readers_show_latest(slot, INT64_MAX);
	return true;
}

void slot_finish(struct slot *slot, struct slot_content *content,
		 const GError *error)
{
	struct slots *slots = slot->table;
	g_autoptr(slot_content_t) unused G_GNUC_UNUSED = NULL;
	g_autoptr(GError) changed = NULL;
	int64_t now = g_get_monotonic_time();

	if (content && would_mix(slot, content)) {
		g_clear_pointer(&content, slot_content_unref);
		error_set(&changed, CHARTFS_ERROR_UNAVAILABLE,
			  "the content has changed under a reader");
		error = changed;
	}

	bool failed = !content && !ride_out(slot, error);
	if (failed && slots->type->refuse)
		content = slots->type->refuse(slot->subject, slots->engine,
					      error);

	g_mutex_lock(&slots->lock);
	slot->touched = now;
	if (content) {
		unused = install_locked(slot, content);
		readers_show_latest(slot, slot->fetch_not_before);
		eviction_run(slots, slot);
	} else if (failed) {
		slot->held_failure = errno_of(error);
		slot->backoff =
			slots->type->backoff(error, now - slot->fetch_started);
		readers_prune(slot, now);
	}

	struct latch *latch = slot->held_failure
				      ? try_fail_locked(slot, now)
				      : g_steal_pointer(&slot->fetching);
	g_mutex_unlock(&slots->lock);

	if (latch)
		wake(latch, slots);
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
	const struct reader *reader = readers_find(slot, process);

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

	if (!slot->was_read) {
		slot->was_read = true;
		slot_save(slot);
	}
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
