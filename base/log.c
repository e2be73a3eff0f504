#include "base/log.h"

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static _Atomic enum log_level current_level = LOG_LEVEL_WARNING;
static _Atomic enum log_format current_format = LOG_FORMAT_PLAIN;

const char *const log_level_names[] = { "error", "warning", "info", "debug",
					NULL };

void log_configure(enum log_level level, enum log_format format)
{
	current_level = level;
	current_format = format;
}

enum log_level log_current_level(void)
{
	return current_level;
}

enum log_format log_current_format(void)
{
	return current_format;
}

static bool is_printable(gunichar c)
{
	if (!g_unichar_validate(c))
		return false;

	/* Format characters include those that reverse the text's direction. */
	GUnicodeType type = g_unichar_type(c);
	return type != G_UNICODE_CONTROL && type != G_UNICODE_FORMAT &&
	       type != G_UNICODE_LINE_SEPARATOR &&
	       type != G_UNICODE_PARAGRAPH_SEPARATOR;
}

char *log_printable(const char *text)
{
	GString *out = g_string_new(NULL);

	while (*text) {
		gunichar c = g_utf8_get_char_validated(text, -1);
		if (is_printable(c)) {
			g_string_append_unichar(out, c);
			text = g_utf8_next_char(text);
		} else {
			g_string_append_printf(out, "\\x%02x",
					       (unsigned char)*text++);
		}
	}
	return g_string_free(out, false);
}

static char *timestamp(void)
{
	int64_t now = g_get_real_time();
	time_t seconds = now / G_USEC_PER_SEC;
	struct tm tm;
	char text[32];

	strftime(text, sizeof(text), "%FT%T", gmtime_r(&seconds, &tm));
	return g_strdup_printf("%s.%03dZ", text,
			       (int)(now % G_USEC_PER_SEC / 1000));
}

static char *format_line(enum log_level level, enum log_format format,
			 const char *message)
{
	if (format == LOG_FORMAT_PLAIN)
		return g_strdup_printf(
			"chartfs: %s%s\n",
			level == LOG_LEVEL_WARNING ? "warning: " : "", message);

	g_autofree char *time = timestamp();
	if (format == LOG_FORMAT_TEXT)
		return g_strdup_printf("%s %s: %s\n", time,
				       log_level_names[level], message);

	json_auto_t *record =
		json_pack("{ss ss ss}", "time", time, "level",
			  log_level_names[level], "message", message);
	g_autofree char *json = json_dumps(record, JSON_COMPACT);
	return g_strconcat(json, "\n", NULL);
}

void log_write_to(int fd, enum log_level level, enum log_format format,
		  const char *text)
{
	g_autofree char *message = log_printable(text);
	g_autofree char *line = format_line(level, format, message);

	/* One write, so that lines of several processes do not interleave. */
	fd_write_all(fd, line, strlen(line));
}

void log_shared_warning(const char *warning)
{
	const char *path = g_getenv("CHARTFS_WARNINGS");
	autofd int fd =
		path && *path ? open(path,
				     O_WRONLY | O_APPEND | O_CREAT |
					     O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
				     0600)
			      : -1;

	log_write_to(STDERR_FILENO, LOG_LEVEL_WARNING, LOG_FORMAT_PLAIN,
		     warning);
	if (fd >= 0)
		log_write_to(fd, LOG_LEVEL_WARNING, LOG_FORMAT_TEXT, warning);
}

void log_write(enum log_level level, const char *format, ...)
{
	if (level > current_level)
		return;

	int saved = errno;

	va_list args;
	va_start(args, format);
	g_autofree char *raw = g_strdup_vprintf(format, args);
	va_end(args);

	log_write_to(STDERR_FILENO, level, current_format, raw);
	errno = saved;
}
