#include "base/proxy_rules.h"

#include "base/error.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <limits.h>
#include <string.h>

#define SOCKS_PORT 1080
#define IPV4_BITS 32
#define IPV6_BITS 128

/* --- Proxy URLs --- */

/* text, with the scheme and the host that Go assumes where it has none. */
static char *add_defaults(const char *text)
{
	GString *whole = g_string_new(text);
	if (!strstr(text, "://"))
		g_string_prepend(whole, "http://");

	const char *at = strrchr(whole->str, '@');
	const char *host =
		at ? at + 1 : strstr(whole->str, "://") + strlen("://");
	if (*host == ':')
		g_string_insert(whole, host - whole->str, "localhost");
	return g_string_free(whole, false);
}

/* In "http://user:12/34@host", part of the password would pass for a port. */
static bool has_at_sign_after_host(const char *text)
{
	const char *authority = strstr(text, "://") + strlen("://");

	return strchr(authority + strcspn(authority, "/?#"), '@');
}

/* The result has an explicit port, and libcurl's name for the scheme. */
static struct url *parse_proxy(const char *text, GError **error)
{
	g_autofree char *whole = add_defaults(text);
	g_autoptr(url_t) url = url_parse(whole, NULL);
	if (!url || !*url->host || has_at_sign_after_host(whole))
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"expected [SCHEME://][USER:PASSWORD@]HOST[:PORT], with any / ? # or %% in the login percent-encoded");

	/* Go leaves the lookup of names to the proxy under either scheme. */
	bool socks = g_strv_contains(WORDS("socks5", "socks5h"), url->scheme);
	url->port = url_port(url) ?: socks ? SOCKS_PORT : 0;
	if (!url->port)
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"expected the scheme http, https, socks5 or socks5h");
	if (!g_str_equal(url->scheme, "https")) {
		g_free(url->scheme);
		url->scheme = g_strdup(socks ? "socks5h" : "http");
	}
	return g_steal_pointer(&url);
}

char *proxy_url_normalise(const char *text, GError **error)
{
	g_autoptr(url_t) url = parse_proxy(text, error);
	if (!url)
		return NULL;

	GString *result = g_string_new(url->scheme);
	g_string_append(result, "://");
	if (url->user) {
		g_string_append_uri_escaped(result, url->user, NULL, false);
		g_string_append_c(result, ':');
		g_string_append_uri_escaped(result, url->password ?: "", NULL,
					    false);
		g_string_append_c(result, '@');
	}
	g_string_append_printf(result, "%s:%u", url->host, url->port);
	return g_string_free(result, false);
}

bool proxy_url_has_known_scheme(const char *text)
{
	g_autofree char *whole = add_defaults(text);
	const char *scheme = g_uri_peek_scheme(whole);

	return scheme &&
	       g_strv_contains(WORDS("http", "https", "socks5", "socks5h"),
			       scheme);
}

char *proxy_url_redact(const char *text)
{
	g_autoptr(url_t) url = parse_proxy(text, NULL);

	return url ? g_strdup_printf("%s://%s:%u", url->scheme, url->host,
				     url->port)
		   : g_strdup("(malformed)");
}

/* --- NO_PROXY --- */

/* One entry of the list: a network if it has no domain. */
struct exemption {
	char *domain; /* in ASCII; a leading dot leaves out the name itself */
	struct in6_addr network;
	guint64 bits;
	guint64 port; /* 0 for any */
};

static void exemption_clear(struct exemption *exemption)
{
	g_free(exemption->domain);
}

typedef struct exemption exemption_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(exemption_t, exemption_clear)

/* Go makes no difference between 192.0.2.1 and ::ffff:192.0.2.1. */
static bool parse_address(const char *text, struct in6_addr *out)
{
	g_autofree char *mapped =
		g_strconcat(strchr(text, ':') ? "" : "::ffff:", text, NULL);

	return strpbrk(text, ":.") && inet_pton(AF_INET6, mapped, out) == 1;
}

static char *without_brackets(const char *host)
{
	return *host == '[' && g_str_has_suffix(host, "]")
		       ? g_strndup(host + 1, strlen(host) - 2)
		       : g_strdup(host);
}

