/* A Helm repository or OCI registry, as one credential sees it. */
#pragma once

#include "base/config.h"
#include "base/url.h"
#include "fetch/worker/auth/credentials.h"

struct source {
	enum url_kind kind;
	char *url;     /* as url_identity() spells it; may hold a secret */
	char *shown;   /* safe to show and to store */
	char *address; /* url, and for OCI the chart's name after it */
	const struct source_config *settings;
	struct credential *credential;
	bool is_private;       /* it is asked with a secret */
	struct digest_hex key; /* of url and the credential */
};

/*
 * Applies the allow list and finds the credential, for the chart name in
 * repository. Of request, which may be NULL, only login and remote count.
 */
struct source *source_open(const struct job *job, const char *repository,
			   const char *name, const struct request *request,
			   GError **error);
void source_free(struct source *source);

typedef struct source source_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(source_t, source_free)
