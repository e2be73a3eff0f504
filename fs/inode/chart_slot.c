#include "fs/inode/chart_slot.h"

#include "base/error.h"
#include "base/guard.h"
#include "base/metrics.h"
#include "base/path.h"
#include "fs/inode/pending_fetch.h"

#include <string.h>

/*
 * After a slow failure the tool's own pull will be slow too, and a chart that
 * appeared in the middle of it would make it fail. Helm gives up after 120 s.
 */
#define SHORT_HOLD (4 * G_TIME_SPAN_SECOND)
#define LONG_HOLD (130 * G_TIME_SPAN_SECOND)
#define SLOW_FAILURE (10 * G_TIME_SPAN_SECOND)

/* How long a caller that cannot be watched keeps eviction away. */
#define BUSY_TIME (3 * G_TIME_SPAN_SECOND)

struct bindings {
	struct engine *engine;
	struct parking *parking;

	GMutex lock; /* guards the rest, and all that changes in a binding */
	GHashTable *by_path;
	GPtrArray *all; /* also those that a changed claim has displaced */
	uint64_t editions;
};

struct binding {
	struct bindings *table;
	char *path;
	struct plan *plan;
	const struct claim *claim;

	GPtrArray *charts;
	uint64_t edition;
	struct delivery *delivery; /* under way */
	int64_t started;
	bool confirmed;
	bool served;
	bool pinned; /* its charts may be marked as in use */
	bool failed;
	int64_t held_until;
	struct leases leases;
	int readers;
	int64_t touched;
};

static void binding_clear(void *data)
{
	struct binding *binding = data;

	g_free(binding->path);
	plan_unref(binding->plan);
	g_clear_pointer(&binding->charts, g_ptr_array_unref);
	leases_clear(&binding->leases);
}

struct binding *binding_ref(struct binding *binding)
{
	return g_atomic_rc_box_acquire(binding);
}

void binding_unref(struct binding *binding)
{
	g_atomic_rc_box_release_full(binding, binding_clear);
}

struct bindings *bindings_new(struct engine *engine, struct parking *parking)
{
	struct bindings *bindings = g_new0(struct bindings, 1);

	bindings->engine = engine;
	bindings->parking = parking;
	g_mutex_init(&bindings->lock);
	bindings->by_path = g_hash_table_new(g_str_hash, g_str_equal);
	bindings->all =
		g_ptr_array_new_with_free_func((GDestroyNotify)binding_unref);
	return bindings;
}

void bindings_free(struct bindings *bindings)
{
	g_hash_table_unref(bindings->by_path);
	g_ptr_array_unref(bindings->all);
	g_mutex_clear(&bindings->lock);
	g_free(bindings);
}

static bool is_held(const struct binding *binding)
{
	return binding->failed && g_get_monotonic_time() < binding->held_until;
}

static struct binding *find_locked(struct bindings *bindings, const char *path,
				   const struct plan *plan,
				   const struct claim *claim)
{
	struct binding *binding = g_hash_table_lookup(bindings->by_path, path);

	if (!binding || !binding->claim != !claim ||
	    (binding->failed && !is_held(binding)))
		return NULL;
	if (claim ? claim == binding->claim ||
			    claim_equivalent(claim, binding->claim)
		  : plan_equivalent(plan, binding->plan))
		return binding;
	return NULL;
}

struct binding *bindings_get(struct bindings *bindings, const char *path,
			     struct plan *plan, const struct claim *claim)
{
	guard(&bindings->lock);
	struct binding *binding = find_locked(bindings, path, plan, claim);

	if (binding && binding->failed)
		return NULL;
	if (!binding) {
		binding = g_atomic_rc_box_new0(struct binding);
		binding->table = bindings;
		binding->path = g_strdup(path);
		binding->plan = plan_ref(plan);
		binding->claim = claim;
		binding->edition = ++bindings->editions;
		g_hash_table_replace(bindings->by_path, binding->path, binding);
		g_ptr_array_add(bindings->all, binding);
	}
	binding->touched = g_get_monotonic_time();
	return binding_ref(binding);
}

bool bindings_is_held(struct bindings *bindings, const char *path,
		      const struct claim *claim)
{
	guard(&bindings->lock);
	const struct binding *binding =
		find_locked(bindings, path, NULL, claim);

	return binding && binding->failed;
}

bool bindings_is_served(struct bindings *bindings, const char *path,
			const struct claim *claim)
{
	guard(&bindings->lock);
	const struct binding *binding =
		find_locked(bindings, path, NULL, claim);

	return binding && !binding->failed && binding->served;
}

void bindings_forgive(struct bindings *bindings, const char *path)
{
	guard(&bindings->lock);
	for (unsigned i = 0; i < bindings->all->len; i++) {
		struct binding *binding = bindings->all->pdata[i];

		if (binding->failed && path_contains(path, binding->path))
			binding->held_until = 0;
	}
}

static bool is_busy(const struct binding *binding, int64_t now)
{
	return binding->readers > 0 || leases_any_known(&binding->leases) ||
	       (leases_any(&binding->leases) &&
		now - binding->touched < BUSY_TIME);
}

static bool is_spent(const struct binding *binding, int64_t now)
{
	if (binding->delivery || binding->readers > 0)
		return false;
	return binding->failed ? !is_held(binding)
			       : now - binding->touched > LEASE_TIME;
}

