/* chartfs verify: check everything in the cache against its digest. */
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/cache/inventory.h"
#include "cli/common/commands.h"
#include "cli/common/table.h"
#include "index/blobs.h"
#include "index/mirror_dir.h"
#include "index/repo_index.h"

#include <stdio.h>

struct audit {
	struct cache *cache;
	bool repair;
	json_t *problems;
	unsigned unrepaired;
};

static bool check(struct cache *cache, const struct quota_item *item,
		  GError **error)
{
	if (item->area == AREA_INDEXES)
		return repo_index_verify(cache, &item->key, error);
	if (item->area == AREA_BLOBS) {
		g_autoptr(GBytes) bytes = blobs_read(cache, &item->key, error);

		return bytes != NULL;
	}

	g_autoptr(mirror_dir_t) mirror = mirror_dir_peek(cache, &item->key);
	return !mirror || mirror_dir_verify(mirror, error);
}

/* Takes subject. failure is why it could not be repaired, or NULL. */
static void add_problem(struct audit *audit, json_t *subject,
			const GError *damage, const GError *failure)
{
	bool repaired = audit->repair && !failure;

	if (failure)
		log_error("%s", failure->message);
	json_object_set_new(subject, "problem",
			    json_from_text(damage->message));
	json_object_set_new(subject, "repaired", json_boolean(repaired));
	json_array_append_new(audit->problems, subject);
	audit->unrepaired += !repaired;
}

static void audit_entry(struct audit *audit, const struct cache_entry *cached)
{
	const struct quota_item *item = &cached->item;
	g_autoptr(GError) damage = NULL;
	g_autoptr(GError) failure = NULL;
	struct quota_item now;

	/* It may have been evicted meanwhile. */
	if (check(audit->cache, item, &damage) ||
	    !quota_find(audit->cache, item->area, &item->key, &now))
		return;

	/* Even if it is in use: a reader of a chart has a sound copy. */
	g_autofree char *path =
		cache_key_path(audit->cache, item->area, &item->key);
	if (audit->repair)
		cache_discard(audit->cache, path, &failure);
	add_problem(audit, cache_entry_to_json(cached), damage, failure);
}

static void audit_chart_db(struct audit *audit, const GError *known)
{
	g_autoptr(GError) damage = NULL;
	g_autoptr(GError) failure = NULL;

	if (!known && chart_db_verify(audit->cache, &damage))
		return;
	if (audit->repair)
		chart_db_discard(audit->cache, &failure);
	add_problem(audit, json_pack("{ss}", "kind", "catalog"),
		    known ?: damage, failure);
}

static void print(const struct audit *audit, unsigned checked)
{
	static const char *const keys[] = { "kind", "source", "chart",
					    "version", "problem" };
	g_autoptr(table_t) table = table_new("KIND", "SOURCE", "CHART",
					     "VERSION", "PROBLEM", NULL);
	size_t count = json_array_size(audit->problems);

	for (size_t i = 0; i < count; i++) {
		const json_t *problem = json_array_get(audit->problems, i);
		const char *cells[G_N_ELEMENTS(keys)];

		for (size_t k = 0; k < G_N_ELEMENTS(keys); k++)
			cells[k] = json_string_value(
				json_object_get(problem, keys[k]));
		table_add(table, cells[0], cells[1], cells[2], cells[3],
			  cells[4]);
	}
	table_print(table);
	printf("%u checked, %zu damaged, %zu removed\n", checked, count,
	       count - audit->unrepaired);
}

int command_verify(int argc, char **argv)
{
	gboolean repair = false;
	const GOptionEntry entries[] = {
		{ "repair", 0, 0, G_OPTION_ARG_NONE, &repair,
		  "Remove what is damaged, so that it is fetched again", NULL },
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.summary = "Read everything in the cache, and report what is "
			   "damaged.",
		.example = "chartfs verify --repair",
		.entries = entries,
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;
	g_autoptr(inventory_t) inventory = inventory_open(&options, &error);
	if (!inventory)
		return command_failed(error);

	struct audit audit = { inventory->cache, repair, json_array(), 0 };
	unsigned checked = inventory->contents->len;
	json_auto_t *report = json_pack("{si so}", "checked", checked,
					"problems", audit.problems);
	audit_chart_db(&audit, inventory->damage);
	for (unsigned i = 0; i < checked; i++)
		audit_entry(&audit, inventory->contents->pdata[i]);

	if (options.json)
		table_print_json(report);
	else
		print(&audit, checked);
	if (repair && json_array_size(audit.problems) > 0 &&
	    !chart_db_prune(inventory->cache, &error))
		return command_failed(error);
	if (audit.unrepaired && !repair)
		log_error(
			"the cache is damaged; run \"chartfs verify --repair\"");
	return audit.unrepaired ? EXIT_FAILURE : EXIT_SUCCESS;
}
