/* chartfs ls: what is cached. */
#include "base/log.h"
#include "cli/cache/inventory.h"
#include "cli/common/commands.h"
#include "cli/common/table.h"

int command_ls(int argc, char **argv)
{
	gboolean all = false;
	const struct usage usage = {
		.summary = "List the charts and git repositories in the cache.",
		.example = "chartfs ls --json",
		.entries = ONE_FLAG(
			"all", 'a', &all,
			"Also list indexes, and archives that have lost their names"),
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;
	g_autoptr(inventory_t) inventory = inventory_open(&options, &error);
	if (!inventory)
		return command_failed(error);
	if (inventory->damage) {
		log_error("%s; run \"chartfs verify --repair\"",
			  inventory->damage->message);
		return EXIT_FAILURE;
	}

	g_autoptr(GPtrArray) shown = g_ptr_array_new();
	for (unsigned i = 0; i < inventory->entries->len; i++) {
		struct cache_entry *cached = inventory->entries->pdata[i];

		if (all || cached->record || cached->item.area == AREA_MIRRORS)
			g_ptr_array_add(shown, cached);
	}

	if (options.json)
		table_print_json_new(json_pack(
			"{so sI sI}", "entries", inventory_to_json(shown),
			"size",
			(json_int_t)quota_usage(inventory->cache,
						inventory->items),
			"max_size", (json_int_t)inventory->config->max_size));
	else
		inventory_print(shown);
	return EXIT_SUCCESS;
}
