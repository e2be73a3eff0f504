/* chartfs export: write part of the cache to one file. */
#include "index/export.h"

#include "base/config.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "base/timing.h"
#include "base/url.h"
#include "cli/common/commands.h"
#include "cli/common/driver_caches.h"
#include "cli/common/table.h"
#include "cli/manifest/summary.h"
#include "index/quota.h"
#include "index/repo_index.h"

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

/* Whether a remote base, or one of its submodules, came from the mirror. */
static bool holds_remote_base(const struct export_filter *self,
			      const struct mirror_dir *mirror)
{
	for (unsigned i = 0; self->states && i < self->states->list->len; i++) {
		const struct chart_state *state = self->states->list->pdata[i];
		const struct checkout *checkout =
			state->base ? state->base->checkout : NULL;

		if (checkout &&
		    g_ptr_array_find_with_equal_func(
			    checkout->mirrors, mirror->path, g_str_equal, NULL))
			return true;
	}
	return false;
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

/* Adds the identity of each repository, and of its mirrors, to a set. */
static void add_repositories(GHashTable *set, const struct config *config,
			     const GPtrArray *decls)
{
	for (unsigned i = 0; i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];
		g_auto(GStrv) urls =
			decl->request
				? config_mirrors(config,
						 decl->request->repository)
				: NULL;

		for (char **url = urls; url && *url; url++) {
			g_autofree char *shown = url_redact(*url);
			char *identity = url_identity(shown, NULL);

			if (identity)
				g_hash_table_add(set, identity);
		}
	}
}

static GHashTable *named_repositories(const struct chart_states *states)
{
	g_autoptr(config_t) config = engine_config(states->engine);
	GHashTable *named = text_set_new();

	for (unsigned i = 0; i < states->scan->dirs->len; i++) {
		const struct scanned_dir *dir = states->scan->dirs->pdata[i];

		add_repositories(named, config, dir->plan->decls);
		add_repositories(named, config, dir->plan->indexes);
	}
	return named;
}

/* A registry's lists of tags stay out, since no tool asks for them. */
static void choose_indexes(const struct export_filter *self,
			   struct export_contents *contents)
{
	g_autoptr(GHashTable) named =
		self->states ? named_repositories(self->states) : NULL;
	g_autoptr(GArray) items = quota_list(self->cache);

	for (unsigned i = 0; i < items->len; i++) {
		const struct quota_item *item =
			&g_array_index(items, struct quota_item, i);
		g_autofree char *shown =
			item->area == AREA_INDEXES
				? repo_index_source(self->cache, &item->key)
				: NULL;
		g_autofree char *url = shown ? url_identity(shown, NULL) : NULL;
		if (!url || url_kind(url) != URL_HELM ||
		    (named && !g_hash_table_contains(named, url)))
			continue;

		struct digest source =
			cache_source_key(self->cache, url, "", false);
		struct digest public_key =
			repo_index_key(digest_hex(&source).text, "");
		bool is_private = !digest_equal(&item->key, &public_key);
		if (is_private && !self->with_private)
			continue;
		if (is_private && !contents->salt)
			contents->salt = g_strdup(cache_salt(self->cache));
		export_add_index(self->cache, &item->key, contents);
	}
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
			export_add_chart(self->cache,
					 g_steal_pointer(&entries->pdata[i]),
					 contents);
	}
	for (unsigned i = 0; i < mirrors->len; i++) {
		const struct mirror_dir *mirror = mirrors->pdata[i];

		if (mirror_dir_is_filled(mirror) &&
		    (is_needed(self, AREA_MIRRORS, &mirror->key) ||
		     holds_remote_base(self, mirror)) &&
		    may_export(self, contents, *mirror->scope))
			g_ptr_array_add(contents->mirrors,
					g_steal_pointer(&mirrors->pdata[i]));
	}
	choose_indexes(self, contents);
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

/* Fails, after logging why, unless all that the operands need is cached. */
static bool check_states(const struct chart_states *states, char **operands)
{
	g_autofree char *nothing = summary_of_nothing(operands);

	if (states->list->len == 0)
		log_warning("%s", nothing);
	summary_log_skipped(states);
	if (summary_log_faults(states))
		return true;
	log_error("%u failed, so nothing is exported",
		  summary_of(states).failed);
	return false;
}

static void report(const struct export_filter *self,
		   const struct export_contents *contents, bool as_json)
{
	unsigned charts = contents->entries->len;
	unsigned mirrors = contents->mirrors->len;
	unsigned skipped = self->states ? summary_of(self->states).skipped : 0;

	if (self->left_out)
		log_warning("left out %u that needed a credential; --private "
			    "includes them",
			    self->left_out);
	if (as_json) {
		table_print_json_new(
			json_pack("{si si si si}", "charts", charts,
				  "repositories", mirrors, "private_left_out",
				  self->left_out, "skipped", skipped));
		return;
	}
	printf("Exported %u charts and %u repositories", charts, mirrors);
	if (skipped)
		printf("; %u skipped", skipped);
	putchar('\n');
}

int command_export(int argc, char **argv)
{
	g_auto(reference_flags_t) flags = { 0 };
	gboolean with_private = false;
	const GOptionEntry entries[] = {
		{ "private", 0, 0, G_OPTION_ARG_NONE, &with_private,
		  "Include what was fetched with a credential", NULL },
		REFERENCE_ENTRIES(flags),
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.operands = "FILE [PATH | CHART]...",
		.summary =
			"Write to FILE what the manifests at or below PATH need, and each CHART,\nfetching it if need be; or with neither, the whole cache.",
		.example = "chartfs export charts.tar ~/src/gitops",
		.entries = entries,
		.min_operands = 1,
		.max_operands = -1,
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	if (reference_flags_check(&flags, options.operands + 1))
		return EXIT_USAGE;

	const char *file = options.operands[0];
	g_autoptr(GError) error = NULL;
	if (!driver_caches_enter(options.cache, &error) ||
	    !check_replaceable(file, &error))
		return command_failed(error);

	struct export_filter self = { .since =
					      g_get_real_time() - FILE_TIME_LAG,
				      .with_private = with_private };
	g_autoptr(chart_states_t) states =
		options.operands[1]
			? chart_states_new(&options, options.operands + 1,
					   &(struct chart_state_options){
						   .references = &flags,
						   .keeps_files = true },
					   &error)
			: NULL;
	if (states && !check_states(states, options.operands + 1))
		return EXIT_FAILURE;

	g_autoptr(cache_t) cache =
		error ? NULL : cache_open(options.cache, &error);
	self.cache = cache;
	self.states = states;
	g_autoptr(export_contents_t) contents =
		cache ? choose(&self, &error) : NULL;
	if (!contents || !write_file(cache, contents, file, &error))
		return command_failed(error);
	report(&self, contents, options.json);
	return EXIT_SUCCESS;
}
