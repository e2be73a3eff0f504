/* chartfs gc: bring the cache within its quota. */
#include "cli/cache/inventory.h"
#include "cli/common/commands.h"
#include "cli/common/table.h"
#include "index/usage.h"

#include <stdio.h>

/* The entries that the items stand for. Charts may share an archive. */
static GPtrArray *entries_of(const struct inventory *inventory,
			     const GArray *items)
{
	GPtrArray *entries = g_ptr_array_new();
	g_autoptr(GHashTable) keys =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (unsigned i = 0; i < items->len; i++) {
		const struct quota_item *item =
			&g_array_index(items, struct quota_item, i);

		g_hash_table_add(keys, g_strdup(digest_hex(&item->key).text));
	}
	for (unsigned i = 0; i < inventory->entries->len; i++) {
		struct cache_entry *cached = inventory->entries->pdata[i];

		if (g_hash_table_contains(keys,
					  digest_hex(&cached->item.key).text))
			g_ptr_array_add(entries, cached);
	}
	return entries;
}

static bool collect(const struct inventory *inventory, bool dry_run, bool json,
		    GError **error)
{
	const struct cache *cache = inventory->cache;
	uint64_t swept = quota_sweep(cache, dry_run);
	uint64_t usage = quota_usage(cache, inventory->items);
	uint64_t limit = usage_limit(cache, inventory->config->max_size);
	uint64_t expired = quota_put_expired_first(
		inventory->items, inventory->config->render_ttl);
	uint64_t excess = MAX(expired, usage - MIN(usage, limit));
	g_autoptr(GArray) items =
		quota_evict(cache, inventory->items, excess, dry_run, error);
	if (!items ||
	    (!dry_run && items->len > 0 && !chart_db_prune(cache, error)))
		return false;

	g_autoptr(GPtrArray) evicted = entries_of(inventory, items);
	uint64_t freed = swept + quota_size(items);
	usage -= quota_size(items);
	if (json) {
		table_print_json_new(json_pack(
			"{sb so sI sI sI}", "dry_run", dry_run, "evicted",
			inventory_to_json(evicted), "freed", (json_int_t)freed,
			"size", (json_int_t)usage, "max_size",
			(json_int_t)limit));
		return true;
	}

	g_autofree char *freed_text = table_size(freed);
	g_autofree char *usage_text = table_size(usage);
	g_autofree char *limit_text = table_size(limit);
	inventory_print(evicted);
	printf("%s %s, leaving %s of %s%s\n", dry_run ? "Would free" : "Freed",
	       freed_text, usage_text, limit_text,
	       usage > limit ? "; the rest is in use" : "");
	return true;
}

int command_gc(int argc, char **argv)
{
	gboolean dry_run = false;
	const struct usage usage = {
		.summary =
			"Delete what killed processes left, and evict what was "
			"used least recently\nuntil the cache is within "
			"max-size. Whatever is in use stays.",
		.example = "chartfs gc --dry-run",
		.entries = ONE_FLAG("dry-run", 'n', &dry_run,
				    "Only say what would go"),
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;
	g_autoptr(inventory_t) inventory = inventory_open(&options, &error);

	if (!inventory || !collect(inventory, dry_run, options.json, &error))
		return command_failed(error);
	return EXIT_SUCCESS;
}
