/* chartfs export: write part of the cache to one file. */
#include "index/export.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/timing.h"
#include "base/url.h"
#include "cli/common/commands.h"
#include "cli/common/table.h"
#include "cli/manifest/chart_state.h"
#include "index/quota.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct export_filter {
	struct cache *cache;
	const struct chart_states *states; /* NULL for everything */
	/*
	 * When the fetch began. A chart from git needs whatever was used since.
	 */
	int64_t since;
	bool with_private;
	unsigned left_out;
};

static bool is_from_git(const struct chart_state *state)
{
	return state->chart && state->decl->request &&
	       url_kind(state->decl->request->repository) == URL_GIT;
}

static bool is_needed(const struct export_filter *self, enum cache_area area,
		      const struct digest *key)
{
	struct quota_item item;
	if (!quota_find(self->cache, area, key, &item))
		return false;

	for (unsigned i = 0; self->states && i < self->states->list->len; i++) {
		const struct chart_state *state = self->states->list->pdata[i];

		if ((state->chart &&
		     digest_equal(&state->chart->digest, key)) ||
		    (is_from_git(state) && item.used >= self->since))
			return true;
	}
	return !self->states;
}

static bool may_export(struct export_filter *self,
		       struct export_contents *contents, bool is_private)
{
	if (is_private && !self->with_private) {
		self->left_out++;
		return false;
	}
	if (is_private && !contents->salt)
		contents->salt = g_strdup(cache_salt(self->cache));
	return true;
}

static struct export_contents *choose(struct export_filter *self,
				      GError **error)
{
	g_autoptr(GPtrArray) entries = chart_db_list(self->cache, error);
	g_autoptr(GPtrArray) mirrors = mirror_dir_list(self->cache);
	if (!entries)
		return NULL;

	struct export_contents *contents = export_contents_new();
	for (unsigned i = 0; i < entries->len; i++) {
		const struct chart_db_entry *entry = entries->pdata[i];
		const struct record *record = entry->record;

		if (is_needed(self, AREA_BLOBS, &record->digest) &&
		    may_export(self, contents,
			       record->is_private || *record->second_scope))
			g_ptr_array_add(contents->entries,
					g_steal_pointer(&entries->pdata[i]));
	}
	for (unsigned i = 0; i < mirrors->len; i++) {
		const struct mirror_dir *mirror = mirrors->pdata[i];

		if (mirror_dir_is_filled(mirror) &&
		    is_needed(self, AREA_MIRRORS, &mirror->key) &&
		    may_export(self, contents, *mirror->scope))
			g_ptr_array_add(contents->mirrors,
					g_steal_pointer(&mirrors->pdata[i]));
	}
	return contents;
}

/* Guards against swapped operands, which would overwrite a manifest. */
static bool check_replaceable(const char *path, GError **error)
{
	autofd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char start[sizeof(EXPORT_CONTENTS_NAME)] = "";
	struct stat st;

	if (fd < 0)
		return errno == ENOENT ||
		       fail_errno(error, "cannot read %s", path);
	if (fstat(fd, &st) == 0 && S_ISREG(st.st_mode) &&
	    (read(fd, start, sizeof(start) - 1) == 0 ||
	     g_str_equal(start, EXPORT_CONTENTS_NAME)))
		return true;
	return fail(error, CHARTFS_ERROR_INVALID,
		    "%s exists and is not an export; name the file to write "
		    "first",
		    path);
}

static bool write_file(struct cache *cache,
		       const struct export_contents *contents, const char *path,
		       GError **error)
{
	g_autofree char *parent = g_path_get_dirname(path);
	g_autofree char *temp = g_strconcat(path, ".XXXXXX", NULL);
	autofd int fd = g_mkdir_with_parents(parent, 0755) < 0
				? -1
				: g_mkstemp_full(temp, O_RDWR | O_CLOEXEC,
						 contents->salt ? 0600 : 0666);
	if (fd < 0)
		return fail_errno(error, "cannot write %s", path);

	if (export_write(cache, contents, fd, error) &&
	    ((fsync(fd) == 0 && rename(temp, path) == 0) ||
	     fail_errno(error, "cannot write %s", path)))
		return true;
	unlink(temp);
	return false;
}

int command_export(int argc, char **argv)
{
	gboolean with_private = false;
	const struct usage usage = {
		.operands = "FILE [PATH...]",
		.summary =
			"Write to FILE what the manifests at or below PATH need, "
			"fetching it if\nneed be; or without PATH, the whole "
			"cache.",
		.example = "chartfs export charts.tar ~/src/gitops",
		.entries =
			ONE_FLAG("private", 0, &with_private,
				 "Include what was fetched with a credential"),
		.min_operands = 1,
		.max_operands = -1,
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	const char *file = options.operands[0];
	g_autoptr(GError) error = NULL;
	if (!check_replaceable(file, &error))
		return command_failed(error);

	struct export_filter self = { .since =
					      g_get_real_time() - FILE_TIME_LAG,
				      .with_private = with_private };
	g_autoptr(chart_states_t) states =
		options.operands[1]
			? chart_states_new(&options, options.operands + 1,
					   &(struct chart_state_options){
						   .keeps_files = true },
					   &error)
			: NULL;
	if (states && !chart_states_log_faults(states))
		return EXIT_FAILURE;

	g_autoptr(cache_t) cache =
		error ? NULL : cache_open(options.cache, &error);
	self.cache = cache;
	self.states = states;
	g_autoptr(export_contents_t) contents =
		cache ? choose(&self, &error) : NULL;
	if (!contents || !write_file(cache, contents, file, &error))
		return command_failed(error);

	unsigned charts = contents->entries->len;
	unsigned mirrors = contents->mirrors->len;
	if (self.left_out)
		log_warning("left out %u that needed a credential; --private "
			    "includes them",
			    self.left_out);
	if (options.json)
		table_print_json_new(json_pack(
			"{si si si}", "charts", charts, "repositories", mirrors,
			"private_left_out", self.left_out));
	else
		printf("Exported %u charts and %u repositories\n", charts,
		       mirrors);
	return EXIT_SUCCESS;
}
