#include "base/url.h"

#include "base/error.h"
#include "base/text.h"

#include <curl/curl.h>
#include <string.h>

#define MAX_URL_LENGTH 16384
#define GIT_PREFIX "git+"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURLU, curl_url_cleanup)

static const char *without_git(const char *scheme)
{
	return g_str_has_prefix(scheme, GIT_PREFIX)
		       ? scheme + strlen(GIT_PREFIX)
		       : scheme;
}

/* The length of the scheme, if "://" follows it; else 0. */
static size_t scheme_length(const char *text)
{
	size_t length =
		strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "+-.");

	return g_ascii_isalpha(*text) && g_str_has_prefix(text + length, "://")
		       ? length
		       : 0;
}

enum url_kind url_kind(const char *url)
{
	static const struct {
		const char *prefix;
		enum url_kind kind;
	} schemes[] = {
		{ "http://", URL_HELM },
		{ "https://", URL_HELM },
		{ "oci://", URL_OCI },
		{ GIT_PREFIX, URL_GIT },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(schemes); i++)
		if (g_ascii_strncasecmp(url, schemes[i].prefix,
					strlen(schemes[i].prefix)) == 0)
			return scheme_length(url) ? schemes[i].kind
						  : URL_UNSUPPORTED;
	return URL_UNSUPPORTED;
}

