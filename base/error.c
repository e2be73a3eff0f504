#include "base/error.h"

#include <errno.h>

GQuark error_quark(void)
{
	return g_quark_from_static_string("chartfs");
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
