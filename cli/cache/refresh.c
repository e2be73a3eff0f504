/* chartfs refresh: make the next build ask the origin about cached things. */
#include "index/refresh.h"
#include "cli/cache/inventory.h"
#include "cli/common/commands.h"
#include "cli/common/table.h"

#include <stdio.h>

static bool record_each(const struct cache *cache, const GPtrArray *chosen,
			GError **error)
{
	for (unsigned i = 0; i < chosen->len; i++) {
		const struct cache_entry *cached = chosen->pdata[i];
		const char *name = cached->record ? cached->record->name : "";

		if (!refresh_record(cache, cached->source, name, error))
			return false;
	}
	refresh_trim(cache);
	return true;
}

int command_refresh(int argc, char **argv)
{
	const struct usage usage = {
		.operands = "[WHAT...]",
		.summary =
			"Make the next build ask the origin about cached things, or "
			"about all of\nthem. They stay cached in case it fails. Each "
			"WHAT is a chart's NAME or\nNAME@VERSION, a digest, or a "
			"URL, which stands for all that came from below it.",
		.example = "chartfs refresh redis https://charts.example.com",
		.max_operands = -1,
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;
	g_autoptr(inventory_t) inventory = inventory_open(&options, &error);
	if (!inventory)
		return command_failed(error);

	g_autoptr(GPtrArray) chosen = g_ptr_array_new();
	for (unsigned i = 0; i < inventory->entries->len; i++) {
		struct cache_entry *cached = inventory->entries->pdata[i];

		if (cached->source &&
		    cache_entry_matches(cached, options.operands))
			g_ptr_array_add(chosen, cached);
	}
	if (!(*options.operands
		      ? record_each(inventory->cache, chosen, &error)
		      : refresh_record(inventory->cache, NULL, "", &error)))
		return command_failed(error);

	if (options.json) {
		table_print_json_new(json_pack("{so}", "refreshed",
					       inventory_to_json(chosen)));
	} else {
		inventory_print(chosen);
		printf("%u to be checked on next use\n", chosen->len);
	}
	return EXIT_SUCCESS;
}
