#include "cli/manifest/lock_changes.h"

#include "base/json.h"
#include "cli/common/table.h"

#include <stdio.h>

GArray *lock_changes_new(const GPtrArray *old, const GPtrArray *new)
{
	GArray *changes = g_array_new(false, false, sizeof(struct lock_change));

	for (unsigned i = 0; i < old->len; i++) {
		const struct lock_change change = {
			old->pdata[i], old->pdata[i],
			lockfile_get(new, old->pdata[i])
		};

		if (!change.new || !lock_entry_agrees(change.old, change.new))
			g_array_append_val(changes, change);
	}
	for (unsigned i = 0; i < new->len; i++) {
		const struct lock_change change = { new->pdata[i], NULL,
						    new->pdata[i] };

		if (!lockfile_get(old, change.new))
			g_array_append_val(changes, change);
	}
	return changes;
}

static void print_side(const char *label, const struct lock_entry *entry)
{
	if (!entry)
		return;

	printf("  %s %s %s\n", label, entry->version, entry->pin);
	for (unsigned i = 0; i < entry->parts->len; i++) {
		const struct lock_entry *part = entry->parts->pdata[i];

		printf("      with %s %s %s\n", part->name, part->version,
		       part->pin);
	}
}

void lock_changes_print(const GArray *changes)
{
	for (unsigned i = 0; i < changes->len; i++) {
		const struct lock_change *change =
			&g_array_index(changes, struct lock_change, i);
		const struct lock_entry *key = change->key;
		const char *verb = change->new ? "Updated" : "Removed";

		printf("%s %s \"%s\" from %s\n", change->old ? verb : "Added",
		       key->name, key->wanted, key->source);
		print_side("old", change->old);
		print_side("new", change->new);
	}
}

static json_t *describe(const struct lock_entry *entry)
{
	return entry ? json_pack("{ss ss}", "locked", entry->version,
				 "locked_to", entry->pin)
		     : json_null();
}

void lock_changes_print_json(const GArray *changes)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < changes->len; i++) {
		const struct lock_change *change =
			&g_array_index(changes, struct lock_change, i);
		const struct lock_entry *key = change->key;

		json_array_append_new(
			list,
			json_pack("{ss ss ss so so}", "name", key->name,
				  "repository", key->source, "version",
				  key->wanted, "old", describe(change->old),
				  "new", describe(change->new)));
	}
	table_print_json_new(json_pack("{so}", "changes", list));
}
