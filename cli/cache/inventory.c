#include "cli/cache/inventory.h"

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/url.h"
#include "cli/common/driver_caches.h"
#include "cli/common/table.h"
#include "index/mirror_dir.h"
#include "index/repo_index.h"

#include <string.h>

#define DIGEST_PREFIX "sha256:"
#define SHORT_DIGEST 12

static void cache_entry_free(void *data)
{
	struct cache_entry *cached = data;

	g_free(cached->source);
	g_free(cached);
}

static struct cache_entry *add(struct inventory *inventory,
			       const struct quota_item *item)
{
	struct cache_entry *cached = g_new0(struct cache_entry, 1);

	cached->item = *item;
	g_ptr_array_add(inventory->entries, cached);
	return cached;
}

/* Adds each chart that has both a record and an archive. Fills known. */
static void add_charts(struct inventory *inventory, GHashTable *known)
{
	for (unsigned i = 0; i < inventory->charts->len; i++) {
		const struct chart_db_entry *entry =
			inventory->charts->pdata[i];
		const struct record *record = entry->record;
		struct quota_item item;
		if (!quota_find(inventory->cache, AREA_BLOBS, &record->digest,
				&item))
			continue;

		struct cache_entry *cached = add(inventory, &item);
		cached->record = record;
		cached->source = g_strdup(record->url);
		cached->is_private = record->is_private;
		g_hash_table_add(known, g_strdup(digest_hex(&item.key).text));
	}
}

static void add_other(struct inventory *inventory,
		      const struct quota_item *item)
{
	struct cache_entry *cached = add(inventory, item);

	if (item->area == AREA_INDEXES) {
		cached->source =
			repo_index_source(inventory->cache, &item->key);
	} else if (item->area == AREA_MIRRORS) {
		g_autoptr(mirror_dir_t) mirror =
			mirror_dir_peek(inventory->cache, &item->key);

		cached->source = mirror ? g_strdup(mirror->url) : NULL;
		cached->is_private = mirror && *mirror->scope;
	}
}

struct inventory *inventory_open(const struct options *options, GError **error)
{
	g_autoptr(config_t) config = config_load(options->config, error);
	if (!config || !driver_caches_enter(options->cache, error))
		return NULL;

	struct cache *cache = cache_open(options->cache, error);
	if (!cache)
		return NULL;

	struct inventory *inventory = g_new0(struct inventory, 1);
	inventory->cache = cache;
	inventory->config = g_steal_pointer(&config);
	inventory->items = quota_list(cache);
	inventory->charts =
		chart_db_list(cache, &inventory->damage) ?: g_ptr_array_new();
	inventory->entries = g_ptr_array_new_with_free_func(cache_entry_free);

	g_autoptr(GHashTable) known =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	add_charts(inventory, known);
	for (unsigned i = 0; i < inventory->items->len; i++) {
		const struct quota_item *item =
			&g_array_index(inventory->items, struct quota_item, i);

		if (item->area != AREA_BLOBS ||
		    !g_hash_table_contains(known, digest_hex(&item->key).text))
			add_other(inventory, item);
	}
	return inventory;
}

void inventory_free(struct inventory *inventory)
{
	g_ptr_array_unref(inventory->entries);
	g_clear_error(&inventory->damage);
	g_ptr_array_unref(inventory->charts);
	g_array_unref(inventory->items);
	config_unref(inventory->config);
	cache_close(inventory->cache);
	g_free(inventory);
}

const char *cache_entry_kind(const struct cache_entry *cached)
{
	if (cached->item.area == AREA_BLOBS)
		return "chart";
	if (cached->item.area == AREA_RENDERS)
		return "render";
	return cached->item.area == AREA_MIRRORS ? "repository" : "index";
}

static bool matches_digest(const struct cache_entry *cached, const char *text)
{
	if (g_str_has_prefix(text, DIGEST_PREFIX))
		text += strlen(DIGEST_PREFIX);
	return cached->item.area == AREA_BLOBS &&
	       strlen(text) >= SHORT_DIGEST &&
	       g_str_has_prefix(digest_hex(&cached->item.key).text, text);
}

static bool matches_source(const struct cache_entry *cached, const char *text)
{
	g_autofree char *url = url_from_git_remote(text);
	g_autofree char *address =
		cached->record ? g_strconcat(cached->source, "/",
					     cached->record->name, NULL)
			       : g_strdup(cached->source);

	return address && (url_has_prefix(cached->source, url) ||
			   url_has_prefix(address, url));
}

