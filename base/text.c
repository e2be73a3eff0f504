#include "base/text.h"

#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define MAX_TEXT_SIZE (4 << 20)
#define BOM "\xef\xbb\xbf"

static bool starts_with(const void *data, size_t size, const char *mark)
{
	return size >= strlen(mark) && memcmp(data, mark, strlen(mark)) == 0;
}

char *text_decode(const void *data, size_t size)
{
	g_autofree char *converted = NULL;
	if (starts_with(data, size, "\xff\xfe") ||
	    starts_with(data, size, "\xfe\xff")) {
		data = converted = g_convert(data, (gssize)size, "UTF-8",
					     "UTF-16", NULL, &size, NULL);
		if (!converted)
			return NULL;
	}

	const char *bytes = data;
	g_autoptr(GString) text = g_string_sized_new(size);
	size_t start = text_bom_size(data, size);
	for (size_t i = start; i < size; i++) {
		if (bytes[i] == '\0')
			return NULL;
		if (bytes[i] != '\r')
			g_string_append_c(text, bytes[i]);
		else if (i + 1 == size || bytes[i + 1] != '\n')
			g_string_append_c(text, '\n');
	}
	return g_string_free(g_steal_pointer(&text), false);
}

char *text_read(const char *path, GError **error)
{
	autofd int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "cannot read %s: %s", path, g_strerror(errno));

	g_autoptr(GBytes) bytes =
		fd < 0 ? NULL : fd_read_all(fd, MAX_TEXT_SIZE);
	if (!bytes)
		return fail_errno_null(error, "cannot read %s", path);

	char *text = text_decode(g_bytes_get_data(bytes, NULL),
				 g_bytes_get_size(bytes));
	if (!text)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s is not a text file", path);
	return text;
}

GBytes *text_read_bytes(const char *path, GError **error)
{
	char *text = text_read(path, error);

	return text ? g_bytes_new_take(text, strlen(text)) : NULL;
}

char *text_read_secret(const char *path, GError **error)
{
	char *text = text_read(path, error);
	if (!text)
		return NULL;

	size_t length = strlen(text);
	while (length > 0 && text[length - 1] == '\n')
		text[--length] = '\0';
	return text;
}

bool text_has_control(const char *text)
{
	for (; *text; text++)
		if (g_ascii_iscntrl(*text))
			return true;
	return false;
}

size_t text_bom_size(const void *data, size_t size)
{
	return starts_with(data, size, BOM) ? strlen(BOM) : 0;
}

int text_compare_elements(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

char *text_find_line(const char *text, const char *pattern)
{
	g_auto(GStrv) lines = g_strsplit_set(text, "\r\n", -1);

	for (char **line = lines; *line; line++)
		if (g_regex_match_simple(pattern, *line, G_REGEX_RAW, 0))
			return g_strdup(*line);
	return NULL;
}
