/* chartfs explain: what manifests declare, and what a mount makes of it. */
#include "base/log.h"
#include "cli/common/commands.h"
#include "cli/manifest/report.h"
#include "cli/manifest/summary.h"

#include <stdio.h>

/* The text has every failure in its place, so they are only counted. */
static bool print_text(const struct chart_states *states, char **operands)
{
	g_autofree char *nothing = summary_of_nothing(operands);
	unsigned failed = summary_of(states).failed;

	report_text(states);
	if (states->list->len == 0)
		puts(nothing);
	fflush(stdout);
	if (failed)
		log_error("%u failed; the report says why", failed);
	return failed == 0;
}

int command_explain(int argc, char **argv)
{
	g_auto(reference_flags_t) flags = { 0 };
	gboolean offline = false;
	const GOptionEntry entries[] = {
		{ "offline", 0, 0, G_OPTION_ARG_NONE, &offline,
		  "Make no request; say what the cache lacks", NULL },
		REFERENCE_ENTRIES(flags),
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.operands = "[PATH | CHART]...",
		.summary =
			"Show what the manifests at or below PATH (default: .) declare, how each\nchart resolves, and where a mount serves it or why not.",
		.example = "chartfs explain overlays/production",
		.entries = entries,
		.max_operands = -1,
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	if (reference_flags_check(&flags, options.operands))
		return EXIT_USAGE;
	options_default_to_here(&options);

	/* The report has every failure in its place. */
	if (offline)
		log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_PLAIN);

	const struct chart_state_options how = { .references = &flags,
						 .offline = offline,
						 .keeps_deadline = true };
	g_autoptr(GError) error = NULL;
	g_autoptr(chart_states_t) states =
		chart_states_new(&options, options.operands, &how, &error);
	if (!states)
		return command_failed(error);

	if (!options.json)
		return print_text(states, options.operands) ? EXIT_SUCCESS
							    : EXIT_FAILURE;
	report_json(states);
	return summary_log_faults(states) ? EXIT_SUCCESS : EXIT_FAILURE;
}
