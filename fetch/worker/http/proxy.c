#include "fetch/worker/http/proxy.h"

#include <arpa/inet.h>
#include <limits.h>
#include <string.h>

struct address {
	unsigned bits; /* 32 or 128 */
	uint8_t bytes[16];
};

static const char *getenv_either(const char *upper, const char *lower)
{
	const char *value = g_getenv(upper);

	if (!value || !*value)
		value = g_getenv(lower);
	return value ? value : "";
}

static bool parse_address(const char *text, struct address *out)
{
	bool bracketed = *text == '[' && g_str_has_suffix(text, "]");
	g_autofree char *bare = bracketed
					? g_strndup(text + 1, strlen(text) - 2)
					: g_strdup(text);
	bool v6 = strchr(bare, ':');

	out->bits = v6 ? 128 : 32;
	return inet_pton(v6 ? AF_INET6 : AF_INET, bare, out->bytes) == 1;
}

/* network is an address, with or without "/bits". */
static bool network_holds(const char *network, const struct address *address)
{
	const char *slash = strchrnul(network, '/');
	g_autofree char *text = g_strndup(network, slash - network);
	struct address base;
	if (!parse_address(text, &base) || base.bits != address->bits)
		return false;

	guint64 bits = base.bits;
	if (*slash && !g_ascii_string_to_unsigned(slash + 1, 10, 0, base.bits,
						  &bits, NULL))
		return false;

	for (size_t i = 0; i < bits; i++) {
		size_t byte = i / CHAR_BIT;
		if ((base.bytes[byte] ^ address->bytes[byte]) &
		    (0x80U >> i % CHAR_BIT))
			return false;
	}
	return true;
}

/* "a.com" covers itself and what is under it; ".a.com" only the latter. */
static bool domain_holds(const char *domain, const char *host)
{
	if (g_str_has_prefix(domain, "*."))
		domain++;
	if (*domain == '.')
		return g_str_has_suffix(host, domain);

	g_autofree char *dotted = g_strconcat(".", domain, NULL);
	return g_str_equal(host, domain) || g_str_has_suffix(host, dotted);
}

/* Cuts any port off rule. */
static bool rule_exempts(char *rule, const struct url *url)
{
	if (g_str_equal(rule, "*"))
		return true;

	char *colon = strrchr(rule, ':');
	if (colon && (colon == strchr(rule, ':') || colon[-1] == ']')) {
		if (colon[1] &&
		    g_ascii_strtoull(colon + 1, NULL, 10) != url_port(url))
			return false;
		*colon = '\0';
	}

	struct address address;
	if (parse_address(url->host, &address))
		return network_holds(rule, &address);
	return *rule && domain_holds(rule, url->host);
}

char *proxy_for(const struct url *url)
{
	const char *proxy =
		g_str_has_suffix(url->scheme, "https")
			? getenv_either("HTTPS_PROXY", "https_proxy")
			: getenv_either("HTTP_PROXY", "http_proxy");
	if (!*proxy || url_is_loopback(url))
		return NULL;

	g_autofree char *exempt =
		g_ascii_strdown(getenv_either("NO_PROXY", "no_proxy"), -1);
	g_auto(GStrv) rules = g_strsplit(exempt, ",", -1);
	for (char **rule = rules; *rule; rule++)
		if (rule_exempts(g_strstrip(*rule), url))
			return NULL;

	return g_strconcat(strstr(proxy, "://") ? "" : "http://", proxy, NULL);
}
