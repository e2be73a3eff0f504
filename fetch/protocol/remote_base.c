#include "fetch/protocol/remote_base.h"

#include "base/text.h"

#include <string.h>

/* The scheme, the user, and the rest, up to any query. */
#define URL_PATTERN \
	"^(?:git::)?((?:ssh|https?|file)://|)([a-z][a-z0-9-]*@|)([^?]+)"

#define FILE_PATTERN "^https?://[^?]*\\.(ya?ml|json)(\\?|$)"

/* A URL with none of these may be a file's, whatever its name. */
#define GIT_PATTERN \
	"^(?!https?://)|^https?://(github\\.com/|.*(//|\\.git|_git/|[?&](ref|version)=))"

struct remote_base *remote_base_new(const char *remote, const char *ref,
				    const char *path)
{
	struct remote_base *base = g_new0(struct remote_base, 1);

	base->remote = g_strdup(remote);
	base->ref = g_strdup(ref);
	base->path = g_strdup(path);
	return base;
}

void remote_base_free(struct remote_base *base)
{
	if (!base)
		return;
	g_free(base->file);
	g_free(base->remote);
	g_free(base->ref);
	g_free(base->path);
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

/* Sets *directory to the part of rest that follows the repository. */
static char *find_remote(const char *scheme, const char *user, const char *rest,
			 const char **directory)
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

	*directory = path + length + strspn(path + length, "/");
	if (is_github && (*user || g_str_equal(scheme, "ssh://")))
		return g_strdup_printf("%sgithub.com:%.*s", user, length, path);
	if (is_github)
		return g_strdup_printf("https://github.com/%.*s", length, path);
	return g_strdup_printf("%s%s%.*s", scheme, user,
			       (int)(path - rest) + length, rest);
}

/* The first value that is given for one of keys, or NULL. */
static char *query_value(const char *text, const char *const *keys)
{
	const char *query = strchr(text, '?');
	g_auto(GStrv) pairs = g_strsplit(query ? query + 1 : "", "&", -1);

	for (; *keys; keys++) {
		g_autofree char *prefix = g_strconcat(*keys, "=", NULL);

		for (char **pair = pairs; *pair; pair++)
			if (g_str_has_prefix(*pair, prefix) &&
			    (*pair)[strlen(prefix)])
				return g_uri_unescape_string(
					g_strdelimit(*pair + strlen(prefix),
						     "+", ' '),
					NULL);
	}
	return NULL;
}

static bool matches(const char *pattern, const char *text)
{
	return g_regex_match_simple(pattern, text, G_REGEX_CASELESS, 0);
}

static struct remote_base *parse_repository(const char *text)
{
	g_autoptr(GRegex) pattern =
		g_regex_new(URL_PATTERN, G_REGEX_CASELESS, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	if (!g_regex_match(pattern, text, 0, &match))
		return NULL;

	g_auto(GStrv) parts = g_match_info_fetch_all(match);
	g_autofree char *scheme = g_ascii_strdown(parts[1], -1);
	const char *directory;
	g_autofree char *remote =
		find_remote(scheme, parts[2], parts[3], &directory);
	if (!remote)
		return NULL;

	g_autofree char *ref = query_value(text, WORDS("ref", "version"));
	g_autofree char *submodules = query_value(text, WORDS("submodules"));
	struct remote_base *base =
		remote_base_new(remote, ref ?: "HEAD", directory);
	base->submodules = !g_strv_contains(
		WORDS("0", "f", "F", "false", "False", "FALSE"),
		submodules ?: "");
	base->may_be_file = !matches(GIT_PATTERN, text);
	return base;
}

struct remote_base *remote_base_parse(const char *text)
{
	if (!g_utf8_validate(text, -1, NULL))
		return NULL;

	struct remote_base *base =
		matches(FILE_PATTERN, text) ? NULL : parse_repository(text);
	return base || !matches("^https?://", text)
		       ? base
		       : remote_base_new(text, NULL, "");
}
