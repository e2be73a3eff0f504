/* chartfs import: read an export into the cache. */
#include "index/import.h"

#include "base/error.h"
#include "base/fd.h"
#include "cli/common/commands.h"
#include "cli/common/driver_caches.h"
#include "cli/common/options.h"
#include "cli/common/table.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static const struct usage usage = {
	.operands = "FILE",
	.summary = "Add what \"chartfs export\" wrote to the cache. A damaged "
		   "FILE is refused,\nand changes nothing.",
	.example = "chartfs import charts.tar",
	.min_operands = 1,
	.max_operands = 1,
	.reports = true,
};

static GBytes *map(const char *path, GError **error)
{
	autofd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		return fail_errno_null(error, "cannot read it");
	if (!S_ISREG(st.st_mode))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "it is not a regular file");

	g_autoptr(GMappedFile) file =
		g_mapped_file_new_from_fd(fd, false, error);
	return file ? g_mapped_file_get_bytes(file) : NULL;
}

int command_import(int argc, char **argv)
{
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	g_autoptr(GError) error = NULL;
	g_autoptr(GBytes) export = map(options.operands[0], &error);
	g_autoptr(export_contents_t) contents =
		export ? import_inspect(export, &error) : NULL;
	g_autoptr(cache_t) cache =
		contents && driver_caches_enter(options.cache, &error)
			? cache_open(options.cache, &error)
			: NULL;

	if (!cache || !import_apply(cache, contents, export, &error)) {
		g_prefix_error(&error, "%s: ", options.operands[0]);
		return command_failed(error);
	}

	unsigned charts = contents->entries->len;
	unsigned mirrors = contents->mirrors->len;
	if (options.json)
		table_print_json_new(json_pack("{si si}", "charts", charts,
					       "repositories", mirrors));
	else
		printf("Imported %u %s and %u %s\n", charts,
		       charts == 1 ? "chart" : "charts", mirrors,
		       mirrors == 1 ? "repository" : "repositories");
	return EXIT_SUCCESS;
}
