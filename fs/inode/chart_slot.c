#include "fs/inode/chart_slot.h"

#include "base/error.h"
#include "base/guard.h"
#include "base/metrics.h"
#include "base/path.h"
#include "base/timing.h"
#include "fs/inode/pending_fetch.h"

#include <string.h>

struct chart_slots {
	struct engine *engine;
	struct parking *parking;

	GMutex lock; /* guards the rest, and all that changes in a binding */
	GHashTable *by_path;
	GPtrArray *all; /* also those that a changed claim has displaced */
	uint64_t generations;
};

struct chart_slot {
	struct chart_slots *table;
	char *path;
	struct plan *plan;
	const struct chart_decl *decl;

	GPtrArray *charts;
	uint64_t generation;
	struct pending_fetch *pending; /* under way */
	int64_t started;
	bool confirmed;
	bool served;
	bool pinned; /* its charts may be marked as in use */
	bool failed;
	int64_t held_until;
	struct readers leases;
	int readers;
	int64_t touched;
};

static void chart_slot_clear(void *data)
{
	struct chart_slot *slot = data;

	g_free(slot->path);
	plan_unref(slot->plan);
	g_clear_pointer(&slot->charts, g_ptr_array_unref);
	readers_clear(&slot->leases);
}

struct chart_slot *chart_slot_ref(struct chart_slot *slot)
{
	return g_atomic_rc_box_acquire(slot);
}

void chart_slot_unref(struct chart_slot *slot)
{
	g_atomic_rc_box_release_full(slot, chart_slot_clear);
}

struct chart_slots *chart_slots_new(struct engine *engine,
				    struct parking *parking)
{
	struct chart_slots *slots = g_new0(struct chart_slots, 1);

	slots->engine = engine;
	slots->parking = parking;
	g_mutex_init(&slots->lock);
	slots->by_path = g_hash_table_new(g_str_hash, g_str_equal);
	slots->all = g_ptr_array_new_with_free_func(
		(GDestroyNotify)chart_slot_unref);
	return slots;
}

void chart_slots_free(struct chart_slots *slots)
{
	g_hash_table_unref(slots->by_path);
	g_ptr_array_unref(slots->all);
	g_mutex_clear(&slots->lock);
	g_free(slots);
}

static bool is_held(const struct chart_slot *slot)
{
	return slot->failed && g_get_monotonic_time() < slot->held_until;
}

static struct chart_slot *find_locked(struct chart_slots *slots,
				      const char *path, const struct plan *plan,
				      const struct chart_decl *decl)
{
	struct chart_slot *slot = g_hash_table_lookup(slots->by_path, path);

	if (!slot || !slot->decl != !decl || (slot->failed && !is_held(slot)))
		return NULL;
	if (decl ? decl == slot->decl || chart_decl_equivalent(decl, slot->decl)
		 : plan_equivalent(plan, slot->plan))
		return slot;
	return NULL;
}

struct chart_slot *chart_slots_get(struct chart_slots *slots, const char *path,
				   struct plan *plan,
				   const struct chart_decl *decl)
{
	guard(&slots->lock);
	struct chart_slot *slot = find_locked(slots, path, plan, decl);

	if (slot && slot->failed)
		return NULL;
	if (!slot) {
		slot = g_atomic_rc_box_new0(struct chart_slot);
		slot->table = slots;
		slot->path = g_strdup(path);
		slot->plan = plan_ref(plan);
		slot->decl = decl;
		slot->generation = ++slots->generations;
		g_hash_table_replace(slots->by_path, slot->path, slot);
		g_ptr_array_add(slots->all, slot);
	}
	slot->touched = g_get_monotonic_time();
	return chart_slot_ref(slot);
}

bool chart_slots_is_backing_off(struct chart_slots *slots, const char *path,
				const struct chart_decl *decl)
{
	guard(&slots->lock);
	const struct chart_slot *slot = find_locked(slots, path, NULL, decl);

	return slot && slot->failed;
}

bool chart_slots_is_served(struct chart_slots *slots, const char *path,
			   const struct chart_decl *decl)
{
	guard(&slots->lock);
	const struct chart_slot *slot = find_locked(slots, path, NULL, decl);

	return slot && !slot->failed && slot->served;
}

void chart_slots_clear_backoff(struct chart_slots *slots, const char *path)
{
	guard(&slots->lock);
	for (unsigned i = 0; i < slots->all->len; i++) {
		struct chart_slot *slot = slots->all->pdata[i];

		if (slot->failed && path_contains(path, slot->path))
			slot->held_until = 0;
	}
}

static bool is_busy(const struct chart_slot *slot, int64_t now)
{
	return slot->readers > 0 || readers_any_known(&slot->leases) ||
	       (readers_any(&slot->leases) &&
		now - slot->touched < UNKNOWN_READER_IN_USE);
}

static bool is_spent(const struct chart_slot *slot, int64_t now)
{
	if (slot->pending || slot->readers > 0)
		return false;
	return slot->failed ? !is_held(slot)
			    : now - slot->touched > READER_TIMEOUT;
}

static void pin(struct chart_slot *slot)
{
	for (unsigned i = 0; i < slot->charts->len; i++)
		chart_set_in_use(slot->charts->pdata[i], true);
	slot->pinned = true;
}

/* Bindings share charts, and another may still be using one. */
static void unpin(struct chart_slot *slot, GHashTable *busy)
{
	for (unsigned i = 0; i < slot->charts->len; i++)
		if (!g_hash_table_contains(busy, slot->charts->pdata[i]))
			chart_set_in_use(slot->charts->pdata[i], false);
	slot->pinned = false;
}

