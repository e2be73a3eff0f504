#include "fetch/worker/git/state.h"

#include "base/text.h"
#include "index/temp_file.h"

#include <string.h>

#define MAX_TIMES 1024

const char *git_state_get(GTree *state, const char *kind, const char *name)
{
	g_autofree char *key = g_strconcat(kind, name, NULL);

	return g_tree_lookup(state, key);
}

void git_state_set(GTree *state, const char *kind, const char *name,
		   const char *value)
{
	g_autofree char *key = g_strconcat(kind, name, NULL);

	if (value)
		g_tree_insert(state, g_steal_pointer(&key), g_strdup(value));
	else
		g_tree_remove(state, key);
}

int64_t git_state_time(GTree *state, const char *kind, const char *name)
{
	return g_ascii_strtoll(git_state_get(state, kind, name) ?: "", NULL,
			       10);
}

void git_state_set_time(GTree *state, const char *kind, const char *name,
			int64_t time)
{
	g_autofree char *value = g_strdup_printf("%" G_GINT64_FORMAT, time);

	git_state_set(state, kind, name, time ? value : NULL);
}

char **git_state_names(GTree *state, const char *kind, const char *prefix)
{
	g_autofree char *start = g_strconcat(kind, prefix, NULL);
	g_autoptr(GStrvBuilder) names = g_strv_builder_new();

	for (GTreeNode *node = g_tree_lower_bound(state, start);
	     node && g_str_has_prefix(g_tree_node_key(node), start);
	     node = g_tree_node_next(node))
		g_strv_builder_add(names, (char *)g_tree_node_key(node) +
						  strlen(kind));
	return g_strv_builder_end(names);
}

struct ordering {
	GTree *state;
	const char *kind;
};

static int compare_times(const void *a, const void *b, void *data)
{
	const struct ordering *by = data;
	int64_t first = git_state_time(by->state, by->kind, *(char **)a);
	int64_t second = git_state_time(by->state, by->kind, *(char **)b);

	return (first < second) - (first > second);
}

char **git_state_latest(GTree *state, const char *kind)
{
	char **names = git_state_names(state, kind, "");

	qsort_r(names, g_strv_length(names), sizeof(*names), compare_times,
		&(struct ordering){ state, kind });
	return names;
}

char **git_state_refs(GTree *state, const char *const *prefixes)
{
	g_autoptr(GStrvBuilder) lines = g_strv_builder_new();
	g_auto(GStrv) names =
		*prefixes ? git_state_names(state, STATE_REF, "") : NULL;

	for (char **name = names; name && *name; name++) {
		const char *const *prefix = prefixes;

		while (*prefix && !g_str_has_prefix(*name, *prefix))
			prefix++;
		if (*prefix)
			g_strv_builder_add(
				lines, git_state_get(state, STATE_REF, *name));
	}
	return g_strv_builder_end(lines);
}

void git_state_put_refs(GTree *state, git_repository *repository,
			const char *const *prefixes, GHashTable *refs,
			int64_t time)
{
	for (; *prefixes; prefixes++) {
		g_auto(GStrv) known =
			git_state_names(state, STATE_REF, *prefixes);

		git_state_set_time(state, STATE_LISTED, *prefixes, time);
		for (char **name = known; *name; name++) {
			if (g_hash_table_contains(refs, *name))
				continue;
			git_state_set(state, STATE_REF, *name, NULL);
			git_state_set(state, STATE_PREVIOUS, *name, NULL);
		}
	}

	GHashTableIter next;
	g_hash_table_iter_init(&next, refs);
	for (void *name, *line; g_hash_table_iter_next(&next, &name, &line);) {
		const char *old = git_state_get(state, STATE_REF, name);

		if (old && !g_str_equal(old, line) &&
		    libgit2_has(repository, old))
			git_state_set(state, STATE_PREVIOUS, name, old);
		git_state_set(state, STATE_REF, name, line);
	}
}

