#include "fetch/worker/serve.h"

#include "base/error.h"
#include "fetch/protocol/lockfile.h"
#include "fetch/worker/auth/project_use.h"
#include "fetch/worker/common/scheduler.h"
#include "fetch/worker/resolve/unpacked.h"

#include <fcntl.h>

/* Returns a floating CONTENTS_TYPE, and sets *fd. */
static GVariant *pack_contents(const struct job *job,
			       const struct resolution *resolution, int *fd,
			       GError **error)
{
	const struct unpacked *chart =
		resolution->archive
			? unpacked_from_archive(job, resolution->archive, error)
			: unpacked_from_cache(job, &resolution->digest, error);
	if (!chart)
		return NULL;

	*fd = fcntl(chart->fd, F_DUPFD_CLOEXEC, 0);
	if (*fd < 0)
		return fail_errno_null(error, "cannot hand over the chart");
	return g_variant_new(CONTENTS_FORMAT, chart->name, chart->version,
			     resolution->manifest ?: "", chart->archive_size,
			     chart->files);
}

static bool is_known(GVariant *ids, const struct resolution *resolution)
{
	g_autoptr(GVariant) wanted =
		chart_id_new(&resolution->digest, resolution->file_name,
			     resolution->selected);

	for (size_t i = 0; i < g_variant_n_children(ids); i++) {
		g_autoptr(GVariant) id = g_variant_get_child_value(ids, i);
		if (g_variant_equal(id, wanted))
			return true;
	}
	return false;
}

/* Reads the archive unless the engine knows the chart, by one of ids. */
static struct resolution *resolve_unless_known(const struct job *job,
					       const struct request *request,
					       GVariant *ids, GError **error)
{
	size_t count = g_variant_n_children(ids);
	g_autofree struct digest *digests = g_new0(struct digest, count);
	for (size_t i = 0; i < count; i++) {
		const char *hex;
		g_variant_get_child(ids, i, "(&sayay)", &hex, NULL, NULL);
		digest_parse(hex, &digests[i], NULL);
	}

	struct job with_known = *job;
	with_known.known = digests;
	with_known.known_count = count;
	g_autoptr(resolution_t) resolution =
		resolve_chart(&with_known, request, error);
	if (!resolution || resolution->archive || is_known(ids, resolution) ||
	    !job_knows(&with_known, &resolution->digest))
		return g_steal_pointer(&resolution);

	/* The same bytes, but under another name. */
	return resolve_chart(job, request, error);
}

struct resolution *serve_fetch(const struct job *job, GVariant *body,
			       struct request **request, struct message *reply,
			       GError **error)
{
	g_autoptr(GVariant) packed = NULL;
	g_autoptr(GVariant) ids = NULL;
	g_variant_get(body, "(v@a" CHART_ID_TYPE ")", &packed, &ids);
	*request = request_from_variant(packed);
	job_set_origin(job, (*request)->repository);

	g_autoptr(GPtrArray) unpacked = unpacked_list_new();
	struct job unpacking = *job;
	unpacking.unpacked = unpacked;

	g_autoptr(resolution_t) resolution =
		resolve_unless_known(&unpacking, *request, ids, error);
	if (!resolution)
		return NULL;

	GVariant *contents = NULL;
	if (!is_known(ids, resolution)) {
		contents = pack_contents(&unpacking, resolution,
					 &reply->fds[FD_CONTENT], error);
		if (!contents)
			return NULL;
	}

	g_autoptr(GVariant) id =
		chart_id_new(&resolution->digest, resolution->file_name,
			     resolution->selected);
	g_autofree char *lock_entry =
		resolution->lock_entry
			? lock_entry_format(resolution->lock_entry)
			: NULL;
	reply->body = g_variant_ref_sink(
		g_variant_new(FETCH_REPLY_FORMAT, resolution->provenance, id,
			      contents, job->project_use->used, lock_entry));
	reply->fds[FD_LEASE] = g_steal_fd(&resolution->lease);

	/* Of the follow-ups, only sharing needs the archive. */
	if (!(resolution->follow_ups & FOLLOW_UP_SHARE))
		g_clear_pointer(&resolution->archive, g_bytes_unref);
	return g_steal_pointer(&resolution);
}