static bool parse_network(const char *entry, struct exemption *out)
{
	const char *slash = strchr(entry, '/');
	g_autofree char *address = g_strndup(entry, slash - entry);
	unsigned width = strchr(address, ':') ? IPV6_BITS : IPV4_BITS;

	if (!parse_address(address, &out->network) ||
	    !g_ascii_string_to_unsigned(slash + 1, 10, 0, width, &out->bits,
					NULL))
		return false;
	out->bits += IPV6_BITS - width;
	return true;
}

static bool parse_domain(const char *host, struct exemption *out)
{
	if (g_str_has_prefix(host, "*."))
		host++;

	g_autofree char *name = g_hostname_to_ascii(host + (*host == '.'));
	if (!name || !*name ||
	    name[strspn(name, G_CSET_a_2_z G_CSET_DIGITS "-._")])
		return false;
	out->domain = g_strconcat(*host == '.' ? "." : "", name, NULL);
	return true;
}

static bool parse_exemption(const char *entry, struct exemption *out)
{
	if (!g_utf8_validate(entry, -1, NULL))
		return false;
	if (strchr(entry, '/'))
		return parse_network(entry, out);

	/* An IPv6 address has brackets if, and only if, a port follows it. */
	g_autofree char *host = g_strdup(entry);
	char *colon = strrchr(host, ':');
	bool has_port =
		colon && (colon == strchr(host, ':') || colon[-1] == ']');
	if (has_port) {
		*colon = '\0';
		if (colon[1] &&
		    !g_ascii_string_to_unsigned(colon + 1, 10, 1, G_MAXUINT16,
						&out->port, NULL))
			return false;
	}

	g_autofree char *bare =
		has_port ? without_brackets(host) : g_strdup(host);
	out->bits = IPV6_BITS;
	return parse_address(bare, &out->network) || parse_domain(bare, out);
}

static bool network_holds(const struct exemption *exemption,
			  const struct in6_addr *address)
{
	/* Even ::/0 holds no IPv4 address. */
	if (IN6_IS_ADDR_V4MAPPED(address) !=
	    IN6_IS_ADDR_V4MAPPED(&exemption->network))
		return false;

	for (size_t i = 0; i < exemption->bits; i++) {
		size_t byte = i / CHAR_BIT;
		if ((exemption->network.s6_addr[byte] ^
		     address->s6_addr[byte]) &
		    (0x80U >> i % CHAR_BIT))
			return false;
	}
	return true;
}

/* "a.com" covers itself and what is under it; ".a.com" only the latter. */
static bool domain_holds(const char *domain, const char *host)
{
	g_autofree char *name = g_utf8_validate(host, -1, NULL)
					? g_hostname_to_ascii(host)
					: NULL;
	if (!name)
		return false;
	if (*domain == '.')
		return g_str_has_suffix(name, domain);

	g_autofree char *dotted = g_strconcat(".", domain, NULL);
	return g_str_equal(name, domain) || g_str_has_suffix(name, dotted);
}

static bool entry_covers(const char *entry, const struct url *url)
{
	if (g_str_equal(entry, "*"))
		return true;

	g_auto(exemption_t) exemption = { 0 };
	if (!parse_exemption(entry, &exemption) ||
	    (exemption.port && exemption.port != url_port(url)))
		return false;

	g_autofree char *host = without_brackets(url->host);
	struct in6_addr address;
	if (parse_address(host, &address))
		return !exemption.domain && network_holds(&exemption, &address);
	return exemption.domain && domain_holds(exemption.domain, host);
}

bool no_proxy_covers(const char *list, const struct url *url)
{
	g_auto(GStrv) entries = g_strsplit(list ?: "", ",", -1);

	for (char **entry = entries; *entry; entry++)
		if (entry_covers(g_strstrip(*entry), url))
			return true;
	return false;
}

bool no_proxy_entry_is_valid(const char *entry)
{
	g_auto(exemption_t) exemption = { 0 };

	return g_str_equal(entry, "*") || parse_exemption(entry, &exemption);
}
