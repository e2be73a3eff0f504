/* chartfs explain: what manifests declare, and what a mount makes of it. */
#include "base/log.h"
#include "cli/common/commands.h"
#include "cli/manifest/report.h"

int command_explain(int argc, char **argv)
{
	gboolean offline = false;
	const GOptionEntry entries[] = {
		{ "offline", 0, 0, G_OPTION_ARG_NONE, &offline,
		  "Make no request; say what the cache lacks", NULL },
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.operands = "PATH...",
		.summary =
			"Show what the manifests at or below PATH declare, how "
			"each chart\nresolves, and where it is served or why "
			"it is not.",
		.example = "chartfs explain overlays/production",
		.entries = entries,
		.min_operands = 1,
		.max_operands = -1,
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;

	/* The report has every failure in its place. */
	if (offline)
		log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_PLAIN);

	const struct chart_state_options how = { .offline = offline,
						 .keeps_deadline = true };
	g_autoptr(chart_states_t) states =
		chart_states_new(&options, options.operands, &how, &error);
	if (!states)
		return command_failed(error);

	(options.json ? report_json : report_text)(states);
	return chart_states_log_faults(states) ? EXIT_SUCCESS : EXIT_FAILURE;
}
