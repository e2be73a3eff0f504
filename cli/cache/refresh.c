/* chartfs refresh: make the next build ask the origin about cached things. */
#include "index/refresh.h"
#include "base/error.h"
#include "cli/cache/inventory.h"
#include "cli/common/commands.h"
#include "cli/common/table.h"
#include "index/health_records.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The cache's user could not read what root records, and would ignore it. */
static bool check_user(const struct cache *cache, GError **error)
{
	g_autofree char *blobs = cache_file(cache, AREA_BLOBS, NULL);
	struct stat status;

	if (geteuid() != 0 || stat(blobs, &status) != 0 || status.st_uid == 0)
		return true;
	return fail(error, CHARTFS_ERROR_DENIED,
		    "%s belongs to user %u; run this command as that user",
		    cache_path(cache), status.st_uid);
}

/* A health record could keep the next build from asking, so those go too. */
static bool refresh(const struct cache *cache, const GPtrArray *chosen,
		    char **operands, GError **error)
{
	if (!*operands)
		return refresh_record(cache, NULL, "", error) &&
		       health_records_clear(cache, NULL, error);

	for (unsigned i = 0; i < chosen->len; i++) {
		const struct cache_entry *cached = chosen->pdata[i];
		const char *name = cached->record ? cached->record->name : "";

		if (!refresh_record(cache, cached->source, name, error) ||
		    !health_records_clear(cache, cached->source, error))
			return false;
	}
	refresh_trim(cache);

	/* An origin that has always failed has nothing in the cache. */
	for (char **next = operands; *next; next++)
		if (strstr(*next, "://") &&
		    !health_records_clear(cache, *next, error))
			return false;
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
		.choices = inventory_choices,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;
	g_autoptr(inventory_t) inventory = inventory_open(&options, &error);
	if (!inventory || !check_user(inventory->cache, &error))
		return command_failed(error);

	inventory_warn_unmatched(inventory, options.operands);

	g_autoptr(GPtrArray) chosen = g_ptr_array_new();
	for (unsigned i = 0; i < inventory->entries->len; i++) {
		struct cache_entry *cached = inventory->entries->pdata[i];

		if (cached->source &&
		    cache_entry_matches(cached, options.operands))
			g_ptr_array_add(chosen, cached);
	}
	if (!refresh(inventory->cache, chosen, options.operands, &error))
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