static void retire_locked(struct chart_slots *slots, unsigned index)
{
	struct chart_slot *slot = slots->all->pdata[index];

	/* The kernel may keep nodes that refer to it for any length of time. */
	g_clear_pointer(&slot->charts, g_ptr_array_unref);
	slot->generation = 0;
	if (g_hash_table_lookup(slots->by_path, slot->path) == slot)
		g_hash_table_remove(slots->by_path, slot->path);
	g_ptr_array_remove_index_fast(slots->all, index);
}

bool chart_slots_sweep(struct chart_slots *slots)
{
	g_autoptr(GHashTable) busy = g_hash_table_new(NULL, NULL);
	int64_t now = g_get_monotonic_time();
	bool released = false;

	guard(&slots->lock);
	for (unsigned i = 0; i < slots->all->len; i++) {
		struct chart_slot *slot = slots->all->pdata[i];

		readers_prune(&slot->leases);
		if (slot->charts && is_busy(slot, now))
			for (unsigned j = 0; j < slot->charts->len; j++)
				g_hash_table_add(busy, slot->charts->pdata[j]);
	}
	for (unsigned i = slots->all->len; i-- > 0;) {
		struct chart_slot *slot = slots->all->pdata[i];

		if (slot->charts && slot->pinned && !is_busy(slot, now)) {
			unpin(slot, busy);
			released = true;
		}
		if (is_spent(slot, now))
			retire_locked(slots, i);
	}
	return released;
}

uint64_t chart_slot_generation(struct chart_slot *slot)
{
	guard(&slot->table->lock);
	return slot->generation;
}

bool chart_slot_add_reader(struct chart_slot *slot, pid_t process)
{
	guard(&slot->table->lock);
	slot->confirmed &= readers_take(&slot->leases, process);
	slot->touched = g_get_monotonic_time();
	return slot->confirmed;
}

void chart_slot_keep(struct chart_slot *slot, pid_t process)
{
	guard(&slot->table->lock);
	readers_take(&slot->leases, process);
}

static bool same_content(const GPtrArray *a, const GPtrArray *b)
{
	bool same = a->len == b->len;

	for (unsigned i = 0; same && i < a->len; i++) {
		const struct chart *left = a->pdata[i], *right = b->pdata[i];

		same = digest_equal(&left->digest, &right->digest) &&
		       strcmp(left->archive.name, right->archive.name) == 0;
	}
	return same;
}

static void hold(struct chart_slot *slot, const GError *error, int64_t now)
{
	bool slow = error_is(error, CHARTFS_ERROR_TIMEOUT) ||
		    now - slot->started > SLOW_FETCH_FAILURE;

	slot->failed = true;
	slot->held_until = now + (slow ? LONG_BACKOFF : SHORT_BACKOFF);
	metrics_add(METRIC_FALLBACKS, 1);
}

static void finish_fetch(GPtrArray *charts, const GError *error, void *data)
{
	g_autoptr(chart_slot_t) slot = data;

	guard(&slot->table->lock);
	g_clear_pointer(&slot->pending, pending_fetch_unref);
	slot->touched = g_get_monotonic_time();
	if (!charts) {
		hold(slot, error, slot->touched);
		return;
	}

	if (slot->charts && !same_content(slot->charts, charts))
		slot->generation = ++slot->table->generations;
	g_clear_pointer(&slot->charts, g_ptr_array_unref);
	slot->charts = g_ptr_array_ref(charts);
	slot->confirmed = true;
	pin(slot);
}

/* A reference to a new delivery, if one is needed. */
static struct pending_fetch *order(struct chart_slot *slot)
{
	guard(&slot->table->lock);
	if (slot->confirmed || slot->pending || slot->failed ||
	    slot->generation == 0)
		return NULL;

	slot->started = g_get_monotonic_time();
	slot->pending =
		pending_fetch_new(slot->table->parking, slot->plan, slot->decl);
	return pending_fetch_ref(slot->pending);
}

bool chart_slot_fetch(struct chart_slot *slot)
{
	struct pending_fetch *pending = order(slot);
	if (!pending)
		return false;

	pending_fetch_start(pending, slot->table->engine, finish_fetch,
			    chart_slot_ref(slot));
	pending_fetch_unref(pending);
	return true;
}

void chart_slot_wait(struct chart_slot *slot, fuse_req_t req,
		     parking_resume *resume, void *data, GDestroyNotify destroy)
{
	static struct latch open = { .open = true };

	g_mutex_lock(&slot->table->lock);
	struct pending_fetch *pending =
		slot->pending ? pending_fetch_ref(slot->pending) : NULL;
	g_mutex_unlock(&slot->table->lock);

	/* A delivery lasts until it has opened its latch. */
	parking_wait(slot->table->parking,
		     pending ? pending_fetch_latch(pending) : &open, req,
		     resume, data, destroy);
	g_clear_pointer(&pending, pending_fetch_unref);
}

bool chart_slot_has_failed(struct chart_slot *slot)
{
	guard(&slot->table->lock);
	return slot->failed;
}

GPtrArray *chart_slot_charts(struct chart_slot *slot, uint64_t generation)
{
	guard(&slot->table->lock);
	if (!slot->charts || slot->generation != generation)
		return NULL;

	slot->served = true;
	slot->touched = g_get_monotonic_time();
	if (!slot->pinned)
		pin(slot);
	return g_ptr_array_ref(slot->charts);
}

void chart_slot_count_open_files(struct chart_slot *slot, int change)
{
	guard(&slot->table->lock);
	slot->readers += change;
	slot->touched = g_get_monotonic_time();
}
