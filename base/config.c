#include "base/config.h"

#include "base/config_value.h"
#include "base/error.h"
#include "base/text.h"
#include "base/url.h"

#include <string.h>

#define CONFIG(field) .offset = offsetof(struct config, field)
#define SOURCE(field) .offset = offsetof(struct source_config, field)

static const struct setting cache_settings[] = {
	{ "max-size", CONFIG(max_size), SETTING_SIZE, .may_be_zero = true },
	{ "index-ttl", CONFIG(index_ttl), SETTING_DURATION,
	  .may_be_zero = true },
	{ "pinned-ttl", CONFIG(pinned_ttl), SETTING_DURATION,
	  .may_be_zero = true },
	{ "deadline", CONFIG(deadline), SETTING_DURATION },
	{ "offline", CONFIG(offline), SETTING_FLAG },
	{ "allow", CONFIG(allow), SETTING_FLAG },
	{ "on-refusal", CONFIG(fail_on_refusal), SETTING_CHOICE,
	  .words = { "fallback", "fail" } },
	{ "connections-per-host", CONFIG(connections_per_host), SETTING_COUNT },
	{ "origin-backoff", CONFIG(origin_backoff), SETTING_DURATION,
	  .may_be_zero = true },
	{ "renders", CONFIG(renders), SETTING_FLAG },
	{ "render-ttl", CONFIG(render_ttl), SETTING_DURATION },
	{ "render-check", CONFIG(render_check), SETTING_COUNT,
	  .may_be_zero = true },
	{ "shared", CONFIG(shared), SETTING_REGISTRY },
	{ "shared-timeout", CONFIG(shared_timeout), SETTING_DURATION },
	{ 0 },
};

static const struct setting limit_settings[] = {
	{ "archive-size", CONFIG(limits.archive_size), SETTING_SIZE },
	{ "unpacked-size", CONFIG(limits.unpacked_size), SETTING_SIZE },
	{ "file-count", CONFIG(limits.file_count), SETTING_COUNT },
	{ "path-depth", CONFIG(limits.path_depth), SETTING_COUNT },
	{ "index-size", CONFIG(limits.index_size), SETTING_SIZE },
	{ "manifest-size", CONFIG(limits.manifest_size), SETTING_SIZE },
	{ "yaml-depth", CONFIG(limits.yaml_depth), SETTING_COUNT },
	{ "yaml-nodes", CONFIG(limits.yaml_nodes), SETTING_COUNT },
	{ "redirects", CONFIG(limits.redirects), SETTING_COUNT,
	  .may_be_zero = true },
	{ "charts-per-manifest", CONFIG(limits.charts_per_manifest),
	  SETTING_COUNT },
	{ 0 },
};

static const struct setting credential_settings[] = {
	{ "ambient", CONFIG(credentials.ambient), SETTING_FLAG },
	{ "helm-repositories", CONFIG(credentials.helm_repositories),
	  SETTING_FILE },
	{ "helm-registry-config", CONFIG(credentials.helm_registry),
	  SETTING_FILE },
	{ "docker-config", CONFIG(credentials.docker), SETTING_FILE },
	{ "netrc", CONFIG(credentials.netrc), SETTING_FILE },
	{ "argocd-secrets", CONFIG(credentials.argocd_secrets),
	  SETTING_DIRECTORY },
	{ "argocd-tls", CONFIG(credentials.argocd_tls), SETTING_DIRECTORY },
	{ "known-hosts-file", CONFIG(credentials.known_hosts), SETTING_FILE },
	{ 0 },
};

static const struct setting caller_settings[] = {
	{ "show-charts-to", CONFIG(show_charts_to), SETTING_PROGRAMS },
	{ 0 },
};

