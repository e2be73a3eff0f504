/* chartfs evict: remove chosen things from the cache. */
#include "base/log.h"
#include "cli/cache/inventory.h"
#include "cli/common/commands.h"
#include "cli/common/table.h"

#include <stdio.h>

/* Whether a chart that is to stay has the same archive. */
static bool is_shared(const GPtrArray *staying,
		      const struct cache_entry *cached)
{
	for (unsigned i = 0; i < staying->len; i++) {
		const struct cache_entry *other = staying->pdata[i];

		if (other->item.area == cached->item.area &&
		    digest_equal(&other->item.key, &cached->item.key))
			return true;
	}
	return false;
}

/* Evicts the chosen entries. Those that it cannot evict leave the array. */
static bool evict(const struct cache *cache, GPtrArray *chosen,
		  const GPtrArray *staying, GError **error)
{
	g_autoptr(GPtrArray) records = g_ptr_array_new();

	for (unsigned i = 0; i < chosen->len; i++) {
		const struct cache_entry *cached = chosen->pdata[i];
		g_autoptr(GError) cause = NULL;

		if (is_shared(staying, cached) ||
		    quota_evict_item(cache, &cached->item, false, &cause)) {
			if (cached->record)
				g_ptr_array_add(records,
						(void *)cached->record);
			continue;
		}
		log_error("%s %s: %s", cached->source ?: "an archive",
			  cached->record ? cached->record->name
					 : cache_entry_kind(cached),
			  cause->message);
		g_ptr_array_remove_index(chosen, i--);
	}
	return records->len == 0 || chart_db_remove(cache, records, error);
}

int command_evict(int argc, char **argv)
{
	gboolean all = false;
	const struct usage usage = {
		.operands = "WHAT...",
		.summary =
			"Remove things from the cache. Each WHAT is a chart's "
			"NAME or NAME@VERSION,\na digest, or a URL, which "
			"stands for all that came from below it.",
		.example =
			"chartfs evict redis@19.0.1 https://charts.example.com",
		.entries = ONE_FLAG("all", 'a', &all, "Evict everything"),
		.max_operands = -1,
		.reports = true,
		.choices = inventory_choices,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	if (!all == !options.operands[0])
		return usage_error("expected either WHAT... or --all");

	g_autoptr(GError) error = NULL;
	g_autoptr(inventory_t) inventory = inventory_open(&options, &error);
	if (!inventory)
		return command_failed(error);

	inventory_warn_unmatched(inventory, options.operands);

	g_autoptr(GPtrArray) chosen = g_ptr_array_new();
	g_autoptr(GPtrArray) staying = g_ptr_array_new();
	for (unsigned i = 0; i < inventory->entries->len; i++) {
		struct cache_entry *cached = inventory->entries->pdata[i];

		g_ptr_array_add(cache_entry_matches(cached, options.operands)
					? chosen
					: staying,
				cached);
	}

	unsigned wanted = chosen->len;
	bool success = evict(inventory->cache, chosen, staying, &error);
	unsigned failed = wanted - chosen->len;
	if (options.json) {
		table_print_json_new(json_pack("{so}", "evicted",
					       inventory_to_json(chosen)));
	} else {
		inventory_print(chosen);
		printf("%u evicted", chosen->len);
		if (failed)
			printf(", %u failed", failed);
		putchar('\n');
	}
	if (!success)
		return command_failed(error);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
