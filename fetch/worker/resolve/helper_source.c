#include "fetch/worker/resolve/helper_source.h"

#include "fetch/worker/auth/helper_login.h"
#include "fetch/worker/resolve/index_refresh.h"

/* A shallow copy of source, with the key that it would have in that scope. */
static struct source in_scope(const struct query *query,
			      const struct source *source, const char *scope)
{
	struct source copy = *source;

	source_set_key(&copy, query->job.cache, scope);
	return copy;
}

static bool has_records(const struct query *query, const struct source *source)
{
	g_autoptr(GPtrArray) records = chart_db_versions(
		query->job.cache, source->key.text, query->request->name);

	return records->len > 0;
}

static bool has_tags(const struct query *query, const struct source *source)
{
	g_autoptr(index_entries_t) tags = index_refresh_cached(query, source);

	return tags != NULL;
}

void helper_source_recall(const struct query *query, struct source *source)
{
	if (!helper_login_is_untried(source->credential))
		return;

	g_autofree char *scope =
		helper_login_scope(&query->job, source->credential);
	struct source filed = in_scope(query, source, scope);
	if (has_records(query, &filed) || has_tags(query, &filed)) {
		helper_login_use(&query->job, source->credential);
		source_set_key(source, query->job.cache, scope);
	}
}

static void copy_records(const struct query *query, const struct source *from,
			 const struct source *to)
{
	g_autoptr(GPtrArray) all =
		has_records(query, from) ? chart_db_list(query->job.cache, NULL)
					 : NULL;
	g_autoptr(GPtrArray) copies = g_ptr_array_new();

	for (unsigned i = 0; all && i < all->len; i++) {
		struct chart_db_entry *entry = all->pdata[i];
		struct record *record = entry->record;
		if (!g_str_equal(record->source, from->key.text) ||
		    !g_str_equal(record->name, query->request->name))
			continue;

		g_free(record->source);
		record->source = g_strdup(to->key.text);
		record->is_private = true;
		g_ptr_array_add(copies, entry);
	}
	if (copies->len > 0)
		chart_db_put_all(query->job.cache, copies, NULL);
}

/* The originals stay, for others who use them. A failure costs a fetch. */
static void copy_chart(const struct query *query, const struct source *from,
		       const struct source *to)
{
	copy_records(query, from, to);
	index_refresh_copy(query, from, to);
}

void helper_source_try(const struct query *query, struct source *source)
{
	g_autofree char *old_scope = NULL;

	helper_source_recall(query, source);
	if (!helper_login_try(&query->job, source->credential, &old_scope))
		return;

	const struct source without_helper = *source;
	source_set_key(source, query->job.cache, source->credential->scope);
	copy_chart(query, &without_helper, source);
	if (old_scope) {
		struct source old = in_scope(query, source, old_scope);
		copy_chart(query, &old, source);
	}
}

static void set_second_scope(const struct query *query,
			     const struct record *record, const char *scope)
{
	g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(
		(GDestroyNotify)chart_db_entry_free);
	struct record changed = *record;

	changed.second_scope = (char *)scope;
	g_ptr_array_add(entries, chart_db_entry_new(record_copy(&changed)));
	chart_db_put_all(query->job.cache, entries, NULL);
}

bool helper_source_opens(const struct query *query, const struct record *record,
			 struct credential *credential)
{
	g_autofree char *scope = helper_login_scope(&query->job, credential);
	if (g_str_equal(record->second_scope, credential->scope) ||
	    g_str_equal(record->second_scope, scope))
		return true;

	g_autofree char *old_scope = NULL;
	if (!helper_login_try(&query->job, credential, &old_scope) ||
	    g_strcmp0(record->second_scope, old_scope) != 0)
		return false;
	set_second_scope(query, record, scope);
	return true;
}