static unsigned default_port(const char *scheme)
{
	/* oci:// has none: it is 443 or 80, as plain-http says. */
	static const struct {
		const char *scheme;
		unsigned port;
	} ports[] = {
		{ "http", 80 },
		{ "https", 443 },
		{ "ssh", 22 },
		{ "git", 9418 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(ports); i++)
		if (g_str_equal(ports[i].scheme, without_git(scheme)))
			return ports[i].port;
	return 0;
}

/* Encodes what cannot go in a request line, and keeps existing escapes. */
static char *encode(const char *text, size_t length, const char *also)
{
	GString *encoded = g_string_sized_new(length);

	for (size_t i = 0; i < length; i++) {
		if (g_ascii_isgraph(text[i]) && !strchr(also, text[i]))
			g_string_append_c(encoded, text[i]);
		else
			g_string_append_printf(encoded, "%%%02X",
					       (unsigned char)text[i]);
	}
	return g_string_free(encoded, false);
}

/* RFC 3986, section 5.2.4, for a path that is empty or starts with "/". */
static char *remove_dot_segments(const char *path)
{
	g_auto(GStrv) segments = g_strsplit(*path ? path + 1 : "", "/", -1);
	GString *result = g_string_new(NULL);

	for (char **segment = segments; *segment; segment++) {
		bool up = g_str_equal(*segment, "..");
		const char *last = strrchr(result->str, '/');
		if (up && last)
			g_string_truncate(result, last - result->str);
		if (!up && !g_str_equal(*segment, "."))
			g_string_append_printf(result, "/%s", *segment);
		else if (!segment[1])
			g_string_append_c(result, '/');
	}
	if (result->len == 0)
		g_string_append_c(result, '/');
	return g_string_free(result, false);
}

static char *parse_path(const char *text)
{
	g_autofree char *encoded =
		encode(text, strcspn(text, "?#"), "\"<>\\^`{|}");

	return remove_dot_segments(encoded);
}

static bool parse_userinfo(struct url *url, const char *start, const char *end)
{
	const char *colon = memchr(start, ':', end - start);

	url->user = g_uri_unescape_segment(start, colon ? colon : end, NULL);
	if (colon)
		url->password = g_uri_unescape_segment(colon + 1, end, NULL);
	return url->user && (!colon || url->password);
}

static char *get_part(CURLU *handle, CURLUPart part)
{
	char *value = NULL;
	if (curl_url_get(handle, part, &value, 0) != CURLUE_OK)
		return NULL;

	char *copy = g_ascii_strdown(value, -1);
	curl_free(value);
	return copy;
}

/*
 * Credentials are matched by URL origin, so the host must be the one that
 * libcurl will connect to. libcurl's own parser therefore reads it.
 */
static bool parse_host(struct url *url, const char *start, const char *end)
{
	g_autofree char *authority = g_strndup(start, end - start);
	if (g_str_equal(without_git(url->scheme), "file")) {
		url->host = g_strdup("");
		return !*authority || g_str_equal(authority, "localhost");
	}
	if (!*authority || strpbrk(authority, "%\\ "))
		return false;

	g_autofree char *text = g_strconcat("http://", authority, "/", NULL);
	g_autoptr(CURLU) handle = curl_url();
	if (curl_url_set(handle, CURLUPART_URL, text, 0) != CURLUE_OK)
		return false;

	g_autofree char *port = get_part(handle, CURLUPART_PORT);
	url->host = get_part(handle, CURLUPART_HOST);
	url->port = port ? g_ascii_strtoull(port, NULL, 10) : 0;
	if (port && url->port == 0)
		return false;
	if (url->port == default_port(url->scheme))
		url->port = 0;
	return url->host != NULL;
}

/* Returns what is wrong with text, or NULL. */
static const char *parse_into(struct url *url, const char *text)
{
	size_t length = scheme_length(text);
	if (length == 0)
		return "it has no scheme";
	if (strlen(text) > MAX_URL_LENGTH)
		return "it is too long";
	if (text_has_control(text))
		return "it holds a control character";
	url->scheme = g_ascii_strdown(text, (gssize)length);

	const char *start = text + length + strlen("://");
	const char *end = start + strcspn(start, "/?#");
	const char *at = memrchr(start, '@', end - start);
	if (at && !parse_userinfo(url, start, at))
		return "its user or password has a bad % escape";
	if (!parse_host(url, at ? at + 1 : start, end))
		return "its host or port is malformed";

	url->path = parse_path(end);
	const char *query = end + strcspn(end, "?#");
	size_t size = *query == '?' ? strcspn(query + 1, "#") : 0;
	if (size > 0)
		url->query = encode(query + 1, size, "");
	return NULL;
}

struct url *url_parse(const char *text, GError **error)
{
	g_autoptr(url_t) url = g_new0(struct url, 1);
	const char *problem = parse_into(url, text);
	if (!problem)
		return g_steal_pointer(&url);
	if (!error)
		return NULL;

	g_autofree char *shown = url_redact(text);
	return fail_null(error, CHARTFS_ERROR_INVALID,
			 "\"%.200s\" is not a URL: %s", shown, problem);
}

void url_free(struct url *url)
{
	if (!url)
		return;
	g_free(url->scheme);
	g_free(url->user);
	g_free(url->password);
	g_free(url->host);
	g_free(url->path);
	g_free(url->query);
	g_free(url);
}

char *url_authority(const struct url *url)
{
	return url->port ? g_strdup_printf("%s:%u", url->host, url->port)
			 : g_strdup(url->host);
}

char *url_format(const struct url *url)
{
	g_autofree char *authority = url_authority(url);

	return g_strconcat(url->scheme, "://", authority, url->path,
			   url->query ? "?" : NULL, url->query, NULL);
}

unsigned url_port(const struct url *url)
{
	return url->port ? url->port : default_port(url->scheme);
}

bool url_is_loopback(const struct url *url)
{
	return g_str_equal(url->host, "localhost") ||
	       g_str_equal(url->host, "[::1]") ||
	       (g_str_has_prefix(url->host, "127.") &&
		g_hostname_is_ip_address(url->host));
}

static void cut_suffix(char *text, const char *suffix)
{
	if (g_str_has_suffix(text, suffix))
		text[strlen(text) - strlen(suffix)] = '\0';
}

char *url_identity(const char *text, GError **error)
{
	g_autoptr(url_t) url = url_parse(text, error);
	if (!url)
		return NULL;

	/* Helm asks "/r//" for "/r//index.yaml", so "//" is significant. */
	if (!g_str_has_suffix(url->path, "//"))
		cut_suffix(url->path, "/");
	return url_format(url);
}

/* helm-git's parameters say which chart is meant, and are no secret. */
static void append_public_query(GString *shown, const char *query)
{
	static const char *const keys[] = { "ref=", "sparse=", "depupdate=",
					    "package=" };
	g_autofree char *whole = g_strndup(query, strcspn(query, "#"));
	g_auto(GStrv) pairs = g_strsplit(whole, "&", -1);
	char separator = '?';

	for (char **pair = pairs; *pair; pair++) {
		for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
			if (!g_str_has_prefix(*pair, keys[i]))
				continue;
			g_string_append_printf(shown, "%c%s", separator, *pair);
			separator = '&';
		}
	}
}

