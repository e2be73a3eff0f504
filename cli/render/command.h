/*
 * A "helm template" or "helm version" of which every word is understood, with
 * the chart and the files that it names.
 */
#pragma once

#include "cli/render/chart.h"

enum word_kind {
	WORD_TEXT,
	WORD_CHART,
	WORD_VALUES,   /* one file of --values */
	WORD_SET_FILE, /* one file of --set-file */
};

/* An argument for helm: text, which a path follows unless it is WORD_TEXT. */
struct render_word {
	enum word_kind kind;
	char *text;
	GBytes *content; /* of the file, for the last two kinds */
};

struct render_command {
	GPtrArray *words;	    /* struct render_word * */
	struct render_chart *chart; /* NULL for "version" */
	bool prints_crds;
	const char *namespace; /* the flag's last value, or NULL */
	struct render_key key; /* of all of the above */
};

/*
 * Whether argv may be one of the two commands. If it is another, then
 * render_command_read() fails with CHARTFS_ERROR_DENIED.
 */
bool render_command_is_likely(char **argv);

/* Borrows argv. An error names at most a flag or a path, and never a value. */
struct render_command *render_command_read(char **argv, GError **error);
void render_command_free(struct render_command *command);

/* A floating RENDER_INPUTS_TYPE, for a command that has a chart. */
GVariant *render_command_describe(const struct render_command *command);

typedef struct render_command render_command_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(render_command_t, render_command_free)
