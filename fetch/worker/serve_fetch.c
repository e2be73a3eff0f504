#include "fetch/worker/serve.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "fetch/worker/common/scheduler.h"
#include "fetch/worker/formats/chart_archive.h"
#include "index/cache.h"

#include <sys/mman.h>

static bool write_bytes(int fd, GBytes *bytes)
{
	return fd_write_all(fd, g_bytes_get_data(bytes, NULL),
			    g_bytes_get_size(bytes));
}

static bool write_content(int fd, GBytes *archive, GTree *files)
{
	if (fd < 0 || !write_bytes(fd, archive))
		return false;
	for (GTreeNode *node = g_tree_node_first(files); node;
	     node = g_tree_node_next(node))
		if (!write_bytes(fd, g_tree_node_value(node)))
			return false;
	return true;
}

/* Returns a floating CONTENTS_TYPE, and sets *fd. */
static GVariant *pack_contents(const struct job *job,
			       const struct resolution *resolution, int *fd,
			       GError **error)
{
	GBytes *archive = resolution->archive;
	g_autoptr(chart_contents_t) contents =
		chart_archive_unpack(archive, &job->config->limits, error);
	if (!contents)
		return NULL;

	/* On disk the kernel can page it out; but the disk may be full. */
	*fd = cache_open_scratch(job->cache);
	if (!write_content(*fd, archive, contents->files)) {
		fd_close(fd);
		*fd = memfd_create("chartfs-chart", MFD_CLOEXEC);
		if (!write_content(*fd, archive, contents->files))
			return fail_errno_null(error, "cannot copy the chart");
	}

	GVariantBuilder files;
	g_variant_builder_init(&files, G_VARIANT_TYPE("a(ayt)"));
	for (GTreeNode *node = g_tree_node_first(contents->files); node;
	     node = g_tree_node_next(node))
		g_variant_builder_add(
			&files, "(^ayt)", g_tree_node_key(node),
			(uint64_t)g_bytes_get_size(g_tree_node_value(node)));
	return g_variant_new(CONTENTS_FORMAT, contents->name, contents->version,
			     resolution->manifest ?: "",
			     (uint64_t)g_bytes_get_size(archive), &files);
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
	if (!resolution || resolution->archive || is_known(ids, resolution))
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

	g_autoptr(resolution_t) resolution =
		resolve_unless_known(job, *request, ids, error);
	if (!resolution)
		return NULL;

	GVariant *contents = NULL;
	if (!is_known(ids, resolution)) {
		contents = pack_contents(job, resolution,
					 &reply->fds[FD_CONTENT], error);
		if (!contents)
			return NULL;
	}

	g_autoptr(GVariant) id =
		chart_id_new(&resolution->digest, resolution->file_name,
			     resolution->selected);
	reply->body = g_variant_ref_sink(g_variant_new(
		FETCH_REPLY_FORMAT, resolution->provenance, id, contents));
	reply->fds[FD_LEASE] = g_steal_fd(&resolution->lease);
	return g_steal_pointer(&resolution);
}