static const struct setting source_settings[] = {
	{ "allow", SOURCE(allow), SETTING_PERMISSION },
	{ "mirror", SOURCE(mirrors), SETTING_URLS },
	{ "digest", SOURCE(enforce_digest), SETTING_CHOICE,
	  .words = { "warn", "enforce" } },
	{ "republished", SOURCE(keep_republished), SETTING_CHOICE,
	  .words = { "follow", "keep" } },
	{ "keyring", SOURCE(keyring), SETTING_BINARY_FILE },
	{ "cosign-key", SOURCE(cosign_key), SETTING_FILE },
	{ "share", SOURCE(share), SETTING_FLAG },
	{ "username", SOURCE(username), SETTING_TEXT },
	{ "password-file", SOURCE(password), SETTING_FILE },
	{ "token-file", SOURCE(token), SETTING_FILE },
	{ "cert-file", SOURCE(cert), SETTING_FILE },
	{ "key-file", SOURCE(key), SETTING_FILE },
	{ "ca-file", SOURCE(ca), SETTING_FILE },
	{ "ssh-key-file", SOURCE(ssh_key), SETTING_FILE },
	{ "known-hosts-file", SOURCE(known_hosts), SETTING_FILE },
	{ "for", SOURCE(remotes), SETTING_REMOTES },
	{ "for-project", SOURCE(projects), SETTING_PROJECTS },
	{ "insecure", SOURCE(insecure), SETTING_FLAG },
	{ "plain-http", SOURCE(plain_http), SETTING_FLAG },
	{ "pass-credentials", SOURCE(pass_credentials), SETTING_FLAG },
	{ "proxy", SOURCE(proxy), SETTING_PROXY },
	{ "no-proxy", SOURCE(no_proxy), SETTING_HOSTS },
	{ 0 },
};

/* The sections whose keys are fields of struct config. */
static const struct section {
	const char *name;
	const struct setting *settings;
} sections[] = {
	{ "cache", cache_settings },
	{ "limits", limit_settings },
	{ "credentials", credential_settings },
	{ "callers", caller_settings },
};

/* GKeyFile is no use: it has no line numbers, and hides repeated keys. */
struct parser {
	struct config *config;
	const char *path;
	unsigned line;
	const struct setting *settings; /* of the current section, or NULL */
	void *object;			/* what they describe */
	GHashTable *seen;		/* fields that are set, by address */
};

static void source_free(void *data)
{
	struct source_config *source = data;

	config_values_clear(source_settings, source);
	g_free(source->url);
	g_free(source);
}

static void config_clear(void *data)
{
	struct config *config = data;

	for (size_t i = 0; i < G_N_ELEMENTS(sections); i++)
		config_values_clear(sections[i].settings, config);
	g_ptr_array_unref(config->sources);
	g_bytes_unref(config->text);
	g_free(config->path);
}

static struct config *config_new(const char *path, GBytes *text)
{
	struct config *config = g_atomic_rc_box_new(struct config);

	*config = (struct config){
		.path = g_strdup(path),
		.text = g_bytes_ref(text),
		.max_size = UINT64_C(5) << 30,
		.index_ttl = G_TIME_SPAN_MINUTE,
		.pinned_ttl = 10 * G_TIME_SPAN_MINUTE,
		.deadline = 45 * G_TIME_SPAN_SECOND,
		.allow = true,
		.connections_per_host = 16,
		.origin_backoff = 3 * G_TIME_SPAN_SECOND,
		.render_ttl = G_TIME_SPAN_DAY,
		.render_check = 100,
		.shared_timeout = 2 * G_TIME_SPAN_SECOND,
		.limits = LIMITS_DEFAULT,
		.credentials.ambient = true,
		.sources = g_ptr_array_new_with_free_func(source_free),
	};
	return config;
}

struct config *config_ref(struct config *config)
{
	return g_atomic_rc_box_acquire(config);
}

void config_unref(struct config *config)
{
	if (config)
		g_atomic_rc_box_release_full(config, config_clear);
}

static char *unquote(char *text)
{
	size_t length = strlen(g_strstrip(text));

	if (length < 2 || !strchr("\"'", *text) || text[length - 1] != *text)
		return text;
	text[length - 1] = '\0';
	return text + 1;
}

/* A comment starts a line or follows a space, outside quotes. */
static void cut_comment(char *line)
{
	for (char *c = line; *c; c++) {
		if (c > line && !g_ascii_isspace(c[-1]) && c[-1] != '=')
			continue;
		char *closing = strchr("\"'", *c) ? strchr(c + 1, *c) : NULL;
		if (closing) {
			c = closing;
		} else if (strchr("#;", *c)) {
			*c = '\0';
			return;
		}
	}
}

