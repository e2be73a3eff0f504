#include "fetch/worker/serve.h"

#include "fetch/worker/resolve/query.h"
#include "index/quota.h"

#include <string.h>

/* Whether a request with no login would be served this record. */
static bool is_visible(const struct job *job, const struct record *record)
{
	g_autoptr(request_t) request =
		request_new(record->url, record->name, NULL, SELECT_PULL);
	g_autoptr(query_t) query = query_new(job, request, NULL);
	struct quota_item item;

	return query && strcmp(query->source->key.text, record->source) == 0 &&
	       query_may_serve(query, record) &&
	       quota_find(job->cache, AREA_BLOBS, &record->digest, &item);
}

static bool is_text(const struct record *record)
{
	return g_utf8_validate(record->url, -1, NULL) &&
	       g_utf8_validate(record->name, -1, NULL) &&
	       g_utf8_validate(record->version, -1, NULL) &&
	       g_utf8_validate(record->file_name, -1, NULL);
}

GVariant *serve_listing(const struct job *job,
			GVariant *arguments G_GNUC_UNUSED,
			int *fd G_GNUC_UNUSED, GError **error)
{
	g_autoptr(GPtrArray) entries = chart_db_list(job->cache, error);
	if (!entries)
		return NULL;

	GVariantBuilder charts;
	g_variant_builder_init(&charts, G_VARIANT_TYPE("a(ssss)"));
	for (unsigned i = 0; i < entries->len; i++) {
		const struct chart_db_entry *entry = entries->pdata[i];
		const struct record *record = entry->record;

		if (is_text(record) && is_visible(job, record))
			g_variant_builder_add(&charts, "(ssss)", record->url,
					      record->name, record->version,
					      record->file_name);
	}
	return g_variant_new(LISTING_TYPE, &charts);
}
