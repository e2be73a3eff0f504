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

struct pktline_message *pktline_read(int fd)
{
	g_autoptr(pktline_t) message = g_new(struct pktline_message, 1);
	GString *raw = message->raw = g_string_new(NULL);

	message->lines = g_ptr_array_new_with_free_func(g_free);
	while (read_more(fd, raw, HEADER_SIZE)) {
		const char *header = raw->str + raw->len - HEADER_SIZE;
		if (strspn(header, "0123456789abcdef") != HEADER_SIZE)
			break;

		size_t size = g_ascii_strtoull(header, NULL, 16);
		if (size == 0)
			return g_steal_pointer(&message);
		if (size <= HEADER_SIZE)
			continue;

		size -= HEADER_SIZE;
		if (!read_more(fd, raw, size))
			break;
		g_ptr_array_add(message->lines,
				g_strchomp(g_strndup(raw->str + raw->len - size,
						     size)));
	}
	return NULL;
}

void pktline_free(struct pktline_message *message)
{
	g_string_free(message->raw, true);
	g_ptr_array_unref(message->lines);
	g_free(message);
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
