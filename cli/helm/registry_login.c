/* "helm registry login", which also succeeds while the registry is down. */
#include "cli/helm/subcommands.h"

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/helm/hard_refresh.h"
#include "cli/helm/home.h"
#include "cli/helm/real_helm.h"
#include "cli/helm/reference.h"

#include <stdlib.h>
#include <string.h>

#define HOST_CHARACTERS G_CSET_a_2_z G_CSET_DIGITS ".-:[]"
#define DOCKER_HUB_KEY "https://index.docker.io/v1/"

/* Helm's releases differ on a scheme, a path, and Docker Hub's third name. */
static bool check_arguments(const struct helm_args *args, const char *host,
			    GError **error)
{
	const struct login *login = &args->login;

	if (!*host || host[strspn(host, HOST_CHARACTERS)] ||
	    g_str_equal(host, "index.docker.io"))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the registry is not named by its host alone");
	return (login->username && !strchr(login->username, ':') &&
		(login->password || args->password_stdin)) ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "the login is not a username and a password");
}

static bool is_installed(const char *program)
{
	g_autofree char *path = g_find_program_in_path(program);

	return path != NULL;
}

/* Whether helm would hand the password to a credential helper. */
static bool uses_helper(json_t *config, const char *key)
{
	json_t *helpers = json_object_get(config, "credHelpers");

	if (json_member_text(config, "credsStore") ||
	    json_object_get(helpers, key))
		return true;

	/* For a config with no logins yet, it looks for the desktop's own. */
	return json_object_size(helpers) == 0 &&
	       json_object_size(json_object_get(config, "auths")) == 0 &&
	       (is_installed("docker-credential-secretservice") ||
		is_installed("docker-credential-pass"));
}

static json_t *read_config(const char *path, const char *key, GError **error)
{
	g_autoptr(GBytes) bytes = g_file_test(path, G_FILE_TEST_EXISTS)
					  ? text_read_bytes(path, error)
					  : g_bytes_new_static("{}", 2);
	json_auto_t *config =
		bytes ? json_read_object(path, bytes, error) : NULL;
	if (!config)
		return NULL;
	if (uses_helper(config, key))
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "a credential helper keeps helm's logins");

	if (!json_object_get(config, "auths"))
		json_object_set_new(config, "auths", json_object());
	if (!json_is_object(json_object_get(config, "auths")))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s: auths is not an object", path);
	return json_incref(config);
}

/* Helm indents with tabs, and Jansson can only do so with spaces. */
static char *format_config(const json_t *config)
{
	char *spaced = json_dumps(config, JSON_INDENT(1) | JSON_SORT_KEYS);
	char *text = g_strdup(spaced);

	free(spaced);
	for (char *next = text; *next; next++)
		if (strchr("\n\t", *next) && next[1] == ' ')
			next[1] = '\t';
	return text;
}

static bool save(const char *path, const char *key, const struct login *login,
		 GError **error)
{
	json_auto_t *config = read_config(path, key, error);
	if (!config)
		return false;

	g_autofree char *pair =
		g_strconcat(login->username, ":", login->password, NULL);
	g_autofree char *auth = g_base64_encode((guchar *)pair, strlen(pair));
	json_object_set_new(json_object_get(config, "auths"), key,
			    json_pack("{ss}", "auth", auth));

	g_autofree char *directory = g_path_get_dirname(path);
	g_autofree char *text = format_config(config);
	if (g_mkdir_with_parents(directory, 0700) < 0)
		return fail_errno(error, "cannot create %s", directory);
	return g_file_set_contents_full(
		path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, error);
}

static void announce(const struct helm_args *args)
{
	if (!args->password_stdin)
		fputs(real_helm_predates("4.0.0")
			      ? "WARNING: Using --password via the CLI is "
				"insecure. Use --password-stdin.\n"
			      : "level=WARN msg=\"using --password via the CLI "
				"is insecure. Use --password-stdin\"\n",
		      stderr);
	fputs("Login Succeeded\n", helm_registry_output());
}

bool helm_registry_login(struct engine *engine, const struct helm_args *args,
			 GError **error)
{
	const char *host = args->operands->pdata[0];
	const char *key =
		g_strv_contains(WORDS("docker.io", "registry-1.docker.io"),
				host)
			? DOCKER_HUB_KEY
			: host;
	g_autofree char *path = helm_home_registry_path(args);
	json_auto_t *usable = check_arguments(args, host, error)
				      ? read_config(path, key, error)
				      : NULL;
	if (!usable)
		return false;

	struct login login = args->login;
	g_autofree char *typed = NULL;
	if (args->password_stdin)
		login.password = typed = helm_args_read_password(error);
	if (!login.password)
		return false;

	g_autofree char *url = g_strconcat("oci://", host, NULL);
	g_autoptr(request_t) request =
		request_new(url, NULL, NULL, SELECT_PULL);
	helm_args_apply_login(&login, request);
	helm_set_requester(request, ".");
	request->not_before = hard_refresh_note_command(engine, args);

	/* save() reads the file again, since another login may have ended. */
	if (!helm_call_log_in(engine, request, error) ||
	    !save(path, key, &login, error))
		return false;
	announce(args);
	return true;
}