static bool begin_source(struct parser *parser, const char *name,
			 GError **error)
{
	static const char *const schemes[] = { "http", "https", "oci", "ssh",
					       "git",  "file",	NULL };
	if (g_str_has_prefix(name, "git+"))
		name += strlen("git+");

	g_autofree char *text = url_from_git_remote(name);
	g_autoptr(url_t) url = url_parse(text, error);
	if (!url)
		return false;
	if (!g_strv_contains(schemes, url->scheme))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s:// is not a kind of source", url->scheme);
	if (url->query || (url->user && !g_str_equal(url->scheme, "ssh")))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a source's URL takes no user, password or query");

	GPtrArray *sources = parser->config->sources;
	for (size_t i = 0; i < sources->len; i++) {
		const struct source_config *other = sources->pdata[i];
		if (url_has_prefix(text, other->url) &&
		    url_has_prefix(other->url, text))
			return fail(error, CHARTFS_ERROR_INVALID,
				    "%s already has a section, at line %u",
				    other->url, other->line);
	}

	struct source_config *source = g_new0(struct source_config, 1);
	source->url = url_identity(text, NULL);
	source->line = parser->line;
	g_ptr_array_add(sources, source);
	parser->settings = source_settings;
	parser->object = source;
	return true;
}

static bool parse_heading(struct parser *parser, char *line, GError **error)
{
	if (!g_str_has_suffix(line, "]"))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a section's heading must end with \"]\"");
	line[strlen(line) - 1] = '\0';

	char *name = g_strstrip(line + 1);
	size_t length = strcspn(name, " \t");
	if (length == strlen("source") &&
	    g_ascii_strncasecmp(name, "source", length) == 0)
		return begin_source(parser, unquote(name + length), error);

	for (size_t i = 0; i < G_N_ELEMENTS(sections); i++) {
		if (g_ascii_strcasecmp(name, sections[i].name) == 0) {
			parser->settings = sections[i].settings;
			parser->object = parser->config;
			return true;
		}
	}
	return fail(
		error, CHARTFS_ERROR_INVALID,
		"unknown section; expected [cache], [limits], [credentials], [callers] or [source URL]");
}

static const struct setting *find_setting(const struct setting *table,
					  const char *key)
{
	for (; table->key; table++)
		if (g_ascii_strcasecmp(table->key, key) == 0)
			return table;
	return NULL;
}

static bool fail_unknown_key(const struct parser *parser, const char *key,
			     GError **error)
{
	g_autofree char *as_file = g_strconcat(key, "-file", NULL);
	if (find_setting(parser->settings, as_file))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "unknown key \"%s\"; name a file with %s", key,
			    as_file);

	g_autoptr(GString) known = g_string_new(NULL);
	for (const struct setting *next = parser->settings; next->key; next++)
		g_string_append_printf(known, "%s%s", known->len ? ", " : "",
				       next->key);
	return fail(error, CHARTFS_ERROR_INVALID,
		    "unknown key \"%.40s\"; this section takes %s", key,
		    known->str);
}

