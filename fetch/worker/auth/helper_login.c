#include "fetch/worker/auth/helper_login.h"

#include "base/error.h"
#include "base/text.h"
#include "fetch/worker/auth/docker_helper.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/reminder.h"
#include "fetch/worker/common/scheduler.h"
#include "index/cache.h"

#include <unistd.h>

/*
 * These choose who a cloud's helper logs in as, and stay the same when a token
 * is renewed. Adding one makes its users fetch their charts again.
 */
static const char *const identity_variables[] = {
	"AWS_CONFIG_FILE",
	"AWS_DEFAULT_PROFILE",
	"AWS_PROFILE",
	"AWS_ROLE_ARN",
	"AWS_SHARED_CREDENTIALS_FILE",
	"AZURE_CLIENT_ID",
	"AZURE_CONFIG_DIR",
	"AZURE_TENANT_ID",
	"CLOUDSDK_ACTIVE_CONFIG_NAME",
	"CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT",
	"CLOUDSDK_CONFIG",
	"CLOUDSDK_CORE_ACCOUNT",
	"GOOGLE_APPLICATION_CREDENTIALS",
	"HOME",
};

bool helper_login_is_untried(const struct credential *credential)
{
	return credential->helpers && !credential->uses_helpers;
}

/* Tells helpers apart. Older releases use the same text in a scope. */
static char *identify(const struct docker_helper *helper)
{
	return g_strdup_printf("helper %s %s %u %s", helper->name,
			       helper->server, geteuid(), helper->config);
}

static void extend(struct digest *key, const char *name, const char *value)
{
	*key = cache_key(digest_hex(key).text, name, value, NULL);
}

char *helper_login_scope(const struct job *job,
			 const struct credential *credential)
{
	if (!helper_login_is_untried(credential))
		return g_strdup(credential->scope);

	/* The other secrets count, as they are sent when no helper has one. */
	struct digest key = cache_key(job->salt, credential->scope, NULL);
	for (unsigned i = 0; i < credential->helpers->len; i++) {
		g_autofree char *id = identify(credential->helpers->pdata[i]);
		extend(&key, "helper", id);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(identity_variables); i++) {
		const char *value = g_getenv(identity_variables[i]);
		if (value && *value)
			extend(&key, identity_variables[i], value);
	}
	return g_strdup(digest_hex(&key).text);
}

void helper_login_use(const struct job *job, struct credential *credential)
{
	char *scope = helper_login_scope(job, credential);

	g_free(credential->scope);
	credential->scope = scope;
	credential->uses_helpers = true;
	g_clear_error(&credential->helper_error);
}

/* Older releases leave the secrets of these users out of a scope. */
static bool was_filed_by_issuer(const char *username)
{
	return g_strv_contains(WORDS(IDENTITY_TOKEN_USER, "AWS",
				     "oauth2accesstoken", "_dcgcloud_token",
				     "_dcgcr_token", "_token",
				     "00000000-0000-0000-0000-000000000000"),
			       username);
}

static struct credential *login_new(const struct docker_helper *helper,
				    const struct helper_answer *answer)
{
	struct credential *login = g_new0(struct credential, 1);

	if (g_str_equal(answer->username, IDENTITY_TOKEN_USER)) {
		login->identity_token = g_strdup(answer->secret);
	} else {
		login->login.username = g_strdup(answer->username);
		login->login.password = g_strdup(answer->secret);
	}
	if (was_filed_by_issuer(answer->username))
		login->issuer = identify(helper);
	return login;
}

static void warn(const struct job *job, const GError *error,
		 const char *outcome)
{
	g_autofree char *problem =
		g_strjoin("; ", error->message, outcome, NULL);

	reminder_log(job, error->message, problem, error_fix(error));
}

struct credential *helper_login_get(const struct job *job,
				    const struct credential *credential,
				    int64_t not_before, int64_t deadline,
				    int64_t *given, GError **error)
{
	g_autoptr(GError) reason = NULL;

	for (unsigned i = 0; i < credential->helpers->len; i++) {
		const struct docker_helper *helper =
			credential->helpers->pdata[i];
		g_autoptr(GError) cause = NULL;
		g_autoptr(helper_answer_t) answer =
			docker_helper_ask(helper, not_before, deadline, &cause);
		if (answer) {
			if (cause)
				warn(job, cause, "trying its last login");
			*given = answer->time;
			return login_new(helper, answer);
		}

		/* A failure says more than another helper's having no login. */
		if (!reason || error_is(reason, CHARTFS_ERROR_NOT_FOUND)) {
			g_clear_error(&reason);
			reason = g_steal_pointer(&cause);
		}
	}
	g_propagate_error(error, g_steal_pointer(&reason));
	return NULL;
}

static char *scope_with_secret(const struct job *job,
			       const struct credential *credential,
			       const struct credential *secret)
{
	struct credential copy = *credential;

	copy.login.username = secret->login.username;
	copy.login.password = secret->login.password;
	copy.token = NULL;
	copy.identity_token = secret->identity_token;
	copy.issuer = secret->issuer;
	return credential_scope(job, &copy);
}

bool helper_login_try(const struct job *job, struct credential *credential,
		      char **old_scope)
{
	/* A helper that hangs must not hold the threads of cache lookups. */
	if (!helper_login_is_untried(credential) || !job_try_admit(job))
		return false;

	int64_t now = g_get_monotonic_time();
	int64_t given;
	g_clear_error(&credential->helper_error);
	g_autoptr(credential_t) login = helper_login_get(
		job, credential, 0, now + (job_deadline(job) - now) / 2, &given,
		&credential->helper_error);
	if (!login) {
		if (!error_is(credential->helper_error,
			      CHARTFS_ERROR_NOT_FOUND))
			warn(job, credential->helper_error,
			     "going on without it");
		return false;
	}

	if (old_scope)
		*old_scope = scope_with_secret(job, credential, login);
	helper_login_use(job, credential);
	return true;
}
