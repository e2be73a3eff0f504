/* The input stands for a configuration file and for a netrc file. */
#include "base/config.h"
#include "base/text.h"
#include "fetch/worker/auth/providers.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char url[] = "https://h/team/chart";
	g_autoptr(GBytes) bytes = g_bytes_new(data, size);
	g_autoptr(GError) error = NULL;
	g_autoptr(config_t) config = config_parse("/c.conf", bytes, &error);

	if (config) {
		config_allows(config, url, NULL);
		config_admits_remote(config, url, "git@g:team/app.git");
		g_auto(GStrv) urls = config_mirrors(config, url);
		g_assert_true(g_strv_contains((const char *const *)urls, url));
	} else {
		g_assert_true(g_str_has_prefix(error->message, "/c.conf"));
	}

	g_autofree char *text = text_decode(data, size);
	g_autofree char *login = NULL;
	g_autofree char *password = NULL;
	if (text && netrc_parse(text, "h", &login, &password))
		g_assert_true(login && password);
	return 0;
}
