/*
 * Makes the tarball's chartfs resolve host names from /etc/hosts and DNS, which
 * are built into its C library. The other services that nsswitch.conf may name
 * are modules, and the host's were built for another C library.
 */
#include <nss.h>

__attribute__((constructor)) static void use_built_in_resolvers(void)
{
	__nss_configure_lookup("hosts", "files dns");
}
