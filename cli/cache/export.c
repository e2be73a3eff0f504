/* chartfs export: write part of the cache to one file. */
#include "index/export.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/url.h"
#include "cli/common/commands.h"
#include "cli/common/table.h"
#include "cli/manifest/chart_state.h"
#include "index/quota.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file's times are coarser than the clock. */
#define CLOCK_SLACK (20 * G_TIME_SPAN_MILLISECOND)

struct choosing {
	struct cache *cache;
	const struct verdicts *verdicts; /* NULL for everything */
	/* A chart from git may need others, known only by their use since. */
	int64_t since;
	bool with_private;
	unsigned left_out;
};

static bool is_from_git(const struct verdict *verdict)
{
	return verdict->chart && verdict->claim->request &&
	       url_kind(verdict->claim->request->repository) == URL_GIT;
}

static bool is_needed(const struct choosing *self, enum cache_area area,
		      const struct digest *key)
{
	struct item item;
	if (!item_find(self->cache, area, key, &item))
		return false;

	for (unsigned i = 0; self->verdicts && i < self->verdicts->list->len;
	     i++) {
		const struct verdict *verdict = self->verdicts->list->pdata[i];

		if ((verdict->chart &&
		     digest_equal(&verdict->chart->digest, key)) ||
		    (is_from_git(verdict) && item.used >= self->since))
			return true;
	}
	return !self->verdicts;
}

static bool admit(struct choosing *self, struct bundle *bundle, bool is_private)
{
	if (is_private && !self->with_private) {
		self->left_out++;
		return false;
	}
	if (is_private && !bundle->salt)
		bundle->salt = g_strdup(cache_salt(self->cache));
	return true;
}

static struct bundle *choose(struct choosing *self, GError **error)
{
	g_autoptr(GPtrArray) entries = catalog_list(self->cache, error);
	g_autoptr(GPtrArray) mirrors = mirror_dir_list(self->cache);
	if (!entries)
		return NULL;

	struct bundle *bundle = bundle_new();
	for (unsigned i = 0; i < entries->len; i++) {
		const struct catalog_entry *entry = entries->pdata[i];
		const struct record *record = entry->record;

		if (is_needed(self, AREA_BLOBS, &record->digest) &&
		    admit(self, bundle,
			  record->is_private || *record->gate_scope))
			g_ptr_array_add(bundle->entries,
					g_steal_pointer(&entries->pdata[i]));
	}
	for (unsigned i = 0; i < mirrors->len; i++) {
		const struct mirror_dir *mirror = mirrors->pdata[i];
		g_autofree char *refs =
			g_build_filename(mirror->path, "packed-refs", NULL);

		if (access(refs, F_OK) == 0 &&
		    is_needed(self, AREA_MIRRORS, &mirror->key) &&
		    admit(self, bundle, *mirror->scope))
			g_ptr_array_add(bundle->mirrors,
					g_steal_pointer(&mirrors->pdata[i]));
	}
	return bundle;
}

/* With the operands in the wrong order, FILE would be somebody's manifest. */
static bool check_replaceable(const char *path, GError **error)
{
	autofd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char start[sizeof(BUNDLE_CONTENTS_NAME)] = "";
	struct stat st;

	if (fd < 0)
		return errno == ENOENT ||
		       fail_errno(error, "cannot read %s", path);
	if (fstat(fd, &st) == 0 && S_ISREG(st.st_mode) &&
	    (read(fd, start, sizeof(start) - 1) == 0 ||
	     g_str_equal(start, BUNDLE_CONTENTS_NAME)))
		return true;
	return fail(error, CHARTFS_ERROR_INVALID,
		    "%s exists and is not an export; name the file to write "
		    "first",
		    path);
}

static bool write_file(struct cache *cache, const struct bundle *bundle,
		       const char *path, GError **error)
{
	g_autofree char *parent = g_path_get_dirname(path);
	g_autofree char *draft = g_strconcat(path, ".XXXXXX", NULL);
	autofd int fd = g_mkdir_with_parents(parent, 0755) < 0
				? -1
				: g_mkstemp_full(draft, O_RDWR | O_CLOEXEC,
						 bundle->salt ? 0600 : 0666);
	if (fd < 0)
		return fail_errno(error, "cannot write %s", path);

	if (bundle_export(cache, bundle, fd, error) &&
	    ((fsync(fd) == 0 && rename(draft, path) == 0) ||
	     fail_errno(error, "cannot write %s", path)))
		return true;
	unlink(draft);
	return false;
}

static void report(const struct bundle *bundle, unsigned left_out, bool json)
{
	json_auto_t *counts = json_pack(
		"{si si si}", "charts", bundle->entries->len, "repositories",
		bundle->mirrors->len, "private_left_out", left_out);

	if (left_out)
		log_warning("left out %u that needed a credential; --private "
			    "includes them",
			    left_out);
	if (json)
		table_print_json(counts);
	else
		printf("Exported %u charts and %u repositories\n",
		       bundle->entries->len, bundle->mirrors->len);
}

int command_export(int argc, char **argv)
{
	gboolean with_private = false;
	const GOptionEntry entries[] = {
		{ "private", 0, 0, G_OPTION_ARG_NONE, &with_private,
		  "Include what was fetched with a credential", NULL },
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.operands = "FILE [PATH...]",
		.summary =
			"Write to FILE what the manifests at or below PATH need, "
			"fetching it if\nneed be; or without PATH, the whole "
			"cache.",
		.example = "chartfs export charts.tar ~/src/gitops",
		.entries = entries,
		.min_operands = 1,
		.max_operands = -1,
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	const char *file = options.operands[0];
	g_autoptr(GError) error = NULL;
	if (!check_replaceable(file, &error))
		return command_failed(error);

	struct choosing self = { .since = g_get_real_time() - CLOCK_SLACK,
				 .with_private = with_private };
	g_autoptr(verdicts_t) verdicts =
		options.operands[1]
			? verdicts_new(&options, options.operands + 1,
				       &(struct verdict_options){
					       .keeps_files = true },
				       &error)
			: NULL;
	if (verdicts && !verdicts_log_faults(verdicts))
		return EXIT_FAILURE;

	g_autoptr(cache_t) cache =
		error ? NULL : cache_open(options.cache, &error);
	self.cache = cache;
	self.verdicts = verdicts;
	g_autoptr(bundle_t) bundle = cache ? choose(&self, &error) : NULL;
	if (!bundle || !write_file(cache, bundle, file, &error))
		return command_failed(error);
	report(bundle, self.left_out, options.json);
	return EXIT_SUCCESS;
}
