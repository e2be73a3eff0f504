/* The project's one error domain. Messages never hold a credential. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define CHARTFS_ERROR (chartfs_error_quark())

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

/* The steps of a fetch, in order. An error may say which of them failed. */
enum fetch_step {
	STEP_UNKNOWN,
	STEP_CONFIG,  /* chartfs's own settings forbid or prevent the request */
	STEP_NAME,    /* resolving the origin's host name */
	STEP_PROXY,   /* reaching the proxy, or being let through it */
	STEP_CONNECT, /* connecting to the origin */
	STEP_TLS,   /* the handshake of TLS or SSH, and the server's identity */
	STEP_LOGIN, /* finding a credential, or having it accepted */
	STEP_INDEX, /* listing the versions, tags or refs, and choosing one */
	STEP_ARCHIVE, /* downloading and checking the chart or the commit */
	STEP_COUNT,
};

GQuark chartfs_error_quark(void);

/* A fixed lower-case word for logs, metrics and JSON, such as "not_found". */
const char *error_code_name(enum error_code code);

/* Whether error is set and has this code. */
bool error_is(const GError *error, enum error_code code);

void error_set(GError **error, enum error_code code, const char *format, ...)
	G_GNUC_PRINTF(3, 4);

/* Sets CHARTFS_ERROR_IO with errno's text appended. Preserves errno. */
void error_set_errno(GError **error, const char *format, ...)
	G_GNUC_PRINTF(2, 3);

/* A fixed lower-case word, such as "tls". */
const char *fetch_step_name(enum fetch_step step);

/* The reverse. Returns STEP_UNKNOWN for any other name, and for NULL. */
enum fetch_step fetch_step_from_name(const char *name);

/*
 * Records which step *error arose in, and what the user can do about it. fix is
 * a lower-case imperative with no secret, or NULL for the step's usual advice.
 * Does nothing if there is no error or it has a step already, so the call that
 * is nearest to the fault decides. Copying or prefixing an error keeps both.
 */
void error_set_step(GError **error, enum fetch_step step, const char *fix);

/* Replaces the fix, for a caller that knows more about the cause. */
void error_replace_fix(GError *error, const char *fix);

/* Gives *error the step and the fix of cause, which it rewords. */
void error_inherit_step(GError **error, const GError *cause);

/* What error_set_step() recorded: STEP_UNKNOWN and NULL if nothing. */
enum fetch_step error_step(const GError *error);
const char *error_fix(const GError *error);

/*
 * Marks *error, if there is one, as a refusal that has to stop the build: the
 * tool must not be left to pull the chart itself. Copying or prefixing an error
 * keeps the mark, and so does error_inherit_step().
 */
void error_fail_closed(GError **error);
bool error_fails_closed(const GError *error);

/* These set *error and yield false. Static analysers can see into macros. */
#define fail(error, ...) (error_set(error, __VA_ARGS__), false)
#define fail_errno(error, ...) (error_set_errno(error, __VA_ARGS__), false)

/* The same, for functions that return a pointer. */
#define fail_null(error, ...) (error_set(error, __VA_ARGS__), NULL)
#define fail_errno_null(error, ...) (error_set_errno(error, __VA_ARGS__), NULL)
