/* The flags that say what a mount logs, how and where. */
#pragma once

#include "base/log.h"

/* Set the defaults before parsing. */
struct log_options {
	enum log_level level;
	enum log_format format;
	char *file; /* NULL for standard error */

	char *level_name; /* as given, or NULL */
	char *format_name;
};

/* Entries for a command's table of flags. */
/* clang-format off */
#define LOG_OPTIONS_ENTRIES(logging) \
	{ "log-level", 0, 0, G_OPTION_ARG_STRING, &(logging).level_name, \
	  "Log down to error, warning, info or debug", "LEVEL" }, \
	{ "log-format", 0, 0, G_OPTION_ARG_STRING, &(logging).format_name, \
	  "Log as text or json", "FORMAT" }, \
	{ "log-file", 0, 0, G_OPTION_ARG_FILENAME, &(logging).file, \
	  "Append the log to FILE", "FILE" }
/* clang-format on */

/* Fills in level and format from their names. */
bool log_options_parse(struct log_options *logging, GError **error);
void log_options_clear(struct log_options *logging);

/*
 * A descriptor for the log of the mount on path, or -1. With no file named,
 * that is standard error, or in the background a file in the state directory.
 */
int log_options_open(const struct log_options *logging, const char *path,
		     bool background, GError **error);

/* Makes this process and its children log to fd, as asked. */
void log_options_begin(const struct log_options *logging, int fd);

typedef struct log_options log_options_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(log_options_t, log_options_clear)
