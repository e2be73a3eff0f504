#include "fs/catalog/slot.h"

#include "base/metrics.h"
#include "base/timing.h"
#include "fetch/protocol/git_call.h"

/* Takes tree, which is NULL on failure. */
static void finish(struct slot *slot, struct file_tree *tree,
		   const GError *error)
{
	struct slot_content *content =
		tree ? slot_content_new(tree->identity) : NULL;

	if (content) {
		content->data = tree;
		content->free_data = (GDestroyNotify)file_tree_free;
		if (tree->chart)
			g_ptr_array_add(content->charts,
					chart_ref(tree->chart));
	}
	slot_finish(slot, content, error);
}

static void take_chart(const struct fetched *result, void *slot)
{
	const struct catalog_path *subject = slot_subject(slot);
	bool packed = subject->kind == CATALOG_ARCHIVE;

	finish(slot,
	       result->chart ? file_tree_new_chart(result->chart, packed)
			     : NULL,
	       result->error);
}

struct revision_waiter {
	struct slot *slot;
	struct fallback_log *log;
};

static void take_revision(GVariant *reply, int fd, const GError *error,
			  void *data)
{
	g_autofree struct revision_waiter *waiter = data;
	const struct catalog_path *subject = slot_subject(waiter->slot);
	const struct request request = { .repository = subject->repository,
					 .version = subject->version };

	if (error) {
		fallback_log_failure(waiter->log, &request, error);
		metrics_count_error(error->code);
	} else {
		fallback_log_success(waiter->log, &request, false);
	}
	finish(waiter->slot, reply ? file_tree_new_revision(reply, fd) : NULL,
	       error);
}

static void fetch(struct slot *slot, struct engine *engine, const char *known)
{
	const struct catalog_path *subject = slot_subject(slot);

	if (subject->kind == CATALOG_REVISION) {
		const char *const revisions[] = { subject->version, NULL };
		/* The worker leaves out the files of the known commit. */
		const struct git_call call = {
			.operation = GIT_CALL_TREE,
			.access.remote = subject->repository,
			.needs.revisions = revisions,
			.object = known,
		};
		const struct revision_waiter waiter = {
			slot, engine_fallback_log(engine)
		};

		engine_call(engine, CALL_GIT, git_call_to_variant(&call),
			    take_revision, g_memdup2(&waiter, sizeof(waiter)));
	} else {
		g_autoptr(request_t) request =
			request_new(subject->repository, subject->name,
				    subject->version, SELECT_PULL);

		engine_fetch(engine, request, take_chart, slot);
	}
}

/* A path of the catalog always names the same thing. */
static bool same_subject(const void *a G_GNUC_UNUSED,
			 const void *b G_GNUC_UNUSED)
{
	return true;
}

static int64_t backoff(const GError *error G_GNUC_UNUSED,
		       int64_t duration G_GNUC_UNUSED)
{
	return CATALOG_BACKOFF;
}

/* The kind, repository, name and version. */
#define SUBJECT_TYPE "(umaymaymay)"
#define SUBJECT_FORMAT "(um^aym^aym^ay)"

static GVariant *save_subject(const void *data)
{
	const struct catalog_path *subject = data;

	return g_variant_new(SUBJECT_FORMAT, subject->kind, subject->repository,
			     subject->name, subject->version);
}

static void *restore_subject(GVariant *saved)
{
	if (!g_variant_is_of_type(saved, G_VARIANT_TYPE(SUBJECT_TYPE)))
		return NULL;

	struct catalog_path *subject = g_new0(struct catalog_path, 1);
	uint32_t kind;
	g_variant_get(saved, SUBJECT_FORMAT, &kind, &subject->repository,
		      &subject->name, &subject->version);
	subject->kind = kind;
	return subject;
}

static GVariant *save_data(const struct slot_content *content, int *fd)
{
	const struct file_tree *tree = content->data;

	*fd = tree->lease;
	return file_tree_save(tree);
}

static bool restore_data(struct slot_content *content, GVariant *saved, int fd)
{
	const GPtrArray *charts = content->charts;

	content->data = file_tree_restore(
		saved, charts->len > 0 ? charts->pdata[0] : NULL, fd);
	content->free_data = (GDestroyNotify)file_tree_free;
	return content->data != NULL;
}

const struct slot_type catalog_slot_type = {
	.same_subject = same_subject,
	.free_subject = (GDestroyNotify)catalog_path_free,
	.fetch = fetch,
	.backoff = backoff,
	.save_subject = save_subject,
	.restore_subject = restore_subject,
	.save_data = save_data,
	.restore_data = restore_data,
};
