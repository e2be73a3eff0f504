/* chartfs fetch: warm the cache for manifests. */
#include "base/log.h"
#include "cli/common/commands.h"
#include "cli/git/user.h"
#include "cli/manifest/report.h"
#include "cli/manifest/summary.h"

#include <stdio.h>

/* Without the rule, kustomize would not use what has been fetched. */
static void check_rule(const struct chart_states *states)
{
	for (unsigned i = 0; i < states->list->len; i++) {
		const struct chart_state *state = states->list->pdata[i];

		if (state->base && !state->reason &&
		    !state->base->checkout->uses_cache &&
		    state->dir->plan->kind == PLAN_KUSTOMIZE) {
			log_warning(
				"no insteadOf rule sends %s through chartfs; " GIT_REWRITE_FIX,
				state->decl->repository);
			return;
		}
	}
}

int command_fetch(int argc, char **argv)
{
	g_auto(reference_flags_t) flags = { 0 };
	const GOptionEntry entries[] = { REFERENCE_ENTRIES(flags),
					 G_OPTION_ENTRY_NULL };
	const struct usage usage = {
		.operands = "[PATH | CHART]...",
		.summary =
			"Bring the charts and remote bases of every manifest at or below PATH\n(default: .) into the cache. A CHART is REPOSITORY/NAME, URL/NAME or\noci://HOST/NAME, with any @VERSION.",
		.example = "chartfs fetch ~/src/gitops",
		.entries = entries,
		.max_operands = -1,
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	if (reference_flags_check(&flags, options.operands))
		return EXIT_USAGE;
	options_default_to_here(&options);

	const struct chart_state_options how = { .references = &flags };
	g_autoptr(GError) error = NULL;
	g_autoptr(chart_states_t) states =
		chart_states_new(&options, options.operands, &how, &error);
	if (!states)
		return command_failed(error);

	struct summary summary = summary_of(states);
	g_autofree char *nothing = summary_of_nothing(options.operands);
	summary_log_skipped(states);
	check_rule(states);

	bool success = summary_log_faults(states);
	if (options.json)
		report_json(states);
	else if (states->list->len == 0)
		puts(nothing);
	else
		summary_print(&summary);
	return success ? EXIT_SUCCESS : EXIT_FAILURE;
}
