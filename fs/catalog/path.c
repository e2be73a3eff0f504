#include "fs/catalog/path.h"

#include "base/git_ref.h"
#include "base/text.h"
#include "base/url.h"
#include "base/version.h"

#include <limits.h>
#include <string.h>

#define ARCHIVE_SUFFIX ".tgz"
#define LATEST "latest"

/* What stands for itself in a name, beside letters, digits and "-._~". */
#define LITERAL "!$&'()*+,;=:<>^| "

static const struct top {
	const char *name;
	const char *scheme;
	bool git;
} tops[] = {
	{ "git", "https", true },	{ "git+file", "file", true },
	{ "git+git", "git", true },	{ "git+http", "http", true },
	{ "git+ssh", "ssh", true },	{ "helm", "https", false },
	{ "helm+http", "http", false }, { "oci", "oci", false },
};

const char *catalog_path_top(size_t position)
{
	return position < G_N_ELEMENTS(tops) ? tops[position].name : NULL;
}

static const struct top *find_top(const char *name)
{
	for (size_t i = 0; i < G_N_ELEMENTS(tops); i++)
		if (g_str_equal(tops[i].name, name))
			return &tops[i];
	return NULL;
}

/*
 * Shells, editors and git probe every directory above a file for names such as
 * ".git". Were those directories, each would look like a project's root.
 */
static bool is_segment(const char *name)
{
	return *name && *name != '.' && !text_has_control(name) &&
	       !strpbrk(name, "?#@");
}

/* Only SSH has a user. A password would be shown wherever the path is. */
static bool is_authority(const struct top *top, const char *name)
{
	const char *at = strchr(name, '@');

	if (at && (!g_str_equal(top->scheme, "ssh") || at == name ||
		   strcspn(name, ":?#") < (size_t)(at - name)))
		return false;
	if (!is_segment(at ? at + 1 : name))
		return false;

	g_autofree char *text = g_strconcat("ssh://", name, NULL);
	g_autoptr(url_t) url = url_parse(text, NULL);
	return url != NULL;
}

static char *decode(const char *text)
{
	g_autofree char *decoded = g_uri_unescape_string(text, NULL);

	return decoded && *decoded && !text_has_control(decoded)
		       ? g_steal_pointer(&decoded)
		       : NULL;
}

static bool parse_chart(struct catalog_path *path, const char *name,
			char *version)
{
	path->kind = CATALOG_CHART;
	if (g_str_has_suffix(version, ARCHIVE_SUFFIX)) {
		path->kind = CATALOG_ARCHIVE;
		version[strlen(version) - strlen(ARCHIVE_SUFFIX)] = '\0';
	}

	path->name = decode(name);
	if (!path->name || strchr(path->name, '/'))
		return false;
	if (g_str_equal(version, LATEST))
		return true;
	path->version = decode(version);
	return path->version && version_check_constraint(path->version, NULL);
}

/* names starts at the component with the "@". */
static bool parse_leaf(struct catalog_path *path, const struct top *top,
		       GString *url, char **names)
{
	char *at = strchr(names[0], '@');

	*at = '\0';
	if (!is_segment(names[0]))
		return false;
	if (!top->git) {
		path->repository = g_strdup(url->str);
		return !names[1] && parse_chart(path, names[0], at + 1);
	}

	g_autofree char *rest = g_strjoinv("/", names + 1);
	g_autofree char *revision =
		g_strconcat(at + 1, names[1] ? "/" : "", rest, NULL);
	path->kind = CATALOG_REVISION;
	path->repository = g_strconcat(url->str, "/", names[0], NULL);
	path->version = decode(revision);
	return path->version && git_ref_is_revision(path->version);
}

struct catalog_path *catalog_path_parse(const char *text)
{
	if (strlen(text) >= PATH_MAX)
		return NULL;

	g_autoptr(catalog_path_t) path = g_new0(struct catalog_path, 1);
	g_auto(GStrv) names = g_strsplit(text, "/", -1);
	if (!names[0])
		return g_steal_pointer(&path);

	const struct top *top = find_top(names[0]);
	if (!top)
		return NULL;

	char **name = names + 1;
	g_autoptr(GString) url = g_string_new(top->scheme);
	g_string_append(url, "://");
	if (*name && !g_str_equal(top->scheme, "file")) {
		if (!is_authority(top, *name))
			return NULL;
		g_string_append(url, *name++);
	}

	for (; *name && !strchr(*name, '@'); name++) {
		if (!is_segment(*name))
			return NULL;
		g_string_append_printf(url, "/%s", *name);
	}
	if (*name && !parse_leaf(path, top, url, name))
		return NULL;
	return g_steal_pointer(&path);
}

void catalog_path_free(struct catalog_path *path)
{
	if (!path)
		return;
	g_free(path->repository);
	g_free(path->name);
	g_free(path->version);
	g_free(path);
}

static bool append_repository(GString *text, const struct catalog_path *path)
{
	g_autoptr(url_t) url = url_parse(path->repository, NULL);
	if (!url || url->query || url->password)
		return false;

	for (size_t i = 0; i < G_N_ELEMENTS(tops); i++)
		if (g_str_equal(tops[i].scheme, url->scheme) &&
		    tops[i].git == (path->kind == CATALOG_REVISION))
			g_string_append(text, tops[i].name);

	g_autofree char *authority = url_authority(url);
	if (*authority)
		g_string_append_printf(text, "/%s%s%s",
				       url->user ? url->user : "",
				       url->user ? "@" : "", authority);

	g_autoptr(GString) place = g_string_new(url->path);
	g_string_replace(place, "/.", "/%2E", 0);
	g_string_replace(place, "@", "%40", 0);
	if (!g_str_equal(place->str, "/"))
		g_string_append(text, place->str);
	return true;
}

char *catalog_path_format(const struct catalog_path *path)
{
	g_autoptr(GString) text = g_string_new(NULL);
	if (!append_repository(text, path))
		return NULL;

	if (path->name) {
		g_string_append_c(text, '/');
		g_string_append_uri_escaped(text, path->name, LITERAL, true);
	}
	g_string_append_c(text, '@');
	g_string_append_uri_escaped(
		text, path->version ? path->version : LATEST, LITERAL, true);
	if (path->kind == CATALOG_ARCHIVE)
		g_string_append(text, ARCHIVE_SUFFIX);

	g_autoptr(catalog_path_t) read = catalog_path_parse(text->str);
	return read && read->kind == path->kind ? g_strdup(text->str) : NULL;
}