char *url_redact(const char *text)
{
	size_t length = scheme_length(text);
	const char *start = length ? text + length + strlen("://") : text;
	GString *shown = g_string_new_len(text, start - text);

	/* In a malformed URL, a password may well hold "/", "?" or "#". */
	g_autoptr(url_t) url = g_new0(struct url, 1);
	size_t span =
		parse_into(url, text) ? strlen(start) : strcspn(start, "/?#");
	const char *at = memrchr(start, '@', span);
	const char *query = start + strcspn(start, "?#");
	if (at && query < at) {
		/* What follows is either the host or more of a secret query. */
		g_string_append(shown, "...");
		return g_string_free(shown, false);
	}

	/* Helm's "@name" refers to a repository and has no userinfo. */
	if (at && at != text)
		start = at + 1;
	g_string_append_len(shown, start, query - start);
	if (*query == '?' && url_kind(text) == URL_GIT)
		append_public_query(shown, query + 1);
	return g_string_free(shown, false);
}

/* The text of reference, made absolute. Changes base's path. */
static char *join(struct url *base, const char *reference)
{
	if (scheme_length(reference) > 0)
		return g_strdup(reference);
	if (g_str_has_prefix(reference, "//"))
		return g_strconcat(base->scheme, ":", reference, NULL);

	g_autofree char *authority = url_authority(base);
	if (*reference == '/')
		base->path[0] = '\0';
	else if (!strchr("?#", *reference))
		strrchr(base->path, '/')[1] = '\0';
	return g_strconcat(base->scheme, "://", authority, base->path,
			   reference, NULL);
}

char *url_join(const char *text, const char *reference, GError **error)
{
	g_autoptr(url_t) base = url_parse(text, error);
	g_autofree char *joined = base ? join(base, reference) : NULL;
	g_autoptr(url_t) url = joined ? url_parse(joined, error) : NULL;

	return url ? g_steal_pointer(&joined) : NULL;
}

char *url_resolve(const char *repository, const char *reference, GError **error)
{
	if (scheme_length(reference) > 0)
		return url_join(repository, reference, error);

	g_autoptr(url_t) base = url_parse(repository, error);
	if (!base)
		return NULL;

	g_autofree char *path = base->path;
	cut_suffix(path, "/");
	base->path = g_strconcat(path, "/", NULL);
	g_autofree char *joined = join(base, reference);
	g_autoptr(url_t) url = url_parse(joined, error);
	if (!url)
		return NULL;

	/* Helm always replaces the reference's query with the repository's. */
	g_free(url->query);
	url->query = g_steal_pointer(&base->query);
	return url_format(url);
}

static bool same_origin(const struct url *a, const struct url *b)
{
	return g_str_equal(without_git(a->scheme), without_git(b->scheme)) &&
	       g_str_equal(a->host, b->host) && a->port == b->port;
}

bool url_same_origin(const char *a, const char *b)
{
	g_autoptr(url_t) first = url_parse(a, NULL);
	g_autoptr(url_t) second = url_parse(b, NULL);

	return first && second && same_origin(first, second);
}

/* Servers decode "..%2F" and "%2e%2e", and some take "..;" or "..\" too. */
bool url_path_may_climb(const char *path)
{
	g_autofree char *decoded = g_uri_unescape_string(path, NULL);
	if (!decoded)
		return true;

	g_auto(GStrv) segments = g_strsplit_set(decoded, "/\\;@", -1);
	return g_strv_contains((const char *const *)segments, "..");
}

/* To a server, "te%61m" is "team" and "%2f" is "%2F". */
static void normalise_escapes(char *path)
{
	char *out = path;

	for (const char *c = path; *c; c++) {
		if (*c != '%' || !g_ascii_isxdigit(c[1]) ||
		    !g_ascii_isxdigit(c[2])) {
			*out++ = *c;
			continue;
		}
		char byte = (char)(g_ascii_xdigit_value(c[1]) * 16 +
				   g_ascii_xdigit_value(c[2]));
		if (byte && (g_ascii_isalnum(byte) || strchr("-._~", byte))) {
			*out++ = byte;
		} else {
			*out++ = '%';
			*out++ = g_ascii_toupper(c[1]);
			*out++ = g_ascii_toupper(c[2]);
		}
		c += 2;
	}
	*out = '\0';
}

