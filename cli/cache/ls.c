/* chartfs ls: what is cached. */
#include "base/log.h"
#include "cli/cache/inventory.h"
#include "cli/common/commands.h"
#include "cli/common/table.h"

#include <stdio.h>
#include <unistd.h>

/* This is for a person at a terminal; a script gets no line at all. */
static void print_empty(const char *cache)
{
	g_autofree char *shown = log_printable(cache);

	printf("The cache %s has no charts or repositories.\n", shown);
}

int command_ls(int argc, char **argv)
{
	gboolean all = false;
	const struct usage usage = {
		.operands = "[WHAT...]",
		.summary =
			"List the charts and git repositories in the cache. Each WHAT is a chart's\n"
			"NAME or NAME@VERSION, a digest, or a URL, and limits the list.",
		.example = "chartfs ls --json",
		.entries = ONE_FLAG(
			"all", 'a', &all,
			"Also list indexes, and archives that have lost their names"),
		.max_operands = -1,
		.reports = true,
		.choices = inventory_choices,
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

	inventory_warn_unmatched(inventory, options.operands);

	g_autoptr(GPtrArray) shown = g_ptr_array_new();
	for (unsigned i = 0; i < inventory->entries->len; i++) {
		struct cache_entry *cached = inventory->entries->pdata[i];

		if ((all || cached->record ||
		     cached->item.area == AREA_MIRRORS) &&
		    cache_entry_matches(cached, options.operands))
			g_ptr_array_add(shown, cached);
	}

	if (options.json)
		table_print_json_new(json_pack(
			"{so sI sI}", "entries", inventory_to_json(shown),
			"size",
			(json_int_t)quota_usage(inventory->cache,
						inventory->items),
			"max_size", (json_int_t)inventory->config->max_size));
	else if (shown->len == 0 && !options.operands[0] &&
		 isatty(STDOUT_FILENO))
		print_empty(options.cache);
	else
		inventory_print(shown);
	return EXIT_SUCCESS;
}
