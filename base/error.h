/* The project's one error domain. Messages never hold a credential. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define CHARTFS_ERROR (error_quark())

/* What a caller can act on; the message says the rest. */
enum error_code {
	CHARTFS_ERROR_NOT_FOUND,   /* the origin answered: no such thing */
	CHARTFS_ERROR_DENIED,	   /* by the origin, or by our own policy */
	CHARTFS_ERROR_UNAVAILABLE, /* the origin or worker did not answer */
	CHARTFS_ERROR_TIMEOUT,	   /* the deadline passed */
	CHARTFS_ERROR_INVALID,	   /* input that people wrote is wrong */
	CHARTFS_ERROR_CORRUPT,	   /* bytes are not what they claim to be */
	CHARTFS_ERROR_TOO_LARGE,   /* past a limit, which the message names */
	CHARTFS_ERROR_IO,	   /* a local system call failed */
	CHARTFS_ERROR_COUNT,
};

GQuark error_quark(void);

/* A fixed lower-case word for logs, metrics and JSON, such as "not_found". */
const char *error_code_name(enum error_code code);

/* Whether error is set and has this code. */
bool error_is(const GError *error, enum error_code code);

void error_set(GError **error, enum error_code code, const char *format, ...)
	G_GNUC_PRINTF(3, 4);

/* Sets CHARTFS_ERROR_IO with errno's text appended. Preserves errno. */
void error_set_errno(GError **error, const char *format, ...)
	G_GNUC_PRINTF(2, 3);

/* These set *error and yield false. Static analysers can see into macros. */
#define fail(error, ...) (error_set(error, __VA_ARGS__), false)
#define fail_errno(error, ...) (error_set_errno(error, __VA_ARGS__), false)

/* The same, for functions that return a pointer. */
#define fail_null(error, ...) (error_set(error, __VA_ARGS__), NULL)
#define fail_errno_null(error, ...) (error_set_errno(error, __VA_ARGS__), NULL)
