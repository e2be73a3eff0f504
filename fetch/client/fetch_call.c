#include "fetch/client/fetch_call.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "fetch/worker/formats/chart_archive.h"
#include "index/cache.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* Digest, file name and selected version. Charts equal in these are equal. */
#define CHART_ID_TYPE "(sayay)"
#define CHART_ID_FORMAT "(s^ay^ay)"

/* The request, and the label of each chart that is held. */
#define FETCH_REQUEST_TYPE "(va" CHART_ID_TYPE ")"

/* Name, version, manifest, the archive's size, and each file's path and size.
 */
#define CONTENTS_TYPE "(ayayayta(ayt))"
#define CONTENTS_FORMAT "(^ay^ay^ayta(ayt))"

/* The provenance and the label, with the contents unless the chart is held. */
#define FETCH_REPLY_TYPE "(u" CHART_ID_TYPE "m" CONTENTS_TYPE ")"
#define FETCH_REPLY_FORMAT "(u@" CHART_ID_TYPE "m@" CONTENTS_TYPE ")"

enum {
	FD_CONTENT,
	FD_LEASE,
};

static GVariant *chart_id_new(const struct digest *digest,
			      const char *file_name, const char *selected)
{
	return g_variant_ref_sink(g_variant_new(
		CHART_ID_FORMAT, digest_hex(digest).text, file_name, selected));
}

static GVariant *chart_id_of(const struct chart *chart)
{
	return chart_id_new(&chart->digest, chart->archive.name,
			    chart->selected);
}

static const char *key_of(const struct request *request)
{
	return request->name ? request->name : "";
}

GPtrArray *fetch_call_known(const struct request *request)
{
	return chart_recall(key_of(request));
}

GVariant *fetch_call_request(const struct request *request,
			     const GPtrArray *known)
{
	GVariantBuilder ids;

	g_variant_builder_init(&ids, G_VARIANT_TYPE("a" CHART_ID_TYPE));
	for (unsigned i = 0; i < known->len; i++) {
		g_autoptr(GVariant) id = chart_id_of(known->pdata[i]);
		g_variant_builder_add_value(&ids, id);
	}
	return g_variant_new(FETCH_REQUEST_TYPE, request_to_variant(request),
			     &ids);
}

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
		chart_unpack(archive, &job->config->limits, error);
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

static bool is_listed(GVariant *ids, const struct resolution *resolution)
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

/* Leaves the archive out only of a resolution that labels lists. */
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

	struct job sparing = *job;
	sparing.known = digests;
	sparing.known_count = count;
	g_autoptr(resolution_t) resolution =
		resolve_chart(&sparing, request, error);
	if (!resolution || resolution->archive || is_listed(ids, resolution))
		return g_steal_pointer(&resolution);

	/* The same bytes, but under another name. */
	return resolve_chart(job, request, error);
}

struct resolution *serve_fetch(const struct job *job, GVariant *order,
			       struct request **request, struct message *reply,
			       GError **error)
{
	g_autoptr(GVariant) wish = NULL;
	g_autoptr(GVariant) ids = NULL;
	g_variant_get(order, "(v@a" CHART_ID_TYPE ")", &wish, &ids);
	*request = request_from_variant(wish);

	g_autoptr(resolution_t) resolution =
		resolve_unless_known(job, *request, ids, error);
	if (!resolution)
		return NULL;

	GVariant *contents = NULL;
	if (!is_listed(ids, resolution)) {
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

static struct chart *find_by_id(const GPtrArray *charts, GVariant *wanted)
{
	for (unsigned i = 0; i < charts->len; i++) {
		g_autoptr(GVariant) id = chart_id_of(charts->pdata[i]);
		if (g_variant_equal(id, wanted))
			return chart_ref(charts->pdata[i]);
	}
	return NULL;
}

/* The files must fill the rest of the chart's descriptor exactly. */
static bool add_files(struct chart *chart, GVariantIter *files)
{
	struct stat status;
	if (fstat(chart->fd, &status) < 0 || !S_ISREG(status.st_mode))
		return false;

	uint64_t end = status.st_size;
	uint64_t offset = chart->archive.size;
	const char *path;
	uint64_t size;
	while (offset <= end &&
	       g_variant_iter_next(files, "(^&ayt)", &path, &size)) {
		if (size > end - offset ||
		    !chart_add_file(chart, path, offset, size))
			return false;
		offset += size;
	}
	return offset == end;
}

/* Takes fd. */
static struct chart *build_chart(GVariant *id, GVariant *contents, int fd)
{
	g_autoptr(chart_t) chart = chart_new(fd);
	g_autoptr(GVariantIter) files = NULL;
	g_autofree char *hex = NULL;

	g_variant_get(id, CHART_ID_FORMAT, &hex, &chart->archive.name,
		      &chart->selected);
	g_variant_get(contents, CONTENTS_FORMAT, &chart->name, &chart->version,
		      &chart->manifest, &chart->archive.size, &files);
	chart->root.name = g_strdup(chart->name);
	if (!digest_parse(hex, &chart->digest, NULL) ||
	    !path_is_name(chart->name) || !path_is_name(chart->archive.name) ||
	    !add_files(chart, files))
		return NULL;
	return g_steal_pointer(&chart);
}

static struct chart *read_reply(struct message *reply,
				const struct request *request,
				const GPtrArray *known, unsigned *provenance)
{
	if (!reply->body ||
	    !g_variant_is_of_type(reply->body,
				  G_VARIANT_TYPE(FETCH_REPLY_TYPE)))
		return NULL;

	g_autoptr(GVariant) id = NULL;
	g_autoptr(GVariant) contents = NULL;
	g_variant_get(reply->body, FETCH_REPLY_FORMAT, provenance, &id,
		      &contents);
	if (!contents)
		return find_by_id(known, id);

	/* Another request may have brought the same chart meanwhile. */
	g_autoptr(GPtrArray) living = fetch_call_known(request);
	struct chart *chart = find_by_id(living, id);
	if (chart)
		return chart;

	chart = build_chart(id, contents, g_steal_fd(&reply->fds[FD_CONTENT]));
	if (chart)
		chart_remember(chart, key_of(request));
	return chart;
}

struct chart *fetch_call_read_reply(struct message *reply,
				    const struct request *request,
				    const GPtrArray *known,
				    enum provenance *provenance, GError **error)
{
	unsigned source = 0;
	g_autoptr(chart_t) chart = read_reply(reply, request, known, &source);
	if (!chart || source > FROM_STALE_CACHE)
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "the worker handed over a malformed chart");

	/* The earlier lease may be on a file that has since been evicted. */
	if (reply->fds[FD_LEASE] >= 0)
		chart_set_lease(chart, g_steal_fd(&reply->fds[FD_LEASE]));
	*provenance = source;
	return g_steal_pointer(&chart);
}
