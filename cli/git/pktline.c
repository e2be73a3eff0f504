#include "cli/git/pktline.h"

#include "base/fd.h"

#include <string.h>
#include <unistd.h>

#define HEADER_SIZE 4

static bool read_more(int fd, GString *text, size_t size)
{
	size_t done = text->len;

	g_string_set_size(text, done + size);
	while (done < text->len) {
		ssize_t got = TEMP_FAILURE_RETRY(
			read(fd, text->str + done, text->len - done));

		if (got <= 0)
			return false;
		done += got;
	}
	return true;
}

char **pktline_read(int fd, GString *raw)
{
	g_autoptr(GStrvBuilder) lines = g_strv_builder_new();

	g_string_truncate(raw, 0);
	for (size_t start = 0; read_more(fd, raw, HEADER_SIZE);
	     start = raw->len) {
		if (strspn(raw->str + start, "0123456789abcdef") != HEADER_SIZE)
			break;

		size_t size = g_ascii_strtoull(raw->str + start, NULL, 16);
		if (size == 0)
			return g_strv_builder_end(lines);
		if (size <= HEADER_SIZE)
			continue;
		if (!read_more(fd, raw, size - HEADER_SIZE))
			break;

		g_autofree char *line =
			g_strdup(raw->str + start + HEADER_SIZE);
		g_strv_builder_add(lines, g_strchomp(line));
	}
	return NULL;
}

bool pktline_write(int fd, const char *const *lines)
{
	g_autoptr(GString) raw = g_string_new(NULL);

	for (; *lines; lines++)
		g_string_append_printf(raw, "%04zx%s\n",
				       HEADER_SIZE + strlen(*lines) + 1,
				       *lines);
	g_string_append(raw, "0000");
	return fd_write_all(fd, raw->str, raw->len);
}

char *pktline_read_plain(int fd)
{
	g_autoptr(GString) line = g_string_new(NULL);

	while (read_more(fd, line, 1))
		if (line->str[line->len - 1] == '\n')
			return g_strndup(line->str, line->len - 1);
	return NULL;
}
