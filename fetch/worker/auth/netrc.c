/* Reads the netrc format of ftp, curl and git. */
#include "base/text.h"
#include "base/url.h"
#include "fetch/worker/auth/providers.h"

#include <string.h>

static char *next_word(const char **cursor)
{
	const char *c = *cursor + strspn(*cursor, " \t\n");
	if (!*c)
		return NULL;

	GString *word = g_string_new(NULL);
	bool quoted = *c == '"';
	for (c += quoted; *c && !strchr(quoted ? "\"\n" : " \t\n", *c); c++) {
		if (quoted && *c == '\\' && c[1])
			c++;
		g_string_append_c(word, *c);
	}
	*cursor = c + (*c == '"');
	return g_string_free(word, false);
}

/* Only here does "#" start a comment: a password may begin with one. */
static char *next_keyword(const char **cursor)
{
	while (*(*cursor += strspn(*cursor, " \t\n")) == '#')
		*cursor = strchrnul(*cursor, '\n');

	g_autofree char *word = next_word(cursor);
	return word ? g_ascii_strdown(word, -1) : NULL;
}

/* Reads up to the start of the next entry. */
static void read_entry(const char **cursor, char **login, char **password)
{
	for (;;) {
		const char *start = *cursor;
		g_autofree char *keyword = next_keyword(cursor);
		if (!keyword || g_str_equal(keyword, "machine") ||
		    g_str_equal(keyword, "default")) {
			*cursor = start;
			return;
		}

		g_autofree char *value = next_word(cursor);
		if (g_str_equal(keyword, "login") && !*login) {
			*login = g_steal_pointer(&value);
		} else if (g_str_equal(keyword, "password") && !*password) {
			*password = g_steal_pointer(&value);
		} else if (g_str_equal(keyword, "macdef")) {
			const char *blank = strstr(*cursor, "\n\n");
			*cursor = blank ? blank : strchr(*cursor, '\0');
		}
	}
}

bool netrc_parse(const char *text, const char *machine, char **login,
		 char **password)
{
	bool wanted = false;

	for (;;) {
		g_autofree char *user = NULL;
		g_autofree char *secret = NULL;
		read_entry(&text, &user, &secret);
		if (wanted && secret) {
			*login = g_strdup(user ? user : "");
			*password = g_steal_pointer(&secret);
			return true;
		}

		g_autofree char *keyword = next_keyword(&text);
		if (!keyword)
			return false;

		g_autofree char *name = g_str_equal(keyword, "machine")
						? next_word(&text)
						: NULL;
		wanted = name && g_ascii_strcasecmp(name, machine) == 0;
	}
}

bool netrc_find(G_GNUC_UNUSED const struct job *job, const char *path,
		const char *url, struct credential *found, GError **error)
{
	g_autoptr(url_t) parts = url_parse(url, error);
	g_autofree char *text = parts ? text_read(path, error) : NULL;
	if (!text)
		return false;

	struct login *login = &found->login;
	g_autofree char *authority = url_authority(parts);
	if (!netrc_parse(text, authority, &login->username, &login->password))
		netrc_parse(text, parts->host, &login->username,
			    &login->password);
	return true;
}
