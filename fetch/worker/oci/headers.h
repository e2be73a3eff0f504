/* Parses the WWW-Authenticate and Link headers that registries send. */
#pragma once

#include <glib.h>

enum challenge_scheme {
	CHALLENGE_NONE,
	CHALLENGE_BASIC,
	CHALLENGE_BEARER,
};

/* Strings are NULL when not given. */
struct challenge {
	enum challenge_scheme scheme;
	char *realm;
	char *service;
	char *scope;
};

/* Reads WWW-Authenticate, which may be NULL. Prefers Bearer to Basic. */
struct challenge headers_challenge(const char *value);
void challenge_clear(struct challenge *challenge);

/* The target of rel="next" in a Link header, which may be NULL; or NULL. */
char *headers_next_link(const char *value);

typedef struct challenge challenge_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(challenge_t, challenge_clear)
