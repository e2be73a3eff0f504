#include "cli/cache/inventory.h"

#include "base/json.h"
#include "cli/common/table.h"
#include "index/mirror_dir.h"
#include "index/repo_index.h"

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
	g_ptr_array_add(inventory->contents, cached);
	return cached;
}

/* Adds the digest of each to known. */
static void add_charts(struct inventory *inventory, GHashTable *known)
{
	for (unsigned i = 0; i < inventory->entries->len; i++) {
		const struct chart_db_entry *entry =
			inventory->entries->pdata[i];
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
	struct cache *cache = config ? cache_open(options->cache, error) : NULL;
	if (!cache)
		return NULL;

	struct inventory *inventory = g_new0(struct inventory, 1);
	inventory->cache = cache;
	inventory->config = g_steal_pointer(&config);
	inventory->items = quota_list(cache);
	inventory->entries =
		chart_db_list(cache, &inventory->damage) ?: g_ptr_array_new();
	inventory->contents = g_ptr_array_new_with_free_func(cache_entry_free);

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
	g_ptr_array_unref(inventory->contents);
	g_clear_error(&inventory->damage);
	g_ptr_array_unref(inventory->entries);
	g_array_unref(inventory->items);
	config_unref(inventory->config);
	cache_close(inventory->cache);
	g_free(inventory);
}

bool item_equal(const struct quota_item *a, const struct quota_item *b)
{
	return a->area == b->area && digest_equal(&a->key, &b->key);
}

const char *cache_entry_kind(const struct cache_entry *cached)
{
	if (cached->item.area == AREA_BLOBS)
		return "chart";
	return cached->item.area == AREA_MIRRORS ? "repository" : "index";
}

void cache_entries_print(const GPtrArray *contents)
{
	g_autoptr(table_t) table =
		table_new("KIND", "SOURCE", "CHART", "VERSION", "DIGEST",
			  ">SIZE", "LAST USE", NULL);

	for (unsigned i = 0; i < contents->len; i++) {
		const struct cache_entry *cached = contents->pdata[i];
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
	json_t *digest =
		cached->item.area == AREA_BLOBS
			? json_sprintf("sha256:%s",
				       digest_hex(&cached->item.key).text)
			: json_null();

	return json_pack(
		"{ss so so so so sI so sb}", "kind", cache_entry_kind(cached),
		"source", json_from_text(cached->source), "chart",
		json_from_text(record ? record->name : NULL), "version",
		json_from_text(record ? record->version : NULL), "digest",
		digest, "size", (json_int_t)cached->item.size, "last_use",
		table_json_time(cached->item.used), "private",
		cached->is_private);
}

json_t *cache_entries_to_json(const GPtrArray *contents)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < contents->len; i++)
		json_array_append_new(list,
				      cache_entry_to_json(contents->pdata[i]));
	return list;
}
