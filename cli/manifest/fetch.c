/* chartfs fetch: warm the cache for manifests. */
#include "cli/common/commands.h"
#include "cli/manifest/report.h"

#include <stdio.h>

static const struct usage usage = {
	.operands = "PATH...",
	.summary = "Bring the charts of every manifest at or below PATH into "
		   "the cache.",
	.example = "chartfs fetch ~/src/gitops",
	.min_operands = 1,
	.max_operands = -1,
	.reports = true,
};

static void summarize(const struct chart_states *states)
{
	g_autoptr(GHashTable) all = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) fetched = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < states->list->len; i++) {
		const struct chart_state *state = states->list->pdata[i];

		if (state->chart && state->decl->request)
			g_hash_table_add(all, (void *)state->chart);
		if (state->status == CHART_FETCHED ||
		    state->status == CHART_SHARED)
			g_hash_table_add(fetched, (void *)state->chart);
	}
	printf("%u fetched, %u already cached\n", g_hash_table_size(fetched),
	       g_hash_table_size(all) - g_hash_table_size(fetched));
}

int command_fetch(int argc, char **argv)
{
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;
	g_autoptr(chart_states_t) states =
		chart_states_new(&options, options.operands,
				 &(struct chart_state_options){ 0 }, &error);
	if (!states)
		return command_failed(error);

	(options.json ? report_json : summarize)(states);
	return chart_states_log_faults(states) ? EXIT_SUCCESS : EXIT_FAILURE;
}
