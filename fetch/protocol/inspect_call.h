/*
 * The exchange with an inspector: a short-lived process that reads one file of
 * a mount's caller, with that caller's privileges, or one for the render cache.
 * It receives one message, and answers with one packet that holds a boxed
 * GVariant, or exits without one.
 */
#pragma once

/* The worker's binary is an inspector when it is run with this argument. */
#define INSPECTOR_OPTION "--inspect"

/* An enum inspection, the user, the group, and a path. */
#define INSPECT_CALL_FORMAT "(uuu^ay)"

#define MAX_INSPECT_ANSWER_SIZE (128 << 10)

/* Each comes with a descriptor, for which O_PATH is enough. */
enum inspection {
	INSPECT_PROGRAM,      /* the descriptor is an executable */
	INSPECT_REPOSITORIES, /* it is the root in which the path is resolved */
	INSPECT_CONFIG,	      /* it is a config file */
	INSPECT_RENDER,	      /* it holds a serialised RENDER_INPUTS_TYPE */
};

/*
 * What a "helm template" reads: whether it prints CRDs; its arguments; its
 * values files; the files of --set-file; the chart's archive; and, if that is
 * empty, each path and content in the chart's directory.
 */
#define RENDER_INPUTS_TYPE "(baayaayaayaya(ayay))"
#define RENDER_INPUTS_FORMAT "(b@aay@aay@aay@ay@a(ayay))"

/* renders, render-ttl, render-check and max-size; all 0 for a bad config. */
#define CONFIG_ANSWER_TYPE "(bxtt)"

/* The chart's name; why the render may vary, or ""; whether to try it twice. */
#define RENDER_ANSWER_TYPE "(ssb)"

#define PROGRAM_ANSWER_TYPE "u"	       /* an enum program_kind */
#define REPOSITORIES_ANSWER_TYPE "aay" /* name, URL, name, URL and so on */

enum program_kind {
	PROGRAM_UNREADABLE,
	PROGRAM_NO_MODULES, /* not written in Go, or compressed */
	PROGRAM_HELM,
	PROGRAM_ARGOCD,
	PROGRAM_EMBEDS_HELM,
	PROGRAM_OTHER,
	PROGRAM_KIND_COUNT,
};