static bool matches_chart(const struct record *record, const char *text)
{
	g_autofree char *both =
		g_strconcat(record->name, "@", record->version, NULL);

	return g_str_equal(text, record->name) || g_str_equal(text, both);
}

bool cache_entry_matches(const struct cache_entry *cached, char **operands)
{
	for (char **next = operands; *next; next++)
		if (matches_digest(cached, *next) ||
		    (strchr(*next, ':') && matches_source(cached, *next)) ||
		    (cached->record && matches_chart(cached->record, *next)))
			return true;
	return !*operands;
}

/* The operands that name entries, with versions only if typed has an "@". */
static char **list_names(const struct inventory *inventory, const char *typed)
{
	g_autoptr(GHashTable) names = text_set_new();
	unsigned count;

	for (unsigned i = 0; i < inventory->entries->len; i++) {
		const struct cache_entry *cached = inventory->entries->pdata[i];
		const struct record *record = cached->record;

		if (cached->source)
			g_hash_table_add(names, g_strdup(cached->source));
		if (record && strchr(typed, '@'))
			g_hash_table_add(names,
					 g_strconcat(record->name, "@",
						     record->version, NULL));
		else if (record)
			g_hash_table_add(names, g_strdup(record->name));
	}

	char **list = (char **)g_hash_table_get_keys_as_array(names, &count);
	g_hash_table_steal_all(names);
	qsort(list, count, sizeof(*list), text_compare_elements);
	return list;
}

static bool is_matched(const struct inventory *inventory, char *operand)
{
	for (unsigned i = 0; i < inventory->entries->len; i++)
		if (cache_entry_matches(inventory->entries->pdata[i],
					(char *[]){ operand, NULL }))
			return true;
	return false;
}

void inventory_warn_unmatched(const struct inventory *inventory,
			      char **operands)
{
	for (; *operands; operands++) {
		if (is_matched(inventory, *operands))
			continue;

		g_auto(GStrv) names = list_names(inventory, *operands);
		g_autofree char *shown = strstr(*operands, "://")
						 ? url_redact(*operands)
						 : g_strdup(*operands);
		const char *nearest =
			text_nearest(*operands, (const char *const *)names);
		if (nearest)
			log_warning(
				"%s is not in the cache; did you mean \"%s\"?",
				shown, nearest);
		else
			log_warning("%s is not in the cache", shown);
	}
}

char **inventory_choices(const struct options *options, const char *typed)
{
	/* Pressing Tab must not create a cache. */
	g_autoptr(inventory_t) inventory =
		cache_has_area(options->cache, AREA_BLOBS)
			? inventory_open(options, NULL)
			: NULL;

	return inventory ? list_names(inventory, typed) : g_new0(char *, 1);
}

void inventory_print(const GPtrArray *entries)
{
	g_autoptr(table_t) table =
		table_new("KIND", "SOURCE", "CHART", "VERSION", "DIGEST",
			  ">SIZE", "LAST USE", NULL);

	for (unsigned i = 0; i < entries->len; i++) {
		const struct cache_entry *cached = entries->pdata[i];
		const struct record *record = cached->record;
		struct digest_hex digest = digest_hex(&cached->item.key);
		g_autofree char *size = table_size(cached->item.size);
		g_autofree char *used = table_age(cached->item.used);

		digest.text[cached->item.area == AREA_BLOBS ? SHORT_DIGEST
							    : 0] = '\0';
		table_add(table, cache_entry_kind(cached), cached->source,
			  record ? record->name : NULL,
			  record ? record->version : NULL, digest.text, size,
			  used);
	}
	table_print(table);
}

json_t *cache_entry_to_json(const struct cache_entry *cached)
{
	const struct record *record = cached->record;
	g_autofree char *digest = cached->item.area == AREA_BLOBS
					  ? digest_reference(&cached->item.key)
					  : NULL;

	return json_pack(
		"{ss so so so so sI so sb}", "kind", cache_entry_kind(cached),
		"source", json_from_text(cached->source), "chart",
		json_from_text(record ? record->name : NULL), "version",
		json_from_text(record ? record->version : NULL), "digest",
		json_from_text(digest), "size", (json_int_t)cached->item.size,
		"last_use", table_json_time(cached->item.used), "private",
		cached->is_private);
}

json_t *inventory_to_json(const GPtrArray *entries)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < entries->len; i++)
		json_array_append_new(list,
				      cache_entry_to_json(entries->pdata[i]));
	return list;
}
