#include "fetch/worker/resolve/index_refresh.h"

#include "base/log.h"
#include "base/timing.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/common/ttl_table.h"

struct digest index_refresh_key(const struct query *query,
				const struct source *via)
{
	return repo_index_key(via->key.text, via->kind->url_per_chart
						     ? query->request->name
						     : "");
}

struct index_entries *index_refresh_cached(const struct query *query,
					   const struct source *via)
{
	struct digest key = index_refresh_key(query, via);

	return repo_index_load(query->job.cache, &key, query->request->name,
			       query->pinned ? query->request->version : NULL);
}

void index_refresh_store(const struct query *query, const struct source *via,
			 struct repo_index_writer *writer,
			 struct index_entries *entries)
{
	struct digest key = index_refresh_key(query, via);
	g_autofree char *shown = url_redact(via->address);
	g_autoptr(GError) error = NULL;

	entries->checked = g_get_real_time();
	entries->downloaded = true;
	if (!repo_index_writer_publish(writer, &key, shown, entries, &error))
		log_warning("cannot cache the index of %s: %s", shown,
			    error->message);
}

static char *duration_key(const struct query *query, const struct source *via)
{
	struct digest key = index_refresh_key(query, via);

	return g_strconcat("index duration\n", digest_hex(&key).text, NULL);
}

static void note_duration(const struct query *query, const struct source *via,
			  int64_t duration)
{
	g_autofree char *key = duration_key(query, via);
	g_autofree char *text = g_strdup_printf("%" G_GINT64_FORMAT, duration);

	ttl_table_put(query->job.ttl_table, key, text, ANSWER_TIME_LIFETIME);
}

int64_t index_refresh_unusual_silence(const struct query *query,
				      const struct source *via)
{
	g_autofree char *key = duration_key(query, via);
	g_autofree char *text = ttl_table_get(query->job.ttl_table, key);
	if (!text)
		return 0;

	int64_t duration = g_ascii_strtoll(text, NULL, 10);
	return MAX(UNUSUAL_SILENCE_FACTOR * duration, NOTICEABLE_SILENCE);
}

void index_refresh_copy(const struct query *query, const struct source *from,
			const struct source *to)
{
	struct digest old_key = index_refresh_key(query, from);
	g_autoptr(index_entries_t) entries = repo_index_load(
		query->job.cache, &old_key, query->request->name, NULL);
	if (!entries)
		return;

	struct digest key = index_refresh_key(query, to);
	g_autofree char *shown = url_redact(to->address);
	g_autoptr(repo_index_writer_t) writer =
		repo_index_writer_new(query->job.cache);
	repo_index_writer_add(writer, query->request->name, entries);
	repo_index_writer_publish(writer, &key, shown, entries, NULL);
}

/* The cached entries, unless their index lacks what the query needs. */
static struct index_entries *load_usable(const struct query *query,
					 const struct source *via)
{
	g_autoptr(index_entries_t) cached = index_refresh_cached(query, via);

	return cached && (cached->keeps_text || !query->wants_index_text)
		       ? g_steal_pointer(&cached)
		       : NULL;
}

static bool is_recent(const struct index_entries *entries, int64_t not_before)
{
	return entries && entries->checked >= not_before &&
	       entries->checked <= g_get_real_time();
}

struct index_entries *index_refresh(const struct query *query,
				    const struct source *via,
				    int64_t not_before, GError **error)
{
	g_autoptr(index_entries_t) cached = load_usable(query, via);
	if (is_recent(cached, not_before))
		return g_steal_pointer(&cached);

	struct digest key = index_refresh_key(query, via);
	g_autoptr(single_flight_t) lock =
		single_flight_begin(&query->job, digest_hex(&key).text, error);
	if (!lock)
		return NULL;

	/* The lock's previous holder may have refreshed it. */
	g_clear_pointer(&cached, index_entries_free);
	if (not_before != INDEX_UNCACHED)
		cached = load_usable(query, via);
	if (is_recent(cached, not_before))
		return g_steal_pointer(&cached);

	int64_t start = g_get_monotonic_time();
	GError *cause = NULL;
	struct index_entries *entries =
		via->kind->list(query, via, &cached, &cause);
	if (!entries) {
		single_flight_fail(lock, cause);
		g_propagate_error(error, cause);
		return NULL;
	}
	if (!entries->downloaded) {
		entries->checked = g_get_real_time();
		repo_index_confirm(query->job.cache, &key, entries->checked);
	}

	int64_t duration = g_get_monotonic_time() - start;
	note_duration(query, via, duration);

	g_autofree char *shown = url_redact(via->address);
	log_write(entries->downloaded ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG,
		  "%s the %s of %s in %" G_GINT64_FORMAT " ms",
		  entries->downloaded ? "fetched" : "confirmed",
		  via->kind->list_name, shown,
		  duration / G_TIME_SPAN_MILLISECOND);
	return entries;
}