static void pin(struct binding *binding)
{
	for (unsigned i = 0; i < binding->charts->len; i++)
		chart_set_in_use(binding->charts->pdata[i], true);
	binding->pinned = true;
}

/* Bindings share charts, and another may still be using one. */
static void unpin(struct binding *binding, GHashTable *busy)
{
	for (unsigned i = 0; i < binding->charts->len; i++)
		if (!g_hash_table_contains(busy, binding->charts->pdata[i]))
			chart_set_in_use(binding->charts->pdata[i], false);
	binding->pinned = false;
}

static void retire_locked(struct bindings *bindings, unsigned index)
{
	struct binding *binding = bindings->all->pdata[index];

	/* The kernel may keep nodes that refer to it for any length of time. */
	g_clear_pointer(&binding->charts, g_ptr_array_unref);
	binding->edition = 0;
	if (g_hash_table_lookup(bindings->by_path, binding->path) == binding)
		g_hash_table_remove(bindings->by_path, binding->path);
	g_ptr_array_remove_index_fast(bindings->all, index);
}

bool bindings_sweep(struct bindings *bindings)
{
	g_autoptr(GHashTable) busy = g_hash_table_new(NULL, NULL);
	int64_t now = g_get_monotonic_time();
	bool released = false;

	guard(&bindings->lock);
	for (unsigned i = 0; i < bindings->all->len; i++) {
		struct binding *binding = bindings->all->pdata[i];

		leases_prune(&binding->leases);
		if (binding->charts && is_busy(binding, now))
			for (unsigned j = 0; j < binding->charts->len; j++)
				g_hash_table_add(busy,
						 binding->charts->pdata[j]);
	}
	for (unsigned i = bindings->all->len; i-- > 0;) {
		struct binding *binding = bindings->all->pdata[i];

		if (binding->charts && binding->pinned &&
		    !is_busy(binding, now)) {
			unpin(binding, busy);
			released = true;
		}
		if (is_spent(binding, now))
			retire_locked(bindings, i);
	}
	return released;
}

uint64_t binding_edition(struct binding *binding)
{
	guard(&binding->table->lock);
	return binding->edition;
}

bool binding_lease(struct binding *binding, pid_t process)
{
	guard(&binding->table->lock);
	binding->confirmed &= leases_take(&binding->leases, process);
	binding->touched = g_get_monotonic_time();
	return binding->confirmed;
}

void binding_keep(struct binding *binding, pid_t process)
{
	guard(&binding->table->lock);
	leases_take(&binding->leases, process);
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

static void hold(struct binding *binding, const GError *error, int64_t now)
{
	bool slow = error_is(error, CHARTFS_ERROR_TIMEOUT) ||
		    now - binding->started > SLOW_FAILURE;

	binding->failed = true;
	binding->held_until = now + (slow ? LONG_HOLD : SHORT_HOLD);
	metrics_add(METRIC_FALLBACKS, 1);
}

static void take_delivery(GPtrArray *charts, const GError *error, void *data)
{
	g_autoptr(binding_t) binding = data;

	guard(&binding->table->lock);
	g_clear_pointer(&binding->delivery, delivery_unref);
	binding->touched = g_get_monotonic_time();
	if (!charts) {
		hold(binding, error, binding->touched);
		return;
	}

	if (binding->charts && !same_content(binding->charts, charts))
		binding->edition = ++binding->table->editions;
	g_clear_pointer(&binding->charts, g_ptr_array_unref);
	binding->charts = g_ptr_array_ref(charts);
	binding->confirmed = true;
	pin(binding);
}

/* A reference to a new delivery, if one is needed. */
static struct delivery *order(struct binding *binding)
{
	guard(&binding->table->lock);
	if (binding->confirmed || binding->delivery || binding->failed ||
	    binding->edition == 0)
		return NULL;

	binding->started = g_get_monotonic_time();
	binding->delivery = delivery_new(binding->table->parking, binding->plan,
					 binding->claim);
	return delivery_ref(binding->delivery);
}

bool binding_fetch(struct binding *binding)
{
	struct delivery *delivery = order(binding);
	if (!delivery)
		return false;

	delivery_start(delivery, binding->table->engine, take_delivery,
		       binding_ref(binding));
	delivery_unref(delivery);
	return true;
}

void binding_wait(struct binding *binding, fuse_req_t req,
		  parking_resume *resume, void *data, GDestroyNotify destroy)
{
	static struct latch open = { .open = true };

	g_mutex_lock(&binding->table->lock);
	struct delivery *delivery =
		binding->delivery ? delivery_ref(binding->delivery) : NULL;
	g_mutex_unlock(&binding->table->lock);

	/* A delivery lasts until it has opened its latch. */
	parking_wait(binding->table->parking,
		     delivery ? delivery_latch(delivery) : &open, req, resume,
		     data, destroy);
	g_clear_pointer(&delivery, delivery_unref);
}

bool binding_has_failed(struct binding *binding)
{
	guard(&binding->table->lock);
	return binding->failed;
}

GPtrArray *binding_charts(struct binding *binding, uint64_t edition)
{
	guard(&binding->table->lock);
	if (!binding->charts || binding->edition != edition)
		return NULL;

	binding->served = true;
	binding->touched = g_get_monotonic_time();
	if (!binding->pinned)
		pin(binding);
	return g_ptr_array_ref(binding->charts);
}

void binding_count_readers(struct binding *binding, int change)
{
	guard(&binding->table->lock);
	binding->readers += change;
	binding->touched = g_get_monotonic_time();
}
