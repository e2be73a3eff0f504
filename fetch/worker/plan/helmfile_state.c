#include "fetch/worker/plan/helmfile_state.h"

#include "base/error.h"
#include "base/path.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

/* The longest chain of bases that name one another. */
#define MAX_NESTING 8

static const char *const list_keys[] = {
	[HELMFILE_REPOSITORIES] = "repositories",
	[HELMFILE_RELEASES] = "releases",
	[HELMFILE_HELMFILES] = "helmfiles",
};

static struct helmfile_state *state_new(const char *file, const char *directory)
{
	struct helmfile_state *state = g_new(struct helmfile_state, 1);

	state->file = g_strdup(file);
	state->directory = g_strdup(directory);
	state->roots = g_array_new(false, false, sizeof(struct helmfile_item));
	for (int i = 0; i < HELMFILE_LIST_COUNT; i++)
		state->lists[i] =
			g_array_new(false, false, sizeof(struct helmfile_item));
	return state;
}

static void state_free(void *data)
{
	struct helmfile_state *state = data;

	g_free(state->file);
	g_free(state->directory);
	g_array_unref(state->roots);
	for (int i = 0; i < HELMFILE_LIST_COUNT; i++)
		g_array_unref(state->lists[i]);
	g_free(state);
}

struct helmfile_reader *helmfile_reader_new(struct plan *plan,
					    struct snapshot *snapshot,
					    const struct limits *limits)
{
	struct helmfile_reader *reader = g_new(struct helmfile_reader, 1);

	*reader = (struct helmfile_reader){
		.plan = plan,
		.snapshot = snapshot,
		.limits = limits,
		.states = g_ptr_array_new_with_free_func(state_free),
		.documents = g_hash_table_new_full(
			g_str_hash, g_str_equal, g_free,
			(GDestroyNotify)g_ptr_array_unref),
		.helmfiles = text_set_new(),
		.bases = text_set_new(),
	};
	return reader;
}

void helmfile_reader_free(struct helmfile_reader *reader)
{
	g_ptr_array_unref(reader->states);
	g_hash_table_unref(reader->documents);
	g_hash_table_unref(reader->helmfiles);
	g_hash_table_unref(reader->bases);
	g_free(reader);
}

/* An action on a line of its own, far to the left, may print whole releases. */
static void report_outer_actions(struct plan *plan,
				 const struct document *document)
{
	for (unsigned i = 0; i < document->mask->lines->len; i++) {
		unsigned number = document->line + i;
		const struct template_line *line =
			template_mask_line(document->mask, number);

		if (line->has_output && line->is_outer)
			declare_skipped(plan, document->file, number, NULL,
					"releases may come from this template");
	}
}

static void report_lists(struct plan *plan, const struct document *document)
{
	for (int i = 0; i < HELMFILE_LIST_COUNT; i++) {
		struct field list =
			document_field(document, document->root, list_keys[i]);

		if (!list.value || declare_if_templated(plan, NULL, list))
			continue;
		if (list.value->kind != VALUE_LIST)
			declare_skipped(plan, list.file, list.line, NULL,
					"%s must be a list", list.key)
				->invalid = true;
	}
}

static void report_document(struct plan *plan, const struct document *document)
{
	if (!document->root) {
		declare_unparsed(plan, document)->invalid = !document->mask;
		return;
	}
	if (document->mask)
		report_outer_actions(plan, document);
	report_lists(plan, document);
}

const GPtrArray *helmfile_reader_parse(struct helmfile_reader *reader,
				       const char *file)
{
	const struct file_result *result =
		snapshot_ask(reader->snapshot, ASK_MANIFEST, file);
	if (result->type != FILE_REGULAR)
		return NULL;

	GPtrArray *documents = g_hash_table_lookup(reader->documents, file);
	if (documents)
		return documents;

	documents = document_read_all(file, result->bytes, "", reader->limits);
	g_hash_table_insert(reader->documents, g_strdup(file), documents);
	for (unsigned i = 0; i < documents->len; i++)
		report_document(reader->plan, documents->pdata[i]);
	return documents;
}

static bool is_over_limit(const struct helmfile_reader *reader)
{
	return reader->count > reader->limits->file_count;
}