static bool parse_assignment(struct parser *parser, char *line, GError **error)
{
	/* The line is not quoted back: it may be a secret pasted by mistake. */
	size_t length =
		strspn(line, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_");
	char *equals = line + length + strspn(line + length, " \t");
	if (length == 0 || *equals != '=')
		return fail(error, CHARTFS_ERROR_INVALID,
			    "expected \"key = value\" or \"[section]\"");
	if (!parser->settings)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a key must follow a heading such as [cache]");
	line[length] = '\0';

	const struct setting *setting = find_setting(parser->settings, line);
	if (!setting)
		return fail_unknown_key(parser, line, error);

	void *field = G_STRUCT_MEMBER_P(parser->object, setting->offset);
	if (!g_hash_table_add(parser->seen, field) &&
	    !config_value_is_list(setting))
		return fail(error, CHARTFS_ERROR_INVALID, "%s is set twice",
			    setting->key);

	if (config_value_store(setting, parser->object, unquote(equals + 1),
			       parser->path, parser->line, error))
		return true;
	g_prefix_error(error, "%s: ", setting->key);
	return false;
}

static bool parse_line(struct parser *parser, char *line, GError **error)
{
	cut_comment(line);
	g_strstrip(line);
	if (!*line)
		return true;
	return *line == '[' ? parse_heading(parser, line, error)
			    : parse_assignment(parser, line, error);
}

/* Returns what is wrong with the section as a whole, or NULL. */
static const char *source_problem(const struct source_config *source)
{
	if (source->password.path && !source->username)
		return "password-file needs a username";
	if (source->password.path && source->token.path)
		return "give password-file or token-file, not both";
	if (source->username && !source->password.path && !source->token.path &&
	    !g_str_has_prefix(source->url, "ssh:"))
		return "username needs a password-file";
	if (!source->cert.path != !source->key.path)
		return "cert-file and key-file go together";
	if (source->cosign_key.path && url_kind(source->url) != URL_OCI)
		return "cosign-key needs an oci:// source";
	if (source->keyring.path && url_kind(source->url) == URL_UNSUPPORTED)
		return "keyring needs an http://, https:// or oci:// source";
	return NULL;
}

static int longest_first(const void *a, const void *b)
{
	const struct source_config *const *first = a;
	const struct source_config *const *second = b;

	return (int)strlen((*second)->url) - (int)strlen((*first)->url);
}

struct config *config_parse(const char *path, GBytes *text, GError **error)
{
	g_autoptr(config_t) config = config_new(path, text);
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	path = path ? path : "config";
	struct parser parser = { .config = config, .path = path, .seen = seen };

	g_autofree char *decoded = text_decode(g_bytes_get_data(text, NULL),
					       g_bytes_get_size(text));
	if (!decoded)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s is not a text file", path);

	g_auto(GStrv) lines = g_strsplit(decoded, "\n", -1);
	for (char **line = lines; *line; line++) {
		parser.line++;
		if (!parse_line(&parser, *line, error)) {
			g_prefix_error(error, "%s:%u: ", path, parser.line);
			return NULL;
		}
	}

	for (size_t i = 0; i < config->sources->len; i++) {
		const struct source_config *source = config->sources->pdata[i];
		const char *problem = source_problem(source);
		if (problem)
			return fail_null(error, CHARTFS_ERROR_INVALID,
					 "%s:%u: %s", path, source->line,
					 problem);
	}
	g_ptr_array_sort(config->sources, longest_first);
	return g_steal_pointer(&config);
}

struct config *config_load(const char *path, GError **error)
{
	return config_load_checked(path, &(struct config_file_rules){ 0 },
				   error);
}

struct config *config_load_checked(const char *path,
				   const struct config_file_rules *rules,
				   GError **error)
{
	g_autoptr(GBytes) text =
		path ? text_read_bytes(path, error) : g_bytes_new_static("", 0);
	g_autoptr(config_t) config =
		text ? config_parse(path, text, error) : NULL;
	if (!config || !config_values_check_files(credential_settings, config,
						  rules, error))
		return NULL;

	for (size_t i = 0; i < config->sources->len; i++)
		if (!config_values_check_files(source_settings,
					       config->sources->pdata[i], rules,
					       error))
			return NULL;
	return g_steal_pointer(&config);
}

/* The longest section that covers url and passes wanted (if any); or NULL. */
static const struct source_config *
find_source(const struct config *config, const char *url,
	    bool (*wanted)(const struct source_config *))
{
	g_autofree char *text = url_from_git_remote(url);

	for (size_t i = 0; i < config->sources->len; i++) {
		const struct source_config *source = config->sources->pdata[i];
		if ((!wanted || wanted(source)) &&
		    url_has_prefix(text, source->url))
			return source;
	}
	return NULL;
}

static const struct source_config defaults;

const struct source_config *config_source(const struct config *config,
					  const char *url)
{
	const struct source_config *source = find_source(config, url, NULL);

	return source ? source : &defaults;
}

bool config_has_signers(const struct source_config *source)
{
	return source->keyring.path || source->cosign_key.path;
}

const struct source_config *config_signers(const struct config *config,
					   const char *url)
{
	return find_source(config, url, config_has_signers) ?: &defaults;
}

static bool states_permission(const struct source_config *source)
{
	return source->allow != PERMISSION_UNSTATED;
}

static bool is_allowed_mirror(const struct config *config, const char *url)
{
	for (size_t i = 0; i < config->sources->len; i++) {
		const struct source_config *source = config->sources->pdata[i];
		const struct source_config *rule =
			source->mirrors ? find_source(config, source->url,
						      states_permission)
					: NULL;
		if (!rule || rule->allow != PERMISSION_GRANTED)
			continue;
		for (char **mirror = source->mirrors; *mirror; mirror++)
			if (url_has_prefix(url, *mirror))
				return true;
	}
	return false;
}

bool config_allows(const struct config *config, const char *url, GError **error)
{
	g_autofree char *text = url_from_git_remote(url);
	g_autoptr(url_t) parts = url_parse(text, error);
	if (!parts)
		return false;

	/* A manifest may use file:// only if a section allows it. */
	bool local = g_str_has_suffix(parts->scheme, "file");
	const struct source_config *rule =
		find_source(config, text, states_permission);
	if (rule ? rule->allow == PERMISSION_GRANTED
		 : !local && (config->allow || is_allowed_mirror(config, text)))
		return true;

	g_autofree char *shown = url_redact(url);
	if (rule)
		error_set(error, CHARTFS_ERROR_DENIED,
			  "%s is not allowed: %s:%u has allow = false", shown,
			  config->path, rule->line);
	else
		error_set(
			error, CHARTFS_ERROR_DENIED,
			"%s is not allowed: it needs a [source] section with allow = true",
			shown);
	error_set_step(
		error, STEP_CONFIG,
		"to let chartfs fetch from that URL, set allow = true in its [source] section");
	if (config->fail_on_refusal)
		error_fail_closed(error);
	return false;
}

bool config_may_be_strict(const struct config *config)
{
	for (unsigned i = 0; i < config->sources->len; i++)
		if (config_has_signers(config->sources->pdata[i]))
			return true;
	return config->fail_on_refusal;
}

bool config_file_may_be_strict(const char *path)
{
	g_autoptr(GBytes) text = text_read_bytes(path, NULL);
	g_autoptr(config_t) config =
		text ? config_parse(path, text, NULL) : NULL;
	if (config || !text)
		return config && config_may_be_strict(config);

	g_autofree char *line = text_find_line(
		g_bytes_get_data(text, NULL),
		"(?i)^\\s*(keyring|cosign.key|on.refusal(?!.*fallback))");
	return line != NULL;
}

bool config_is_strict(const struct config *config, const char *repository,
		      const char *name)
{
	/* A path, or a name that stands for a repository, is no source. */
	if (!config_may_be_strict(config) || !strstr(repository, "://") ||
	    g_str_has_prefix(repository, "file://"))
		return false;

	/* In a registry, each chart has a URL of its own. */
	g_autofree char *chart = g_strndup(name, strcspn(name, ":@"));
	g_autofree char *url =
		url_kind(repository) == URL_OCI
			? g_build_path("/", repository, chart, NULL)
			: g_strdup(repository);
	if (config_has_signers(config_signers(config, url)))
		return true;
	return config->fail_on_refusal &&
	       (config_source(config, url)->enforce_digest ||
		!config_allows(config, url, NULL));
}

static bool has_secret(const struct source_config *source)
{
	return source->password.path || source->token.path ||
	       source->key.path || source->ssh_key.path;
}

/* A section inherits "for" unless it has its own, or its own secret. */
static bool decides_remotes(const struct source_config *source)
{
	return source->remotes || has_secret(source);
}

bool config_admits_remote(const struct config *config, const char *url,
			  const char *remote)
{
	const struct source_config *source =
		find_source(config, url, decides_remotes);
	if (!source || !source->remotes)
		return true;

	for (char **pattern = source->remotes; remote && *pattern; pattern++)
		if (url_matches_remote(*pattern, remote))
			return true;
	return false;
}

/* "for-project" is inherited as "for" is. */
static bool decides_projects(const struct source_config *source)
{
	return source->projects || has_secret(source);
}

const struct source_config *config_project_rule(const struct config *config,
						const char *url)
{
	const struct source_config *source =
		find_source(config, url, decides_projects);

	return source && source->projects ? source : NULL;
}

bool config_admits_project(const struct source_config *rule,
			   const char *project)
{
	for (char **pattern = rule->projects; project && *pattern; pattern++)
		if (g_pattern_match_simple(*pattern, project))
			return true;
	return false;
}

bool config_has_projects(const struct config *config)
{
	for (unsigned i = 0; i < config->sources->len; i++) {
		const struct source_config *source = config->sources->pdata[i];

		if (source->projects)
			return true;
	}
	return config->credentials.argocd_secrets.path != NULL;
}

char **config_mirrors(const struct config *config, const char *url)
{
	const struct source_config *source = config_source(config, url);
	g_autofree char *text = url_from_git_remote(url);
	GPtrArray *urls = g_ptr_array_new();

	for (char **mirror = source->mirrors; mirror && *mirror; mirror++)
		g_ptr_array_add(urls, url_rebase(text, source->url, *mirror));
	g_ptr_array_add(urls, g_strdup(url));
	g_ptr_array_add(urls, NULL);
	return (char **)g_ptr_array_free(urls, false);
}