/* What follows prefix in url's path, or NULL. Changes both paths. */
static const char *path_after(struct url *url, struct url *prefix)
{
	normalise_escapes(url->path);
	normalise_escapes(prefix->path);
	cut_suffix(prefix->path, "/");
	cut_suffix(prefix->path, ".git");
	if (!same_origin(url, prefix) ||
	    !g_str_has_prefix(url->path, prefix->path))
		return NULL;

	const char *rest = url->path + strlen(prefix->path);
	if (!*prefix->path && *url->host)
		return rest;
	if (g_str_has_prefix(rest, ".git"))
		rest += strlen(".git");

	const char *boundaries = "/";
	if (g_str_equal(url->scheme, "oci"))
		boundaries = "/:@";
	else if (g_str_has_prefix(url->scheme, GIT_PREFIX))
		boundaries = "/@";
	return (!*rest || strchr(boundaries, *rest)) &&
			       !url_path_may_climb(rest)
		       ? rest
		       : NULL;
}

bool url_has_prefix(const char *text, const char *prefix)
{
	g_autoptr(url_t) url = url_parse(text, NULL);
	g_autoptr(url_t) base = url_parse(prefix, NULL);

	return url && base && path_after(url, base);
}

bool url_is_closer_prefix(const char *url, const char *prefix,
			  const char *rival)
{
	return prefix && url_has_prefix(url, prefix) &&
	       !(rival && url_has_prefix(rival, prefix));
}

char *url_rebase(const char *text, const char *prefix, const char *replacement)
{
	g_autoptr(url_t) url = url_parse(text, NULL);
	g_autoptr(url_t) base = url_parse(prefix, NULL);
	g_autoptr(url_t) target = url_parse(replacement, NULL);
	const char *rest = url && base && target ? path_after(url, base) : NULL;
	if (!rest)
		return NULL;

	/* A query may be the origin's secret, so only helm-git's is kept. */
	bool git = g_str_has_prefix(url->scheme, GIT_PREFIX);
	const char *query = git ? url->query : target->query;
	g_autofree char *authority = url_authority(target);
	cut_suffix(target->path, "/");
	return g_strconcat(git ? GIT_PREFIX : "", without_git(target->scheme),
			   "://", authority, target->path, rest,
			   query ? "?" : NULL, query, NULL);
}

char *url_from_git_remote(const char *remote)
{
	if (*remote == '/')
		return g_strconcat("file://", remote, NULL);

	const char *colon = remote + strcspn(remote, ":/");
	if (scheme_length(remote) > 0 || *colon != ':')
		return g_strdup(remote);
	return g_strdup_printf("ssh://%.*s/%s", (int)(colon - remote), remote,
			       colon[1] == '/' ? colon + 2 : colon + 1);
}

static struct url *parse_remote(const char *remote)
{
	g_autofree char *text = url_from_git_remote(remote);
	struct url *url = url_parse(text, NULL);

	if (url) {
		cut_suffix(url->path, "/");
		cut_suffix(url->path, ".git");
	}
	return url;
}

bool url_matches_remote(const char *pattern, const char *remote)
{
	/* A host cannot hold "*", so a placeholder replaces it for parsing. */
	static const char star[] = "_chartfs_star_";
	g_autoptr(GString) hidden = g_string_new(pattern);
	g_string_replace(hidden, "*", star, 0);

	g_autoptr(url_t) wanted = parse_remote(hidden->str);
	g_autoptr(url_t) url = parse_remote(remote);
	if (!wanted || !url || url_path_may_climb(url->path) ||
	    !g_str_equal(wanted->scheme, url->scheme) ||
	    wanted->port != url->port)
		return false;

	g_autoptr(GString) host = g_string_new(wanted->host);
	g_autoptr(GString) path = g_string_new(wanted->path);
	g_string_replace(host, star, "*", 0);
	g_string_replace(path, star, "*", 0);
	return g_pattern_match_simple(host->str, url->host) &&
	       g_pattern_match_simple(path->str, url->path);
}
