#include "fs/projection/helm_load.h"

/*
 * A RECORD_HELM_LOAD: the chart, process, uid, gid, project, touched, probes,
 * as_subchart, the slot's id, repositories, listed and deleted.
 */
#define LOAD_TYPE "(ayiuuayxa(tx)xtmaaybaay)"
#define LOAD_FORMAT "(^ayiuu^ayxa(tx)xtm^aayb^aay)"

static struct helm_load *allocate(void)
{
	struct helm_load *load = g_new0(struct helm_load, 1);

	load->probes = g_array_new(false, false, sizeof(struct probe));
	load->deleted = g_ptr_array_new_null_terminated(1, g_free, true);
	return load;
}

struct helm_load *helm_load_new(const struct caller *caller, const char *chart)
{
	struct helm_load *load = allocate();

	load->chart = g_strdup(chart);
	load->process = caller->process;
	load->uid = caller->uid;
	load->gid = caller->gid;
	load->project = g_strdup(caller->project);
	load->touched = g_get_monotonic_time();
	return load;
}

void helm_load_free(void *data)
{
	struct helm_load *load = data;

	record_drop(&load->record);
	g_clear_pointer(&load->current, current_plan_unref);
	g_clear_pointer(&load->slot, slot_unref);
	g_free(load->chart);
	g_free(load->project);
	g_strfreev(load->repositories);
	g_array_unref(load->probes);
	g_ptr_array_unref(load->deleted);
	g_free(load);
}

void helm_load_save(struct helm_load *load)
{
	GVariantBuilder probes;

	g_variant_builder_init(&probes, G_VARIANT_TYPE("a(tx)"));
	for (unsigned i = 0; i < load->probes->len; i++) {
		const struct probe *probe =
			&g_array_index(load->probes, struct probe, i);

		g_variant_builder_add(&probes, "(tx)", probe->reader,
				      probe->expires);
	}
	record_write_value(&load->record, RECORD_HELM_LOAD, 0,
			   g_variant_new(LOAD_FORMAT, load->chart,
					 load->process, load->uid, load->gid,
					 load->project, load->touched, &probes,
					 load->as_subchart, slot_id(load->slot),
					 load->repositories, load->listed,
					 load->deleted->pdata));
}

struct helm_load *helm_load_restore(struct record *record, struct slots *slots)
{
	struct helm_load *load = allocate();
	g_autoptr(GVariant) saved = record_value(record, LOAD_TYPE);
	g_autoptr(GVariantIter) probes = NULL;
	g_autofree char **deleted = NULL;
	uint64_t slot;
	gboolean listed;

	g_variant_get(saved, LOAD_FORMAT, &load->chart, &load->process,
		      &load->uid, &load->gid, &load->project, &load->touched,
		      &probes, &load->as_subchart, &slot, &load->repositories,
		      &listed, &deleted);
	for (struct probe probe; g_variant_iter_next(
		     probes, "(tx)", &probe.reader, &probe.expires);)
		g_array_append_val(load->probes, probe);
	for (char **name = deleted; *name; name++)
		g_ptr_array_add(load->deleted, *name);
	load->slot = slots_find_restored(slots, slot);
	load->listed = listed && load->slot;
	load->record = record;
	return load;
}
