#include "fs/catalog/slot.h"

#include "base/error.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/protocol/git_call.h"
#include "fs/fuse/readers.h"

#include <errno.h>

struct catalog_slots {
	struct engine *engine;
	struct parking *parking;

	GMutex lock; /* guards the rest, and all that changes in an exhibit */
	GHashTable *by_path;
	uint64_t generations;
};

struct catalog_slot {
	struct catalog_slots *table;
	struct catalog_path *subject;

	struct file_tree *tree;
	uint64_t generation;
	struct latch *fetching; /* reference-counted; NULL unless under way */
	bool confirmed;
	bool pinned;
	int failure; /* an errno, for good */
	struct readers leases;
	int64_t touched;
};

static void catalog_slot_clear(void *data)
{
	struct catalog_slot *slot = data;

	catalog_path_free(slot->subject);
	g_clear_pointer(&slot->tree, file_tree_unref);
	readers_clear(&slot->leases);
}

struct catalog_slot *catalog_slot_ref(struct catalog_slot *slot)
{
	return g_atomic_rc_box_acquire(slot);
}

void catalog_slot_unref(struct catalog_slot *slot)
{
	g_atomic_rc_box_release_full(slot, catalog_slot_clear);
}

/* The kernel may keep nodes that refer to it for any length of time. */
static void retire(void *data)
{
	struct catalog_slot *slot = data;

	g_clear_pointer(&slot->tree, file_tree_unref);
	slot->failure = slot->failure ?: ESTALE;
	catalog_slot_unref(slot);
}

struct catalog_slots *catalog_slots_new(struct engine *engine,
					struct parking *parking)
{
	struct catalog_slots *slots = g_new0(struct catalog_slots, 1);

	slots->engine = engine;
	slots->parking = parking;
	g_mutex_init(&slots->lock);
	slots->by_path =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, retire);
	return slots;
}

void catalog_slots_free(struct catalog_slots *slots)
{
	g_hash_table_unref(slots->by_path);
	g_mutex_clear(&slots->lock);
	g_free(slots);
}

static bool is_spent(const struct catalog_slot *slot)
{
	return !slot->fetching &&
	       g_get_monotonic_time() - slot->touched >
		       (slot->failure ? CATALOG_BACKOFF : READER_TIMEOUT);
}

struct catalog_slot *catalog_slots_get(struct catalog_slots *slots,
				       const char *path)
{
	guard(&slots->lock);
	struct catalog_slot *slot = g_hash_table_lookup(slots->by_path, path);

	if (slot && slot->failure && !is_spent(slot)) {
		errno = slot->failure;
		return NULL;
	}
	if (!slot || slot->failure) {
		slot = g_atomic_rc_box_new0(struct catalog_slot);
		slot->table = slots;
		slot->subject = catalog_path_parse(path);
		slot->generation = ++slots->generations;
		g_hash_table_insert(slots->by_path, g_strdup(path), slot);
	}
	slot->touched = g_get_monotonic_time();
	return catalog_slot_ref(slot);
}

static gboolean sweep_one(void *path G_GNUC_UNUSED, void *value, void *data)
{
	struct catalog_slot *slot = value;
	bool *released = data;

	readers_prune(&slot->leases);
	if (slot->pinned && !readers_any(&slot->leases)) {
		chart_set_in_use(slot->tree->chart, false);
		slot->pinned = false;
		*released = true;
	}
	*released |= slot->tree && is_spent(slot);
	return is_spent(slot);
}

bool catalog_slots_sweep(struct catalog_slots *slots)
{
	bool released = false;

	guard(&slots->lock);
	g_hash_table_foreach_remove(slots->by_path, sweep_one, &released);
	return released;
}

const struct catalog_path *catalog_slot_subject(const struct catalog_slot *slot)
{
	return slot->subject;
}

uint64_t catalog_slot_generation(struct catalog_slot *slot)
{
	guard(&slot->table->lock);
	return slot->generation;
}

