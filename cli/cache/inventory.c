#include "cli/cache/inventory.h"

#include "base/json.h"
#include "cli/common/table.h"
#include "index/mirror_dir.h"
#include "index/repo_index.h"

#define SHORT_DIGEST 12

static void holding_free(void *data)
{
	struct holding *holding = data;

	g_free(holding->source);
	g_free(holding);
}

static struct holding *add(struct inventory *inventory, const struct item *item)
{
	struct holding *holding = g_new0(struct holding, 1);

	holding->item = *item;
	g_ptr_array_add(inventory->holdings, holding);
	return holding;
}

/* Adds the digest of each to known. */
static void add_charts(struct inventory *inventory, GHashTable *known)
{
	for (unsigned i = 0; i < inventory->entries->len; i++) {
		const struct catalog_entry *entry =
			inventory->entries->pdata[i];
		const struct record *record = entry->record;
		struct item item;
		if (!item_find(inventory->cache, AREA_BLOBS, &record->digest,
			       &item))
			continue;

		struct holding *holding = add(inventory, &item);
		holding->record = record;
		holding->source = g_strdup(record->url);
		holding->is_private = record->is_private;
		g_hash_table_add(known, g_strdup(digest_hex(&item.key).text));
	}
}

static void add_other(struct inventory *inventory, const struct item *item)
{
	struct holding *holding = add(inventory, item);

	if (item->area == AREA_INDEXES) {
		holding->source = offers_source(inventory->cache, &item->key);
	} else if (item->area == AREA_MIRRORS) {
		g_autoptr(mirror_dir_t) mirror =
			mirror_dir_peek(inventory->cache, &item->key);

		holding->source = mirror ? g_strdup(mirror->url) : NULL;
		holding->is_private = mirror && *mirror->scope;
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
	inventory->items = item_list(cache);
	inventory->entries =
		catalog_list(cache, &inventory->damage) ?: g_ptr_array_new();
	inventory->holdings = g_ptr_array_new_with_free_func(holding_free);

	g_autoptr(GHashTable) known =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	add_charts(inventory, known);
	for (unsigned i = 0; i < inventory->items->len; i++) {
		const struct item *item =
			&g_array_index(inventory->items, struct item, i);

		if (item->area != AREA_BLOBS ||
		    !g_hash_table_contains(known, digest_hex(&item->key).text))
			add_other(inventory, item);
	}
	return inventory;
}

void inventory_free(struct inventory *inventory)
{
	g_ptr_array_unref(inventory->holdings);
	g_clear_error(&inventory->damage);
	g_ptr_array_unref(inventory->entries);
	g_array_unref(inventory->items);
	config_unref(inventory->config);
	cache_close(inventory->cache);
	g_free(inventory);
}

bool item_equal(const struct item *a, const struct item *b)
{
	return a->area == b->area && digest_equal(&a->key, &b->key);
}

const char *holding_kind(const struct holding *holding)
{
	if (holding->item.area == AREA_BLOBS)
		return "chart";
	return holding->item.area == AREA_MIRRORS ? "repository" : "index";
}

void holdings_print(const GPtrArray *holdings)
{
	g_autoptr(table_t) table =
		table_new("KIND", "SOURCE", "CHART", "VERSION", "DIGEST",
			  ">SIZE", "LAST USE", NULL);

	for (unsigned i = 0; i < holdings->len; i++) {
		const struct holding *holding = holdings->pdata[i];
		const struct record *record = holding->record;
		struct digest_hex digest = digest_hex(&holding->item.key);
		g_autofree char *size = table_size(holding->item.size);
		g_autofree char *used = table_age(holding->item.used);

		digest.text[holding->item.area == AREA_BLOBS ? SHORT_DIGEST
							     : 0] = '\0';
		table_add(table, holding_kind(holding), holding->source,
			  record ? record->name : NULL,
			  record ? record->version : NULL, digest.text, size,
			  used);
	}
	table_print(table);
}

json_t *holding_to_json(const struct holding *holding)
{
	const struct record *record = holding->record;
	json_t *digest =
		holding->item.area == AREA_BLOBS
			? json_sprintf("sha256:%s",
				       digest_hex(&holding->item.key).text)
			: json_null();

	return json_pack(
		"{ss so so so so sI so sb}", "kind", holding_kind(holding),
		"source", json_from_text(holding->source), "chart",
		json_from_text(record ? record->name : NULL), "version",
		json_from_text(record ? record->version : NULL), "digest",
		digest, "size", (json_int_t)holding->item.size, "last_use",
		table_json_time(holding->item.used), "private",
		holding->is_private);
}

json_t *holdings_to_json(const GPtrArray *holdings)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < holdings->len; i++)
		json_array_append_new(list,
				      holding_to_json(holdings->pdata[i]));
	return list;
}
