#include "fetch/worker/http/proxy.h"

#include "base/config.h"
#include "base/error.h"
#include "base/proxy_rules.h"

/* A proxy as it was written, and when it does not apply. */
struct candidate {
	const char *name; /* for errors */
	const char *text;
	const char *no_proxy;
	bool serves_loopback;
};

static const char *getenv_either(const char *upper, const char *lower)
{
	const char *value = g_getenv(upper);

	if (!value || !*value)
		value = g_getenv(lower);
	return value ? value : "";
}

static struct candidate from_environment(const struct url *url)
{
	bool secure = g_str_has_suffix(url->scheme, "https");
	const char *name = secure ? "HTTPS_PROXY" : "HTTP_PROXY";

	return (struct candidate){
		.name = name,
		.text = getenv_either(name,
				      secure ? "https_proxy" : "http_proxy"),
		.no_proxy = getenv_either("NO_PROXY", "no_proxy"),
	};
}

static bool is_loopback(const struct url *url)
{
	/* This also matches an IPv4 address that is written as IPv6. */
	return url_is_loopback(url) || no_proxy_covers("127.0.0.0/8", url);
}

/*
 * A redirect, an index or a registry may lead to another host. Returns the
 * section of that host, or NULL if url is at the source's own origin.
 */
static const struct source_config *
foreign_section(const struct config *config,
		const struct credential *credential, const struct url *url)
{
	g_autofree char *text = url_format(url);

	return credential && url_same_origin(credential->origin, text)
		       ? NULL
		       : config_source(config, text);
}

static bool section_exempts(const struct source_config *section,
			    const struct url *url)
{
	for (char **entry = section->no_proxy; entry && *entry; entry++)
		if (no_proxy_covers(*entry, url))
			return true;
	return false;
}

bool proxy_for(const struct config *config, const struct credential *credential,
	       const struct url *url, char **proxy, GError **error)
{
	*proxy = NULL;
	if (!g_str_has_suffix(url->scheme, "http") &&
	    !g_str_has_suffix(url->scheme, "https"))
		return true;

	const struct source_config *section =
		foreign_section(config, credential, url);
	if (section && section_exempts(section, url))
		return true;

	struct candidate chosen = from_environment(url);
	if (section && section->proxy)
		chosen = (struct candidate){ "proxy", section->proxy, NULL,
					     true };
	else if (credential && no_proxy_covers(credential->no_proxy, url))
		return true;
	else if (credential && credential->proxy)
		chosen = (struct candidate){ "the source's proxy",
					     credential->proxy, NULL,
					     credential->proxy_from_config };

	if (!*chosen.text || no_proxy_covers(chosen.no_proxy, url) ||
	    (!chosen.serves_loopback && is_loopback(url)))
		return true;

	*proxy = proxy_url_normalise(chosen.text, error);
	if (*proxy)
		return true;
	g_prefix_error(error, "%s: ", chosen.name);
	error_set_step(error, STEP_PROXY, NULL);
	return false;
}
