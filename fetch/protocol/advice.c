#include "fetch/protocol/advice.h"

#include "base/git_ref.h"
#include "base/url.h"
#include "fetch/protocol/lockfile_path.h"

#include <string.h>

char *advice_source(const char *url)
{
	g_autoptr(git_ref_t) reference =
		url_kind(url) == URL_GIT ? git_ref_parse(url, NULL) : NULL;
	g_autofree char *whole =
		url_from_git_remote(reference ? reference->repository : url);
	g_autofree char *canonical = url_identity(whole, NULL);

	return url_redact(canonical ?: whole);
}

char *advice_failure(const char *source, enum fetch_step step)
{
	return step == STEP_UNKNOWN
		       ? g_strconcat(source, " fails", NULL)
		       : g_strdup_printf("%s fails at the %s step", source,
					 fetch_step_name(step));
}

bool advice_blames_access(const GError *error)
{
	return error_step(error) != STEP_UNKNOWN &&
	       error_step(error) < STEP_INDEX;
}

/* In each fix, SECTION stands for the source's section of the config. */

static const char *fix_handshake(const char *source, const GError *error)
{
	if (g_str_has_prefix(source, "ssh:"))
		return "set known-hosts-file in SECTION to a file that has the "
		       "server's key";
	/* These are OpenSSL's words for a server that speaks no TLS. */
	if (strstr(error->message, "wrong version number"))
		return url_kind(source) == URL_OCI
			       ? "if the registry has no TLS, set plain-http = "
				 "true in SECTION"
			       : "correct the URL's scheme or port, since the "
				 "server speaks no TLS there";
	if (strstr(error->message, "certificate has expired"))
		return "renew the server's certificate, or correct this "
		       "machine's clock";
	if (strstr(error->message, "subject name"))
		return "use a host name that the server's certificate has";
	if (strstr(error->message, "hostname mismatch"))
		return "have the server's certificate reissued with its host "
		       "name as a subject alternative name";
	if (strstr(error->message, " alert ") ||
	    strstr(error->message, "client certificate") ||
	    strstr(error->message, "private key"))
		return "set cert-file and key-file in SECTION to a client "
		       "certificate that the server accepts";
	if (!strstr(error->message, "certificate"))
		return "check that the server speaks TLS on that port, and "
		       "that no firewall breaks the handshake";
	return "set ca-file in SECTION to the certificate of the server's CA, "
	       "or add that to the system's trust store";
}

static const char *fix_login(const char *source)
{
	if (g_str_has_prefix(source, "ssh:"))
		return "set ssh-key-file in SECTION to a key that the server "
		       "accepts";
	if (url_kind(source) == URL_OCI)
		return "set username and password-file in SECTION, or "
		       "docker-config or argocd-secrets in [credentials], to a "
		       "login that may pull the chart";
	return "set username and password-file in SECTION, or "
	       "netrc or argocd-secrets in [credentials], to a "
	       "login that may read the repository";
}

/* Once the origin is reached, the error's code says more than its step. */
static const char *fix_content(const GError *error)
{
	switch ((enum error_code)error->code) {
	case CHARTFS_ERROR_NOT_FOUND:
		return "correct the URL, name or version that is asked for; if "
		       "the source hides what is private, give it a login in "
		       "SECTION";
	case CHARTFS_ERROR_TOO_LARGE:
		return "raise that limit in [limits]";
	case CHARTFS_ERROR_INVALID:
		return "correct the manifest, or have the publisher correct "
		       "what the source serves";
	case CHARTFS_ERROR_CORRUPT:
	case CHARTFS_ERROR_DENIED:
		return "have the publisher correct what the source serves, or "
		       "set mirror in SECTION";
	case CHARTFS_ERROR_IO:
		return "run \"chartfs doctor\", which checks the cache";
	default:
		return "wait for the origin to recover, or set mirror in "
		       "SECTION; if it is only slow, raise deadline in [cache]";
	}
}

static const char *usual_fix(const char *source, const GError *error)
{
	switch (error_step(error)) {
	case STEP_CONFIG:
		return "correct the configuration; \"man chartfs.conf\" "
		       "describes every key";
	case STEP_NAME:
		return "correct the host name or this machine's DNS; if only a "
		       "proxy can resolve it, set proxy in SECTION";
	case STEP_PROXY:
		return "correct proxy in SECTION, or else HTTPS_PROXY and "
		       "HTTP_PROXY; to connect directly, set no-proxy or "
		       "NO_PROXY";
	case STEP_CONNECT:
		return "check that the server is up and no firewall blocks it; "
		       "if only a proxy can reach it, set proxy in SECTION";
	case STEP_TLS:
		return fix_handshake(source, error);
	case STEP_LOGIN:
		return fix_login(source);
	default:
		return fix_content(error);
	}
}

char *advice_fix(const char *url, const GError *error)
{
	if (error_fix(error))
		return g_strdup(error_fix(error));

	g_autofree char *source = advice_source(url);
	g_autofree char *section = g_strdup_printf(
		"[source %.*s]", (int)strcspn(source, "?"), source);
	GString *fix = g_string_new(usual_fix(source, error));

	g_string_replace(fix, "SECTION", section, 1);
	return g_string_free(fix, false);
}

GError *advice_refusal(const struct request *request, const GError *cause)
{
	g_autofree char *chart =
		g_strjoin(" ", request->name, request->version, NULL);
	g_autofree char *fix = advice_fix(request->repository, cause);
	GError *error = NULL;

	error_set(&error, cause->code, "%s is refused: %s. To fix: %s", chart,
		  cause->message, fix);
	error_fail_closed(&error);
	return error;
}

char *advice_not_locked(const struct request *request)
{
	g_autofree char *chart =
		g_strjoin(" ", request->name, request->version, NULL);
	g_autofree char *source = url_redact(request->repository);

	return g_strdup_printf("%s from %s is not in " LOCKFILE_NAME
			       "; run \"chartfs lock\"",
			       chart, source);
}

char *advice_update_lock(const char *name)
{
	return g_strdup_printf(
		"find out why the archive has changed; to accept "
		"it, run \"chartfs lock --update %s\"",
		name);
}
