#include "base/error.h"

#include <errno.h>

/* GLib allocates this with each GError of the domain, and sets the names. */
typedef struct {
	enum fetch_step step;
	char *fix;
	bool fails_closed;
} ChartfsErrorPrivate;

static void chartfs_error_private_init(ChartfsErrorPrivate *details)
{
	*details = (ChartfsErrorPrivate){ STEP_UNKNOWN, NULL, false };
}

static void chartfs_error_private_copy(const ChartfsErrorPrivate *from,
				       ChartfsErrorPrivate *to)
{
	*to = *from;
	to->fix = g_strdup(from->fix);
}

static void chartfs_error_private_clear(ChartfsErrorPrivate *details)
{
	g_free(details->fix);
}

G_DEFINE_EXTENDED_ERROR(ChartfsError, chartfs_error)

/*
 * ThreadSanitizer cannot see the lock under which GLib registers the domain on
 * first use, so that is done before there are threads.
 */
__attribute__((constructor)) static void register_domain(void)
{
	chartfs_error_quark();
}

const char *error_code_name(enum error_code code)
{
	static const char *const names[CHARTFS_ERROR_COUNT] = {
		[CHARTFS_ERROR_NOT_FOUND] = "not_found",
		[CHARTFS_ERROR_DENIED] = "denied",
		[CHARTFS_ERROR_UNAVAILABLE] = "unavailable",
		[CHARTFS_ERROR_TIMEOUT] = "timeout",
		[CHARTFS_ERROR_INVALID] = "invalid",
		[CHARTFS_ERROR_CORRUPT] = "corrupt",
		[CHARTFS_ERROR_TOO_LARGE] = "too_large",
		[CHARTFS_ERROR_IO] = "io",
	};

	return (unsigned)code < CHARTFS_ERROR_COUNT ? names[code] : "unknown";
}

bool error_is(const GError *error, enum error_code code)
{
	return g_error_matches(error, CHARTFS_ERROR, (int)code);
}

void error_set(GError **error, enum error_code code, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *message = g_strdup_vprintf(format, args);
	va_end(args);

	g_set_error_literal(error, CHARTFS_ERROR, (int)code, message);
}

void error_set_errno(GError **error, const char *format, ...)
{
	int saved = errno;

	va_list args;
	va_start(args, format);
	g_autofree char *message = g_strdup_vprintf(format, args);
	va_end(args);

	error_set(error, CHARTFS_ERROR_IO, "%s: %s", message,
		  g_strerror(saved));
	errno = saved;
}

const char *fetch_step_name(enum fetch_step step)
{
	static const char *const names[STEP_COUNT] = {
		[STEP_UNKNOWN] = "unknown", [STEP_CONFIG] = "config",
		[STEP_NAME] = "name",	    [STEP_PROXY] = "proxy",
		[STEP_CONNECT] = "connect", [STEP_TLS] = "tls",
		[STEP_LOGIN] = "login",	    [STEP_INDEX] = "index",
		[STEP_ARCHIVE] = "archive",
	};

	return names[step];
}

enum fetch_step fetch_step_from_name(const char *name)
{
	for (enum fetch_step step = 0; step < STEP_COUNT; step++)
		if (g_strcmp0(fetch_step_name(step), name) == 0)
			return step;
	return STEP_UNKNOWN;
}

/* Returns NULL if error is NULL or of another domain. */
static ChartfsErrorPrivate *details_of(const GError *error)
{
	return error && error->domain == CHARTFS_ERROR
		       ? chartfs_error_get_private(error)
		       : NULL;
}

void error_set_step(GError **error, enum fetch_step step, const char *fix)
{
	ChartfsErrorPrivate *details = error ? details_of(*error) : NULL;

	if (!details || details->step != STEP_UNKNOWN || step == STEP_UNKNOWN ||
	    (unsigned)step >= STEP_COUNT)
		return;
	details->step = step;
	details->fix = fix && *fix ? g_strdup(fix) : NULL;
}

void error_replace_fix(GError *error, const char *fix)
{
	ChartfsErrorPrivate *details = details_of(error);

	if (!details)
		return;
	g_free(details->fix);
	details->fix = g_strdup(fix);
}

void error_inherit_step(GError **error, const GError *cause)
{
	error_set_step(error, error_step(cause), error_fix(cause));
	if (error_fails_closed(cause))
		error_fail_closed(error);
}

enum fetch_step error_step(const GError *error)
{
	const ChartfsErrorPrivate *details = details_of(error);

	return details ? details->step : STEP_UNKNOWN;
}

const char *error_fix(const GError *error)
{
	const ChartfsErrorPrivate *details = details_of(error);

	return details ? details->fix : NULL;
}

void error_fail_closed(GError **error)
{
	ChartfsErrorPrivate *details = error ? details_of(*error) : NULL;

	if (details)
		details->fails_closed = true;
}

bool error_fails_closed(const GError *error)
{
	const ChartfsErrorPrivate *details = details_of(error);

	return details && details->fails_closed;
}
