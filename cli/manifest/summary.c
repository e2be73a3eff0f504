#include "cli/manifest/summary.h"

#include "base/log.h"
#include "base/path.h"

#include <stdio.h>

/* States that share a fetch or an invalid manifest give one address. */
static const void *subject_of(const struct chart_states *states,
			      const struct chart_state *state)
{
	if (state->base)
		return state->base->error ? (const void *)state
					  : state->base->checkout;
	if (state->dir->plan->invalid)
		return state->dir;
	if (state->chart)
		return state->chart;
	return (const void *)batch_outcome(states->batch, state->decl) ?: state;
}

struct summary summary_of(const struct chart_states *states)
{
	g_autoptr(GHashTable) present = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) fetched = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) failed = g_hash_table_new(NULL, NULL);
	unsigned skipped = 0;

	for (unsigned i = 0; i < states->list->len; i++) {
		const struct chart_state *state = states->list->pdata[i];
		void *subject = (void *)subject_of(states, state);

		if (state->status == CHART_SKIPPED)
			skipped++;
		else if (state->is_fault)
			g_hash_table_add(failed, subject);
		else if (state->base || (state->chart && state->decl->request))
			g_hash_table_add(present, subject);
		if (state->status == CHART_FETCHED ||
		    state->status == CHART_SHARED)
			g_hash_table_add(fetched, subject);
	}
	return (struct summary){
		.fetched = g_hash_table_size(fetched),
		.cached =
			g_hash_table_size(present) - g_hash_table_size(fetched),
		.failed = g_hash_table_size(failed),
		.skipped = skipped,
	};
}

void summary_print(const struct summary *summary)
{
	printf("%u fetched, %u already cached", summary->fetched,
	       summary->cached);
	if (summary->failed)
		printf(", %u failed", summary->failed);
	if (summary->skipped)
		printf(", %u skipped", summary->skipped);
	putchar('\n');
}

/* Such as "apps/redis.yaml:7: redis: ". Outside git, the path is absolute. */
static char *place_of(const struct chart_state *state)
{
	const struct chart_decl *decl = state->decl;
	const char *root = state->dir->tree->path;

	/* The refusal of a whole manifest already has a location. */
	if (!decl || state->dir->plan->invalid)
		return *state->file == '/'
			       ? g_strdup("")
			       : g_strconcat(state->file, ": ", NULL);

	const char *name = state->base && !state->base->checkout
				   ? decl->repository
				   : decl->name;
	GString *place = g_string_new(NULL);
	if (state->file)
		g_string_printf(place, "%s:%u: ",
				root[1] ? path_below(root, state->file)
						  ?: state->file
					: state->file,
				decl->line);
	if (*name)
		g_string_append_printf(place, "%s: ", name);
	return g_string_free(place, false);
}

/* The states that have one reason. */
struct cause {
	const struct chart_state *first;
	unsigned others;
};

static void log_cause(const struct cause *cause)
{
	const struct chart_state *state = cause->first;
	g_autofree char *place = place_of(state);
	g_autofree char *others =
		cause->others ? g_strdup_printf(" (and %u more like it)",
						cause->others)
			      : NULL;

	log_error("%s%s%s%s%s", place, state->reason, others ?: "",
		  state->fix ? ". To fix: " : "", state->fix ?: "");
}

bool summary_log_faults(const struct chart_states *states)
{
	g_autoptr(GPtrArray) causes = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GHashTable) by_reason =
		g_hash_table_new(g_str_hash, g_str_equal);

	for (unsigned i = 0; i < states->list->len; i++) {
		const struct chart_state *state = states->list->pdata[i];
		if (!state->is_fault)
			continue;

		/* A mistake in a manifest has to be corrected in each place. */
		bool is_whole = state->dir->plan->invalid;
		struct cause *cause =
			is_whole || state->status == CHART_FAILED
				? g_hash_table_lookup(by_reason, state->reason)
				: NULL;
		if (cause) {
			cause->others += !is_whole;
			continue;
		}
		cause = g_new0(struct cause, 1);
		cause->first = state;
		g_ptr_array_add(causes, cause);
		g_hash_table_insert(by_reason, state->reason, cause);
	}
	for (unsigned i = 0; i < causes->len; i++)
		log_cause(causes->pdata[i]);
	return causes->len == 0;
}

void summary_log_skipped(const struct chart_states *states)
{
	for (unsigned i = 0; i < states->list->len; i++) {
		const struct chart_state *state = states->list->pdata[i];
		if (state->status != CHART_SKIPPED)
			continue;

		g_autofree char *place = place_of(state);
		log_warning("%sskipped: %s", place, state->reason);
	}
}

char *summary_of_nothing(char **operands)
{
	g_autofree char *joined = g_strjoinv(", ", operands);
	g_autofree char *places = log_printable(
		g_str_equal(joined, ".") ? "this directory" : joined);

	return g_strdup_printf(
		"No chart or remote base is declared in %s. Looked for " SCAN_SUBJECTS
		".",
		places);
}
