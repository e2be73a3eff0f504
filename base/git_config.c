#include "base/git_config.h"

#include "base/text.h"

#include <string.h>

/* Undoes quoting, and drops a trailing comment. */
static char *read_value(const char *text)
{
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

/* The name in a header such as [remote "origin"], or NULL for another kind. */
static char *remote_name(const char *header)
{
	const char *start = header + strlen("[remote");

	if (g_ascii_strncasecmp(header, "[remote", strlen("[remote")) != 0 ||
	    (*start != '.' && !g_ascii_isspace(*start)))
		return NULL;

	g_autofree char *name = g_strndup(start + 1, strcspn(start + 1, "]"));
	return read_value(name);
}

/* The value in a line such as "url = x", or NULL for another key. */
static char *key_value(const char *line, const char *key)
{
	line += strspn(line, " \t");
	if (g_ascii_strncasecmp(line, key, strlen(key)) != 0)
		return NULL;

	line += strlen(key);
	line += strspn(line, " \t");
	return *line == '=' ? read_value(line + 1) : NULL;
}

char *git_config_remote(GBytes *config)
{
	size_t size;
	const char *data = g_bytes_get_data(config, &size);
	g_autofree char *text = g_strndup(size ? data : "", size);
	char *rest = text + text_bom_size(text, size);
	g_autofree char *section = NULL;
	g_autofree char *first_name = NULL;
	g_autofree char *first_url = NULL;
	bool several = false;

	while (rest) {
		const char *line = g_strstrip(strsep(&rest, "\n"));

		if (*line == '[') {
			g_free(section);
			section = remote_name(line);
			line = strchr(line, ']') ? strchr(line, ']') + 1 : "";
		}

		/* Of a remote's several URLs, git fetches from the first. */
		g_autofree char *url = section ? key_value(line, "url") : NULL;
		if (!url || !*url)
			continue;
		if (strcmp(section, "origin") == 0)
			return g_steal_pointer(&url);
		if (!first_name) {
			first_name = g_strdup(section);
			first_url = g_steal_pointer(&url);
		}
		several |= strcmp(section, first_name) != 0;
	}
	return several ? NULL : g_steal_pointer(&first_url);
}

bool git_config_has_submodule(const char *gitmodules, const char *path)
{
	g_auto(GStrv) lines = g_strsplit(gitmodules, "\n", -1);

	for (char **line = lines; *line; line++) {
		g_autofree char *value = key_value(*line, "path");

		if (g_strcmp0(value, path) == 0)
			return true;
	}
	return false;
}
