/* Logs one line per event to standard error. Safe from any thread. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum log_level {
	LOG_LEVEL_ERROR,
	LOG_LEVEL_WARNING,
	LOG_LEVEL_INFO,
	LOG_LEVEL_DEBUG,
};

/* The name of each level, and then NULL. */
extern const char *const log_level_names[];

enum log_format {
	LOG_FORMAT_PLAIN, /* "chartfs: ...", for commands */
	LOG_FORMAT_TEXT,  /* time, level and message, for a mount */
	LOG_FORMAT_JSON,
};

/* Until this is called, warnings and errors are logged, plain. */
void log_configure(enum log_level level, enum log_format format);
enum log_level log_current_level(void);
enum log_format log_current_format(void);

/* The message is passed through log_printable(). Preserves errno. */
void log_write(enum log_level level, const char *format, ...)
	G_GNUC_PRINTF(2, 3);

/* Writes one such line to fd, whatever log_configure() was told. */
void log_write_to(int fd, enum log_level level, enum log_format format,
		  const char *text);

/*
 * Warns on standard error and in the file that CHARTFS_WARNINGS names, since
 * kustomize and Argo CD discard the former if a helm or git succeeds.
 */
void log_shared_warning(const char *warning);

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)

/*
 * A copy of untrusted text that is valid UTF-8 and cannot start a new line or
 * steer a terminal: control characters and stray bytes become \xNN.
 */
char *log_printable(const char *text);
