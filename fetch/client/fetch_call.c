#include "fetch/client/fetch_call.h"

#include "base/error.h"
#include "base/path.h"
#include "base/url.h"
#include "base/version.h"

#include <sys/stat.h>

static GVariant *chart_id_of(const struct chart *chart)
{
	return chart_id_new(&chart->digest, chart->archive.name,
			    chart->selected);
}

GPtrArray *fetch_call_known(const struct request *request)
{
	GPtrArray *known = chart_list_known(request->name ?: "");

	/* In git, the ref chooses the chart, whatever the version says. */
	if (!version_is_pinned(request->version) ||
	    url_kind(request->repository ?: "") == URL_GIT)
		return known;

	for (unsigned i = known->len; i-- > 0;) {
		const struct chart *chart = known->pdata[i];

		if (version_compare(chart->selected, request->version) != 0)
			g_ptr_array_remove_index_fast(known, i);
	}
	return known;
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

static struct chart *find_by_id(const GPtrArray *charts, GVariant *wanted)
{
	for (unsigned i = 0; i < charts->len; i++) {
		g_autoptr(GVariant) id = chart_id_of(charts->pdata[i]);
		if (g_variant_equal(id, wanted))
			return chart_ref(charts->pdata[i]);
	}
	return NULL;
}

/* The archive and each file must lie within the chart's descriptor. */
static bool add_files(struct chart *chart, GVariant *files)
{
	struct stat status;
	if (fstat(chart->fd, &status) < 0 || !S_ISREG(status.st_mode))
		return false;

	uint64_t end = status.st_size;
	for (size_t i = 0; i < g_variant_n_children(files); i++) {
		g_autofree char *path = NULL;
		uint64_t offset;
		uint64_t size;

		g_variant_get_child(files, i, FILE_FORMAT, &path, &offset,
				    &size);
		if (offset > end || size > end - offset ||
		    !chart_add_file(chart, path, offset, size))
			return false;
	}
	return chart->archive.size <= end;
}

/* Takes fd. */
static struct chart *build_chart(GVariant *id, GVariant *contents, int fd)
{
	g_autoptr(chart_t) chart = chart_new(fd);
	g_autoptr(GVariant) files = NULL;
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
				const GPtrArray *known, unsigned *provenance,
				gboolean *for_project, char **lock_entry)
{
	if (!reply->body ||
	    !g_variant_is_of_type(reply->body,
				  G_VARIANT_TYPE(FETCH_REPLY_TYPE)))
		return NULL;

	g_autoptr(GVariant) id = NULL;
	g_autoptr(GVariant) contents = NULL;
	g_variant_get(reply->body, FETCH_REPLY_FORMAT, provenance, &id,
		      &contents, for_project, lock_entry);
	if (!contents)
		return find_by_id(known, id);

	/* Another request may have fetched the same chart meanwhile. */
	g_autoptr(chart_t) chart =
		build_chart(id, contents, g_steal_fd(&reply->fds[FD_CONTENT]));
	return chart ? chart_share(chart, request->name ?: "") : NULL;
}

struct chart *
fetch_call_read_reply(struct message *reply, const struct request *request,
		      const GPtrArray *known, enum provenance *provenance,
		      bool *for_project, char **lock_entry, GError **error)
{
	unsigned source = 0;
	gboolean limited = false;
	g_autoptr(chart_t) chart = read_reply(reply, request, known, &source,
					      &limited, lock_entry);
	if (!chart || source > FROM_STALE_CACHE)
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "the worker handed over a malformed chart");

	/* The earlier lease may be on a file that has since been evicted. */
	if (reply->fds[FD_LEASE] >= 0)
		chart_set_lease(chart, g_steal_fd(&reply->fds[FD_LEASE]));
	*provenance = source;
	*for_project = limited;
	return g_steal_pointer(&chart);
}
