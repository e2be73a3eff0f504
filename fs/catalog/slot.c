#include "fs/catalog/slot.h"

#include "base/error.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/metrics.h"
#include "fetch/protocol/git_call.h"
#include "fs/fuse/readers.h"

#include <errno.h>

/* Spares the origin the several looks that one command takes. */
#define FAILURE_TIME G_TIME_SPAN_SECOND

struct exhibits {
	struct engine *engine;
	struct parking *parking;

	GMutex lock; /* guards the rest, and all that changes in an exhibit */
	GHashTable *by_path;
	uint64_t editions;
};

struct exhibit {
	struct exhibits *table;
	struct catalog_path *subject;

	struct shelf *shelf;
	uint64_t edition;
	struct latch *fetching; /* reference-counted; NULL unless under way */
	bool confirmed;
	bool pinned;
	int failure; /* an errno, for good */
	struct leases leases;
	int64_t touched;
};

static void exhibit_clear(void *data)
{
	struct exhibit *exhibit = data;

	catalog_path_free(exhibit->subject);
	g_clear_pointer(&exhibit->shelf, shelf_unref);
	leases_clear(&exhibit->leases);
}

struct exhibit *exhibit_ref(struct exhibit *exhibit)
{
	return g_atomic_rc_box_acquire(exhibit);
}

void exhibit_unref(struct exhibit *exhibit)
{
	g_atomic_rc_box_release_full(exhibit, exhibit_clear);
}

/* The kernel may keep nodes that refer to it for any length of time. */
static void retire(void *data)
{
	struct exhibit *exhibit = data;

	g_clear_pointer(&exhibit->shelf, shelf_unref);
	exhibit->failure = exhibit->failure ?: ESTALE;
	exhibit_unref(exhibit);
}

struct exhibits *exhibits_new(struct engine *engine, struct parking *parking)
{
	struct exhibits *exhibits = g_new0(struct exhibits, 1);

	exhibits->engine = engine;
	exhibits->parking = parking;
	g_mutex_init(&exhibits->lock);
	exhibits->by_path =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, retire);
	return exhibits;
}

void exhibits_free(struct exhibits *exhibits)
{
	g_hash_table_unref(exhibits->by_path);
	g_mutex_clear(&exhibits->lock);
	g_free(exhibits);
}

static bool is_spent(const struct exhibit *exhibit)
{
	return !exhibit->fetching &&
	       g_get_monotonic_time() - exhibit->touched >
		       (exhibit->failure ? FAILURE_TIME : LEASE_TIME);
}

struct exhibit *exhibits_get(struct exhibits *exhibits, const char *path)
{
	guard(&exhibits->lock);
	struct exhibit *exhibit = g_hash_table_lookup(exhibits->by_path, path);

	if (exhibit && exhibit->failure && !is_spent(exhibit)) {
		errno = exhibit->failure;
		return NULL;
	}
	if (!exhibit || exhibit->failure) {
		exhibit = g_atomic_rc_box_new0(struct exhibit);
		exhibit->table = exhibits;
		exhibit->subject = catalog_path_parse(path);
		exhibit->edition = ++exhibits->editions;
		g_hash_table_insert(exhibits->by_path, g_strdup(path), exhibit);
	}
	exhibit->touched = g_get_monotonic_time();
	return exhibit_ref(exhibit);
}

static gboolean sweep_one(void *path G_GNUC_UNUSED, void *value, void *data)
{
	struct exhibit *exhibit = value;
	bool *released = data;

	leases_prune(&exhibit->leases);
	if (exhibit->pinned && !leases_any(&exhibit->leases)) {
		chart_set_in_use(exhibit->shelf->chart, false);
		exhibit->pinned = false;
		*released = true;
	}
	*released |= exhibit->shelf && is_spent(exhibit);
	return is_spent(exhibit);
}

bool exhibits_sweep(struct exhibits *exhibits)
{
	bool released = false;

	guard(&exhibits->lock);
	g_hash_table_foreach_remove(exhibits->by_path, sweep_one, &released);
	return released;
}

const struct catalog_path *exhibit_subject(const struct exhibit *exhibit)
{
	return exhibit->subject;
}

uint64_t exhibit_edition(struct exhibit *exhibit)
{
	guard(&exhibit->table->lock);
	return exhibit->edition;
}

