#include "cli/render/entry.h"

#include "base/log.h"
#include "index/sealed.h"
#include "index/timestamps.h"

#define ENTRY_TYPE "(uxssayay)"
#define ENTRY_FORMAT "(uxss@ay@ay)"

#define MAX_BARRED_CHARTS 4096

struct render_entry *render_entry_read(const struct render_job *job)
{
	g_autoptr(GVariant) stored =
		sealed_read(job->store->cache, &job->secret, ENTRY_TYPE);
	if (!stored)
		return NULL;

	g_autoptr(render_entry_t) entry = g_new0(struct render_entry, 1);
	g_autoptr(GVariant) out = NULL;
	g_autoptr(GVariant) err = NULL;
	uint32_t state;

	g_variant_get(stored, ENTRY_FORMAT, &state, &entry->made, &entry->chart,
		      &entry->reason, &out, &err);
	entry->state = state;
	entry->output.out = g_variant_get_data_as_bytes(out);
	entry->output.err = g_variant_get_data_as_bytes(err);
	return cache_is_fresh(entry->made, job->store->ttl)
		       ? g_steal_pointer(&entry)
		       : NULL;
}

static GVariant *variant_of(GBytes *bytes)
{
	g_autoptr(GBytes) none = g_bytes_new(NULL, 0);

	return g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING,
					bytes ?: none, true);
}

bool render_entry_write(const struct render_job *job,
			struct render_entry *entry, GError **error)
{
	entry->made = g_get_real_time();
	return sealed_write(job->store->cache, &job->secret,
			    g_variant_new(ENTRY_FORMAT, entry->state,
					  entry->made, entry->chart,
					  entry->reason ?: "",
					  variant_of(entry->output.out),
					  variant_of(entry->output.err)),
			    error);
}

void render_entry_free(struct render_entry *entry)
{
	g_free(entry->chart);
	g_free(entry->reason);
	render_output_clear(&entry->output);
	g_free(entry);
}

static struct digest name_of_bar(const struct render_job *job)
{
	const struct render_command *command = job->command;
	const struct render_key *key =
		command->chart ? &command->chart->key : &command->key;

	return sealed_name(job->store->cache, &key->digest);
}

void render_bar_chart(const struct render_job *job)
{
	struct digest name = name_of_bar(job);
	g_autoptr(GError) error = NULL;

	if (!timestamp_touch(job->store->cache, TIMESTAMPS_BARRED, &name,
			     &error))
		log_debug("%s", error->message);
	timestamps_trim(job->store->cache, TIMESTAMPS_BARRED,
			MAX_BARRED_CHARTS);
}

bool render_is_barred(const struct render_job *job)
{
	struct digest name = name_of_bar(job);

	return timestamp_get(job->store->cache, TIMESTAMPS_BARRED, &name) != 0;
}
