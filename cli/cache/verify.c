/* chartfs verify: check everything in the cache against its digest. */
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
	/* Only its inputs open a render, which is checked at each use. */
	if (item->area == AREA_RENDERS)
		return true;
	if (item->area == AREA_INDEXES)
		return repo_index_verify(cache, &item->key, error);
	if (item->area == AREA_BLOBS) {
		g_autoptr(GBytes) bytes = blobs_read(cache, &item->key, error);

		return bytes != NULL;
	}

	g_autoptr(mirror_dir_t) mirror = mirror_dir_peek(cache, &item->key);
	return !mirror || mirror_dir_verify(mirror, error);
}

/* Takes over subject. failure is why the repair failed, or NULL. */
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

	/* Deleting is safe even if it is in use: readers have a good copy. */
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
	g_autoptr(table_t) table = table_new("KIND", "SOURCE", "CHART",
					     "VERSION", "PROBLEM", NULL);
	size_t count = json_array_size(audit->problems);

	for (size_t i = 0; i < count; i++) {
		json_t *problem = json_array_get(audit->problems, i);

		table_add(table, json_member_text(problem, "kind"),
			  json_member_text(problem, "source"),
			  json_member_text(problem, "chart"),
			  json_member_text(problem, "version"),
			  json_member_text(problem, "problem"));
	}
	table_print(table);
	printf("%u checked, %zu damaged, %zu removed\n", checked, count,
	       count - audit->unrepaired);
}

int command_verify(int argc, char **argv)
{
	gboolean repair = false;
	const struct usage usage = {
		.summary = "Read everything in the cache, and report what is "
			   "damaged.",
		.example = "chartfs verify --repair",
		.entries = ONE_FLAG(
			"repair", 0, &repair,
			"Remove what is damaged, so that it is fetched again"),
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;
	g_autoptr(inventory_t) inventory = inventory_open(&options, &error);
	if (!inventory)
		return command_failed(error);

	json_auto_t *problems = json_array();
	struct audit audit = { inventory->cache, repair, problems, 0 };
	unsigned checked = inventory->entries->len;
	audit_chart_db(&audit, inventory->damage);
	for (unsigned i = 0; i < checked; i++)
		audit_entry(&audit, inventory->entries->pdata[i]);

	if (options.json)
		table_print_json_new(json_pack("{si sO}", "checked", checked,
					       "problems", problems));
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