bool exhibit_lease(struct exhibit *exhibit, pid_t process)
{
	guard(&exhibit->table->lock);
	exhibit->confirmed &= leases_take(&exhibit->leases, process);
	return exhibit->confirmed;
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
static void install_locked(struct exhibit *exhibit, struct shelf *shelf)
{
	struct shelf *old = exhibit->shelf;
	bool same = old && g_str_equal(old->identity, shelf->identity);

	if (old && !same)
		exhibit->edition = ++exhibit->table->editions;
	if (!same || !*shelf->identity) {
		g_clear_pointer(&exhibit->shelf, shelf_unref);
		exhibit->shelf = shelf_ref(shelf);
	}
	exhibit->confirmed = true;
	exhibit->pinned = exhibit->shelf->chart != NULL;
	if (exhibit->pinned)
		chart_set_in_use(exhibit->shelf->chart, true);
}

/* Consumes a reference to exhibit. shelf is NULL on failure. */
static void finish(struct exhibit *exhibit, struct shelf *shelf,
		   const GError *error)
{
	g_mutex_lock(&exhibit->table->lock);
	struct latch *latch = g_steal_pointer(&exhibit->fetching);
	exhibit->touched = g_get_monotonic_time();
	if (shelf)
		install_locked(exhibit, shelf);
	else
		exhibit->failure = errno_of(error);
	g_mutex_unlock(&exhibit->table->lock);

	parking_open(exhibit->table->parking, latch);
	g_atomic_rc_box_release(latch);
	exhibit_unref(exhibit);
}

static void take_chart(const struct fetched *result, void *data)
{
	struct exhibit *exhibit = data;
	bool packed = exhibit->subject->kind == CATALOG_ARCHIVE;
	g_autoptr(shelf_t) shelf =
		result->chart ? shelf_new_chart(result->chart, packed) : NULL;

	finish(exhibit, shelf, result->error);
}

static void take_revision(GVariant *reply, int fd, const GError *error,
			  void *data)
{
	g_autoptr(shelf_t) shelf = reply ? shelf_new_revision(reply, fd) : NULL;

	if (error) {
		log_warning("cannot fetch %s", error->message);
		metrics_count_error(error->code);
	}
	finish(data, shelf, error);
}

/* known is a commit whose files the worker need not send again. */
static void fetch(struct exhibit *exhibit, const char *known)
{
	const struct catalog_path *subject = exhibit->subject;
	struct engine *engine = exhibit->table->engine;

	if (subject->kind == CATALOG_REVISION) {
		const char *const revisions[] = { subject->version, NULL };
		const struct git_call call = {
			.operation = GIT_CALL_TREE,
			.access.remote = subject->repository,
			.revisions = revisions,
			.object = known,
		};

		engine_call(engine, CALL_GIT, git_call_to_variant(&call),
			    take_revision, exhibit_ref(exhibit));
	} else {
		g_autoptr(request_t) request =
			request_new(subject->repository, subject->name,
				    subject->version, SELECT_PULL);

		engine_fetch(engine, request, take_chart, exhibit_ref(exhibit));
	}
}

void exhibit_await(struct exhibit *exhibit, fuse_req_t req,
		   parking_resume *resume, void *data)
{
	g_mutex_lock(&exhibit->table->lock);
	bool starts =
		!exhibit->confirmed && !exhibit->fetching && !exhibit->failure;
	g_autofree char *known = starts && exhibit->shelf
					 ? g_strdup(exhibit->shelf->identity)
					 : NULL;
	if (starts)
		exhibit->fetching = g_atomic_rc_box_new0(struct latch);
	struct latch *latch =
		exhibit->fetching ? g_atomic_rc_box_acquire(exhibit->fetching)
				  : NULL;
	g_mutex_unlock(&exhibit->table->lock);

	if (!latch) {
		resume(req, data);
		return;
	}
	if (starts)
		fetch(exhibit, known);
	parking_wait(exhibit->table->parking, latch, req, resume, data, NULL);
	g_atomic_rc_box_release(latch);
}

struct shelf *exhibit_shelf(struct exhibit *exhibit, uint64_t edition)
{
	guard(&exhibit->table->lock);
	if (exhibit->failure || !exhibit->shelf ||
	    exhibit->edition != edition) {
		errno = exhibit->failure ?: ESTALE;
		return NULL;
	}
	exhibit->touched = g_get_monotonic_time();
	return shelf_ref(exhibit->shelf);
}
