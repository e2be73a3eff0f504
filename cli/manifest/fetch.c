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

static void summarize(const struct verdicts *verdicts)
{
	g_autoptr(GHashTable) all = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) fetched = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < verdicts->list->len; i++) {
		const struct verdict *verdict = verdicts->list->pdata[i];

		if (verdict->chart && verdict->claim->request)
			g_hash_table_add(all, (void *)verdict->chart);
		if (verdict->standing == STANDING_FETCHED ||
		    verdict->standing == STANDING_SHARED)
			g_hash_table_add(fetched, (void *)verdict->chart);
	}
	printf("%u fetched, %u already cached\n", g_hash_table_size(fetched),
	       g_hash_table_size(all) - g_hash_table_size(fetched));
}

int command_fetch(int argc, char **argv)
{
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;
	g_autoptr(verdicts_t) verdicts =
		verdicts_new(&options, options.operands,
			     &(struct verdict_options){ 0 }, &error);
	if (!verdicts)
		return command_failed(error);

	(options.json ? report_json : summarize)(verdicts);
	return verdicts_log_faults(verdicts) ? EXIT_SUCCESS : EXIT_FAILURE;
}