/* The path in the tree that an entry names. Else skips it, and returns NULL. */
static char *resolve_entry(const struct helmfile_reader *reader,
			   const struct helmfile_state *state,
			   struct helmfile_item entry, const char *list)
{
	const char *text = entry.value->text ?: value_get_text(entry.value, "path") ?: "";
	char *path = snapshot_join(reader->snapshot, state->directory, text);
	const char *problem = template_is_in(text) ? "is templated"
			      : strstr(text, "://") || strstr(text, "::")
				      ? "is remote"
			      : !*text ? "has no path"
			      : !path  ? "is outside the work tree"
				       : NULL;

	if (!problem)
		return path;
	declare_skipped(reader->plan, entry.document->file, entry.value->line,
			text, "this entry of %s %s", list, problem);
	g_free(path);
	return NULL;
}

static void append_all(GArray *to, const GArray *from)
{
	g_array_append_vals(to, from->data, from->len);
}

static bool read_file(struct helmfile_reader *reader,
		      struct helmfile_state *state, unsigned depth);

/* NOLINTBEGIN(misc-no-recursion): MAX_NESTING bounds it */
static void add_base(struct helmfile_reader *reader,
		     struct helmfile_state *part, struct helmfile_item entry,
		     unsigned depth)
{
	g_autofree char *path = resolve_entry(reader, part, entry, "bases");
	if (!path)
		return;

	struct helmfile_state *base = state_new(path, part->directory);
	reader->count++;
	if (depth == MAX_NESTING || !read_file(reader, base, depth + 1))
		declare_skipped(reader->plan, entry.document->file,
				entry.value->line, entry.value->text, "%s",
				depth == MAX_NESTING
					? "the bases form a cycle"
					: "this base cannot be read");
	if (!g_str_equal(path, part->file))
		g_hash_table_add(reader->bases, g_steal_pointer(&path));
	for (int i = 0; i < HELMFILE_LIST_COUNT; i++)
		append_all(part->lists[i], base->lists[i]);
	append_all(part->roots, base->roots);
	state_free(base);
}

/* A document's lists are appended to those of its bases. */
static void read_part(struct helmfile_reader *reader,
		      struct helmfile_state *part,
		      const struct document *document, unsigned depth)
{
	const GPtrArray *bases = value_get_items(document->root, "bases");
	struct helmfile_item item = { document, document->root };

	for (unsigned i = 0; i < bases->len && !is_over_limit(reader); i++)
		add_base(reader, part,
			 (struct helmfile_item){ document, bases->pdata[i] },
			 depth);
	g_array_append_val(part->roots, item);
	reader->count++;

	for (int i = 0; i < HELMFILE_LIST_COUNT; i++) {
		const GPtrArray *values =
			value_get_items(document->root, list_keys[i]);

		reader->count += values->len;
		for (unsigned k = 0; k < values->len; k++) {
			item.value = values->pdata[k];
			g_array_append_val(part->lists[i], item);
		}
	}
}

/*
 * A later document's list replaces an earlier one's. A template may leave that
 * list empty, and so the earlier one is kept too.
 */
static bool read_file(struct helmfile_reader *reader,
		      struct helmfile_state *state, unsigned depth)
{
	const GPtrArray *documents = helmfile_reader_parse(reader, state->file);

	for (unsigned i = 0;
	     documents && i < documents->len && !is_over_limit(reader); i++) {
		const struct document *document = documents->pdata[i];
		if (!document->root)
			continue;

		struct helmfile_state *part =
			state_new(state->file, state->directory);
		bool has_branches =
			document->mask && document->mask->branches->len > 1;
		read_part(reader, part, document, depth);
		for (int k = 0; k < HELMFILE_LIST_COUNT; k++) {
			if (part->lists[k]->len > 0 && !has_branches)
				g_array_set_size(state->lists[k], 0);
			append_all(state->lists[k], part->lists[k]);
		}
		append_all(state->roots, part->roots);
		state_free(part);
	}
	return documents != NULL;
}
/* NOLINTEND(misc-no-recursion) */

