/* chartfs gc: bring the cache within its quota. */
#include "cli/cache/inventory.h"
#include "cli/common/commands.h"
#include "cli/common/table.h"

#include <stdio.h>

struct collection {
	bool dry_run;
	GPtrArray *evicted; /* struct cache_entry * */
	uint64_t freed;
	uint64_t size; /* afterwards */
	uint64_t limit;
};

static void note_evicted(struct collection *self,
			 const struct inventory *inventory, const GArray *items)
{
	g_autoptr(GHashTable) gone =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (unsigned i = 0; i < items->len; i++) {
		const struct quota_item *item =
			&g_array_index(items, struct quota_item, i);

		g_hash_table_add(gone, g_strdup(digest_hex(&item->key).text));
		self->freed += item->size;
		self->size -= item->size;
	}
	for (unsigned i = 0; i < inventory->contents->len; i++) {
		struct cache_entry *cached = inventory->contents->pdata[i];

		if (g_hash_table_contains(gone,
					  digest_hex(&cached->item.key).text))
			g_ptr_array_add(self->evicted, cached);
	}
}

static bool collect(struct collection *self, const struct inventory *inventory,
		    GError **error)
{
	const struct cache *cache = inventory->cache;

	self->freed = quota_sweep(cache, self->dry_run);
	self->size = quota_usage(cache, inventory->items);
	self->limit = quota_limit(cache, inventory->config->max_size);

	g_autoptr(GArray) items =
		quota_evict(cache, inventory->items,
			    self->size - MIN(self->size, self->limit),
			    self->dry_run, error);
	if (!items)
		return false;
	note_evicted(self, inventory, items);
	return self->dry_run || items->len == 0 || chart_db_prune(cache, error);
}

static void print(const struct collection *self)
{
	g_autofree char *freed = table_size(self->freed);
	g_autofree char *size = table_size(self->size);
	g_autofree char *limit = table_size(self->limit);

	cache_entries_print(self->evicted);
	printf("%s %s, leaving %s of %s%s\n",
	       self->dry_run ? "Would free" : "Freed", freed, size, limit,
	       self->size > self->limit ? "; the rest is in use" : "");
}

static void print_json(const struct collection *self)
{
	json_auto_t *report = json_pack(
		"{sb so sI sI sI}", "dry_run", self->dry_run, "evicted",
		cache_entries_to_json(self->evicted), "freed",
		(json_int_t)self->freed, "size", (json_int_t)self->size,
		"max_size", (json_int_t)self->limit);

	table_print_json(report);
}

int command_gc(int argc, char **argv)
{
	gboolean dry_run = false;
	const GOptionEntry entries[] = {
		{ "dry-run", 'n', 0, G_OPTION_ARG_NONE, &dry_run,
		  "Only say what would go", NULL },
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.summary =
			"Delete what killed processes left, and evict what was "
			"used least recently\nuntil the cache is within "
			"max-size. Whatever is in use stays.",
		.example = "chartfs gc --dry-run",
		.entries = entries,
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;
	g_autoptr(inventory_t) inventory = inventory_open(&options, &error);
	g_autoptr(GPtrArray) evicted = g_ptr_array_new();
	struct collection self = { .dry_run = dry_run, .evicted = evicted };

	if (!inventory || !collect(&self, inventory, &error))
		return command_failed(error);
	(options.json ? print_json : print)(&self);
	return EXIT_SUCCESS;
}
