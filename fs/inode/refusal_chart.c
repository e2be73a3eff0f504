#include "fs/inode/refusal_chart.h"

#include "base/fd.h"
#include "base/log.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>
#include <sys/mman.h>

#define NAME "chartfs-refusal"

/* More than the headers of tar and gzip take, for one file. */
#define ARCHIVE_OVERHEAD 4096

static char *compose_metadata(const char *reason)
{
	g_autofree char *printable = log_printable(reason);
	g_autoptr(GString) quoted = g_string_new(printable);

	/* Helm would print a backslash before each double quote. */
	g_strdelimit(quoted->str, "\"", '\'');
	g_string_replace(quoted, "'", "''", 0);
	return g_strdup_printf("apiVersion: v2\n"
			       "name: " NAME "\n"
			       "version: 'chartfs: %s'\n",
			       quoted->str);
}

static GBytes *pack(const char *metadata)
{
	size_t size = strlen(metadata);
	size_t capacity = 2 * size + ARCHIVE_OVERHEAD;
	char *buffer = g_malloc(capacity);
	size_t used = 0;
	struct archive *writer = archive_write_new();
	struct archive_entry *entry = archive_entry_new();

	archive_entry_set_pathname(entry, NAME "/Chart.yaml");
	archive_entry_set_mode(entry, AE_IFREG | 0644);
	archive_entry_set_size(entry, (la_int64_t)size);
	archive_write_set_format_ustar(writer);
	archive_write_add_filter_gzip(writer);
	archive_write_set_filter_option(writer, "gzip", "timestamp", NULL);

	/* Helm fails on a damaged archive too, so errors need no handling. */
	archive_write_open_memory(writer, buffer, capacity, &used);
	archive_write_header(writer, entry);
	archive_write_data(writer, metadata, size);
	archive_write_free(writer);
	archive_entry_free(entry);
	return g_bytes_new_take(buffer, used);
}

static void add_files(struct chart *chart, const char *metadata)
{
	size_t size = strlen(metadata);

	chart->fd = memfd_create(NAME, MFD_CLOEXEC);
	if (chart->fd < 0 || !fd_write_all(chart->fd, metadata, size))
		return;
	g_clear_pointer(&chart->packed, g_bytes_unref);
	chart->archive.size = 0;
	chart_add_file(chart, "Chart.yaml", 0, size);
	/* kustomize reads this before it runs helm. */
	chart_add_file(chart, "values.yaml", 0, 0);
	/* A blind mount sees by the last two files that a build has ended. */
	chart_add_file(chart, "templates/NOTES.txt", 0, 0);
}

struct chart *refusal_chart_new(enum chart_layout layout, const char *reason)
{
	g_autofree char *metadata = compose_metadata(reason);
	g_autoptr(GBytes) archive = pack(metadata);
	struct chart *chart =
		chart_new_packed(NAME, "0.0.0", NAME ".tgz", archive, NULL);

	if (layout == LAYOUT_UNPACKED)
		add_files(chart, metadata);
	return chart;
}