bool catalog_slot_add_reader(struct catalog_slot *slot, pid_t process)
{
	guard(&slot->table->lock);
	slot->confirmed &= readers_take(&slot->leases, process);
	return slot->confirmed;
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

/* The refs under a prefix may change with nothing else to show for it. */
static void install_locked(struct catalog_slot *slot, struct file_tree *tree)
{
	struct file_tree *old = slot->tree;
	bool same = old && g_str_equal(old->identity, tree->identity);

	if (old && !same)
		slot->generation = ++slot->table->generations;
	if (!same || !*tree->identity) {
		g_clear_pointer(&slot->tree, file_tree_unref);
		slot->tree = file_tree_ref(tree);
	}
	slot->confirmed = true;
	slot->pinned = slot->tree->chart != NULL;
	if (slot->pinned)
		chart_set_in_use(slot->tree->chart, true);
}

/* Consumes a reference to exhibit. shelf is NULL on failure. */
static void finish(struct catalog_slot *slot, struct file_tree *tree,
		   const GError *error)
{
	g_mutex_lock(&slot->table->lock);
	struct latch *latch = g_steal_pointer(&slot->fetching);
	slot->touched = g_get_monotonic_time();
	if (tree)
		install_locked(slot, tree);
	else
		slot->failure = errno_of(error);
	g_mutex_unlock(&slot->table->lock);

	parking_open(slot->table->parking, latch);
	g_atomic_rc_box_release(latch);
	catalog_slot_unref(slot);
}

static void take_chart(const struct fetched *result, void *data)
{
	struct catalog_slot *slot = data;
	bool packed = slot->subject->kind == CATALOG_ARCHIVE;
	g_autoptr(file_tree_t) tree =
		result->chart ? file_tree_new_chart(result->chart, packed)
			      : NULL;

	finish(slot, tree, result->error);
}

static void take_revision(GVariant *reply, int fd, const GError *error,
			  void *data)
{
	g_autoptr(file_tree_t) tree =
		reply ? file_tree_new_revision(reply, fd) : NULL;

	if (error) {
		log_warning("cannot fetch %s", error->message);
		metrics_count_error(error->code);
	}
	finish(data, tree, error);
}

/* known is a commit whose files the worker need not send again. */
static void fetch(struct catalog_slot *slot, const char *known)
{
	const struct catalog_path *subject = slot->subject;
	struct engine *engine = slot->table->engine;

	if (subject->kind == CATALOG_REVISION) {
		const char *const revisions[] = { subject->version, NULL };
		const struct git_call call = {
			.operation = GIT_CALL_TREE,
			.access.remote = subject->repository,
			.revisions = revisions,
			.object = known,
		};

		engine_call(engine, CALL_GIT, git_call_to_variant(&call),
			    take_revision, catalog_slot_ref(slot));
	} else {
		g_autoptr(request_t) request =
			request_new(subject->repository, subject->name,
				    subject->version, SELECT_PULL);

		engine_fetch(engine, request, take_chart,
			     catalog_slot_ref(slot));
	}
}

void catalog_slot_await(struct catalog_slot *slot, fuse_req_t req,
			parking_resume *resume, void *data)
{
	g_mutex_lock(&slot->table->lock);
	bool starts = !slot->confirmed && !slot->fetching && !slot->failure;
	g_autofree char *known =
		starts && slot->tree ? g_strdup(slot->tree->identity) : NULL;
	if (starts)
		slot->fetching = g_atomic_rc_box_new0(struct latch);
	struct latch *latch =
		slot->fetching ? g_atomic_rc_box_acquire(slot->fetching) : NULL;
	g_mutex_unlock(&slot->table->lock);

	if (!latch) {
		resume(req, data);
		return;
	}
	if (starts)
		fetch(slot, known);
	parking_wait(slot->table->parking, latch, req, resume, data, NULL);
	g_atomic_rc_box_release(latch);
}

struct file_tree *catalog_slot_tree(struct catalog_slot *slot,
				    uint64_t generation)
{
	guard(&slot->table->lock);
	if (slot->failure || !slot->tree || slot->generation != generation) {
		errno = slot->failure ?: ESTALE;
		return NULL;
	}
	slot->touched = g_get_monotonic_time();
	return file_tree_ref(slot->tree);
}
