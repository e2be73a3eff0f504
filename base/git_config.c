#include "base/git_config.h"

#include "base/text.h"

#include <string.h>

/* A group of match, with its quoting undone and without a trailing comment. */
static char *read_value(const GMatchInfo *match, int group)
{
	g_autofree char *raw = g_match_info_fetch(match, group);
	const char *text = raw ?: "";
	GString *value = g_string_new(NULL);
	bool quoted = false;

	for (; *text && (quoted || !strchr("#;", *text)); text++) {
		if (*text == '"')
			quoted = !quoted;
		else if (*text == '\\' && text[1])
			g_string_append_c(value, *++text);
		else
			g_string_append_c(value, *text);
	}
	return g_strstrip(g_string_free(value, false));
}

/*
 * For each section such as [remote "origin"] that is of this kind, its name and
 * its first value of key. Of a remote's several URLs, git fetches from that
 * one.
 */
static GHashTable *find_values(const char *text, const char *kind,
			       const char *key)
{
	g_autofree char *pattern = g_strdup_printf(
		"^\\s*(\\[(?:%s[.\\s]([^]]*)|[^]]*)]?)?\\s*(?:%s\\s*=(.*))?",
		kind, key);
	g_autoptr(GRegex) regex = g_regex_new(
		pattern, G_REGEX_RAW | G_REGEX_CASELESS | G_REGEX_DOTALL, 0,
		NULL);
	g_auto(GStrv) lines =
		g_strsplit(text + text_bom_size(text, strlen(text)), "\n", -1);
	GHashTable *values = text_table_new();
	g_autofree char *section = NULL;

	for (char **line = lines; *line; line++) {
		g_autoptr(GMatchInfo) match = NULL;
		g_regex_match(regex, *line, 0, &match);

		g_autofree char *header = read_value(match, 1);
		g_autofree char *value = read_value(match, 3);
		if (*header) {
			g_free(section);
			section = read_value(match, 2);
		}
		if (section && *section && *value &&
		    !g_hash_table_contains(values, section))
			g_hash_table_insert(values, g_strdup(section),
					    g_steal_pointer(&value));
	}
	return values;
}

char *git_config_remote(GBytes *config)
{
	size_t size;
	const char *data = g_bytes_get_data(config, &size);
	g_autofree char *text = g_strndup(size ? data : "", size);
	g_autoptr(GHashTable) urls = find_values(text, "remote", "url");
	g_autoptr(GList) all = g_hash_table_get_values(urls);

	return g_strdup(all && !all->next
				? all->data
				: g_hash_table_lookup(urls, "origin"));
}

bool git_config_has_submodule(const char *gitmodules, const char *path)
{
	g_autoptr(GHashTable) paths =
		find_values(gitmodules, "submodule", "path");
	g_autoptr(GList) all = g_hash_table_get_values(paths);

	return g_list_find_custom(all, path, (GCompareFunc)g_strcmp0);
}