void git_state_fall_back(GTree *state, git_repository *repository)
{
	g_auto(GStrv) moved = git_state_names(state, STATE_PREVIOUS, "");

	for (char **name = moved; *name; name++)
		if (!libgit2_has(repository,
				 git_state_get(state, STATE_REF, *name) ?: ""))
			git_state_set(
				state, STATE_REF, *name,
				git_state_get(state, STATE_PREVIOUS, *name));
}

static int describe_ref(git_reference *owned, void *refs)
{
	g_autoptr(git_reference) ref = owned;
	g_autoptr(git_object) peeled = NULL;
	if (git_reference_peel(&peeled, ref, GIT_OBJECT_ANY) != 0)
		return 0;

	const char *name = git_reference_name(ref);
	const char *target = git_reference_symbolic_target(ref);
	const git_oid *id = git_reference_target(ref) ?: git_object_id(peeled);
	GString *line = g_string_new(git_oid_tostr_s(id));

	g_string_append_printf(line, " %s", name);
	if (target)
		g_string_append_printf(line, " symref-target:%s", target);
	if (!git_oid_equal(id, git_object_id(peeled)))
		g_string_append_printf(line, " peeled:%s",
				       git_oid_tostr_s(git_object_id(peeled)));
	g_hash_table_insert(refs, g_strdup(name), g_string_free(line, false));
	return 0;
}

static void add_packed_refs(GTree *state, const struct mirror_dir *dir,
			    git_repository *repository, int64_t time)
{
	g_autoptr(GHashTable) refs = text_table_new();
	git_reference *head = NULL;

	if (git_reference_lookup(&head, repository, "HEAD") == 0)
		describe_ref(head, refs);
	git_reference_foreach(repository, describe_ref, refs);
	git_state_put_refs(state, repository,
			   WORDS("HEAD", "refs/heads/", "refs/tags/"), refs,
			   time);
	git_state_set_time(state, STATE_ACCEPTED, dir->scope, time);

	g_autoptr(GList) lines = g_hash_table_get_values(refs);
	for (GList *line = lines; line; line = line->next) {
		g_autofree char *id = g_strndup(line->data, GIT_OID_HEXSZ);
		git_state_set_time(state, STATE_WHOLE, id, time);
	}
}

static int compare_keys(const void *a, const void *b, G_GNUC_UNUSED void *data)
{
	return strcmp(a, b);
}

GTree *git_state_load(const struct mirror_dir *dir, git_repository *repository)
{
	GTree *state = g_tree_new_full(compare_keys, NULL, g_free, g_free);
	g_autofree char *text = mirror_dir_read_state(dir);

	for (char *rest = text; repository && rest;) {
		char *value = strsep(&rest, "\n");
		const char *key = strsep(&value, "\t");

		git_state_set(state, "", key, value);
	}

	int64_t packed = mirror_dir_modified(dir, MIRROR_PACKED_REFS);
	if (repository && packed > mirror_dir_modified(dir, MIRROR_STATE))
		add_packed_refs(state, dir, repository, MAX(packed, 1));
	return state;
}

static gboolean append_entry(void *key, void *value, void *text)
{
	g_string_append_printf(text, "%s\t%s\n", (char *)key, (char *)value);
	return false;
}

bool git_state_save(GTree *state, const struct cache *cache,
		    const struct mirror_dir *dir, GError **error)
{
	for (const char *const *kind = WORDS(STATE_LISTED, STATE_ACCEPTED,
					     STATE_WHOLE, STATE_SHALLOW);
	     *kind; kind++) {
		g_auto(GStrv) names = git_state_latest(state, *kind);

		for (size_t i = g_strv_length(names); i > MAX_TIMES; i--)
			git_state_set(state, *kind, names[i - 1], NULL);
	}

	g_autoptr(GString) text = g_string_new(NULL);
	g_autofree char *path = g_build_filename(dir->path, MIRROR_STATE, NULL);
	g_tree_foreach(state, append_entry, text);
	return temp_file_put(cache, path, text->str, text->len, error);
}
