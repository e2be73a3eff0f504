/* Parses command lines, with the flags that all commands share. */
#pragma once

#include "fetch/client/engine.h"

#include <glib.h>
#include <stdbool.h>
#include <stdlib.h>

#define EXIT_USAGE 2

struct options;

/* Describes a command to the parser, to --help and to the completions. */
struct usage {
	const char *operands; /* such as "PATH..." */
	const char *summary;
	const char *example;
	const GOptionEntry *entries; /* its own flags, or NULL */
	int min_operands;
	int max_operands; /* -1 for any number */
	bool reports;	  /* takes --json */
	bool wraps;	  /* flags end at the first operand */

	/* Lists the operands to offer for typed. Without it, paths are. */
	char **(*choices)(const struct options *options, const char *typed);
};

/* The entries of a command whose only flag sets a gboolean. letter may be 0. */
#define ONE_FLAG(name, letter, variable, help)                                \
	((const GOptionEntry[]){                                              \
		{ name, letter, 0, G_OPTION_ARG_NONE, variable, help, NULL }, \
		G_OPTION_ENTRY_NULL })

struct options {
	char *cache;	  /* absolute */
	char *config;	  /* absolute, or NULL */
	bool cache_given; /* by its flag */
	bool config_given;
	bool json;
	bool files_may_be_missing; /* those that the config names */
	char **operands;	   /* NULL-terminated */
};

/*
 * Exits by itself after --help or a completion, and with EXIT_USAGE on wrong
 * usage.
 */
struct options options_parse(const struct usage *usage, int argc, char **argv);

/* Takes the values of --cache and --config, or NULL for their defaults. */
struct options options_new(const char *cache, const char *config);

/* Reads only the environment, for programs that take helm's or git's flags. */
struct options options_from_environment(void);
void options_clear(struct options *options);

/* Makes "." the only operand, if there is none. */
void options_default_to_here(struct options *options);

/* Starts an engine that may use the credentials of the calling user. */
struct engine *options_open_engine(const struct options *options, bool offline,
				   enum slow_transfers slow_transfers,
				   GError **error);

/* Says what is wrong with the command line; returns EXIT_USAGE. */
int usage_error(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Logs error; returns EXIT_FAILURE. */
int command_failed(const GError *error);

typedef struct options options_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(options_t, options_clear)