static void add_helmfile(struct helmfile_reader *reader, const char *file)
{
	if (!g_hash_table_add(reader->helmfiles, g_strdup(file)))
		return;

	g_autofree char *directory = path_parent(file);
	struct helmfile_state *state = state_new(file, directory);
	g_ptr_array_add(reader->states, state);
	if (!read_file(reader, state, 0))
		declare_skipped(
			reader->plan, file, 1, NULL, "the file is not read: %s",
			snapshot_ask(reader->snapshot, ASK_MANIFEST, file)
					->problem
				?: "");
}

/* Adds the entries of directory that match one component of a glob. */
static void add_matches(struct helmfile_reader *reader, const char *directory,
			const char *pattern, GPtrArray *paths)
{
	const struct file_result *entries =
		snapshot_ask(reader->snapshot, ASK_ENTRIES, directory);

	for (const char *entry = NULL;
	     entries->type == FILE_DIRECTORY && !is_over_limit(reader) &&
	     (entry = file_result_next_entry(entries, entry));) {
		if (fnmatch(pattern, entry + 1, 0) != 0)
			continue;
		g_ptr_array_add(paths, path_child(directory, entry + 1));
		reader->count++;
	}
}

static GPtrArray *expand_glob(struct helmfile_reader *reader, const char *glob)
{
	g_auto(GStrv) parts = g_strsplit(glob, "/", -1);
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);

	g_ptr_array_add(paths, g_strdup(""));
	for (char **part = parts; *part; part++) {
		g_autoptr(GPtrArray) parents = paths;

		paths = g_ptr_array_new_with_free_func(g_free);
		for (unsigned i = 0; i < parents->len; i++)
			if (strpbrk(*part, "*?["))
				add_matches(reader, parents->pdata[i], *part,
					    paths);
			else
				g_ptr_array_add(
					paths,
					path_child(parents->pdata[i], *part));
	}
	return paths;
}

/* An entry is a glob, and a directory that it matches stands for its files. */
static void add_sub_helmfiles(struct helmfile_reader *reader,
			      const struct helmfile_state *state,
			      struct helmfile_item entry)
{
	g_autofree char *glob =
		resolve_entry(reader, state, entry, "helmfiles");
	if (!glob)
		return;

	g_autoptr(GPtrArray) paths = expand_glob(reader, glob);
	unsigned matched = paths->len;
	bool any = false;
	for (unsigned i = 0; i < paths->len; i++) {
		const char *path = paths->pdata[i];
		enum file_type type =
			snapshot_ask(reader->snapshot, ASK_MANIFEST, path)
				->type;

		if (type == FILE_DIRECTORY && i < matched) {
			add_matches(reader, path, "*.y*ml", paths);
			add_matches(reader, path, "*.y*ml.gotmpl", paths);
		} else if (type == FILE_REGULAR || type == FILE_TOO_LARGE) {
			add_helmfile(reader, path);
			any = true;
		}
	}
	if (!any)
		declare_skipped(reader->plan, entry.document->file,
				entry.value->line, path_name(glob),
				"this entry of helmfiles matches no file");
}

bool helmfile_reader_run(struct helmfile_reader *reader, GError **error)
{
	for (char **file = reader->plan->files; *file; file++)
		add_helmfile(reader, *file);

	/* The list grows on the way. */
	for (unsigned i = 0; i < reader->states->len; i++) {
		const struct helmfile_state *state = reader->states->pdata[i];
		const GArray *entries = state->lists[HELMFILE_HELMFILES];

		for (unsigned k = 0; k < entries->len; k++)
			add_sub_helmfiles(reader, state,
					  helmfile_item_at(entries, k));
	}
	return !is_over_limit(reader) ||
	       fail(error, CHARTFS_ERROR_TOO_LARGE,
		    "%s: the helmfiles and their bases have more entries than file-count (%" PRIu64
		    ")",
		    reader->plan->files[0], reader->limits->file_count);
}

struct field helmfile_setting(const struct helmfile_state *state,
			      const char *path)
{
	struct field field = { 0 };

	for (unsigned i = state->roots->len; i-- > 0 && !field.value;)
		field = helmfile_field(helmfile_item_at(state->roots, i), path);
	return field;
}
