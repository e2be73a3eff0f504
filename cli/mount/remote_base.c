#include "cli/mount/remote_base.h"

#include <stdbool.h>
#include <string.h>

/* The scheme, the user, and the rest, up to any query. */
#define URL_PATTERN \
	"^(?:git::)?((?:ssh|https?|file)://|)([a-z][a-z0-9-]*@|)([^?]+)"

#define FILE_PATTERN "^https?://[^?]*\\.(ya?ml|json)(\\?|$)"

void remote_base_free(struct remote_base *base)
{
	if (!base)
		return;
	g_free(base->remote);
	g_free(base->ref);
	g_free(base);
}

/* How much of path names the repository, or 0 if it names none. */
static size_t repository_length(const char *path, bool is_local)
{
	const char *mark = strstr(path, "_git/");
	if (mark) {
		const char *name = mark + strlen("_git/");
		return strchrnul(name, '/') - path;
	}
	if ((mark = strstr(path, "//")))
		return mark - path;
	if ((mark = strstr(path, ".git")))
		return mark + strlen(".git") - path;
	if (is_local)
		return strlen(path);

	/* Without a mark, it is an owner and a name. */
	mark = strchr(path, '/');
	return mark ? strchrnul(mark + 1, '/') - path : 0;
}

static char *find_remote(const char *scheme, const char *user, const char *rest)
{
	bool is_local = g_str_equal(scheme, "file://");
	bool is_github = g_regex_match_simple("^github\\.com[/:]", rest,
					      G_REGEX_CASELESS, 0);
	if (!*scheme && !*user && !is_github)
		return NULL;

	const char *path = rest;
	if (!is_local) {
		path += strcspn(rest, *scheme ? "/" : "/:");
		path += *path != '\0';
	}
	int length = (int)repository_length(path, is_local);
	if (length == 0)
		return NULL;

	if (is_github && (*user || g_str_equal(scheme, "ssh://")))
		return g_strdup_printf("%sgithub.com:%.*s", user, length, path);
	if (is_github)
		return g_strdup_printf("https://github.com/%.*s", length, path);
	return g_strdup_printf("%s%s%.*s", scheme, user,
			       (int)(path - rest) + length, rest);
}

static char *find_ref(const char *text)
{
	static const char *const keys[] = { "ref", "version" };
	const char *query = strchr(text, '?');
	g_autoptr(GHashTable) values =
		query ? g_uri_parse_params(query + 1, -1, "&",
					   G_URI_PARAMS_WWW_FORM, NULL)
		      : NULL;

	for (size_t i = 0; values && i < G_N_ELEMENTS(keys); i++) {
		const char *value = g_hash_table_lookup(values, keys[i]);
		if (value && *value)
			return g_strdup(value);
	}
	return g_strdup("HEAD");
}

struct remote_base *remote_base_parse(const char *text)
{
	g_autoptr(GRegex) pattern =
		g_regex_new(URL_PATTERN, G_REGEX_CASELESS, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	if (!g_utf8_validate(text, -1, NULL) ||
	    g_regex_match_simple(FILE_PATTERN, text, G_REGEX_CASELESS, 0) ||
	    !g_regex_match(pattern, text, 0, &match))
		return NULL;

	g_auto(GStrv) parts = g_match_info_fetch_all(match);
	g_autofree char *scheme = g_ascii_strdown(parts[1], -1);
	char *remote = find_remote(scheme, parts[2], parts[3]);
	if (!remote)
		return NULL;

	struct remote_base *base = g_new(struct remote_base, 1);
	base->remote = remote;
	base->ref = find_ref(text);
	return base;
}
