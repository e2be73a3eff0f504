/* What the cache knows about one render. */
#pragma once

#include "cli/render/job.h"

enum entry_state {
	ENTRY_KEPT,
	ENTRY_ON_TRIAL, /* it is not served until helm has rendered it again */
	ENTRY_REFUSED,	/* it has a reason, and no output */
};

struct render_entry {
	enum entry_state state;
	int64_t made; /* by g_get_real_time(), after helm had ended */
	char *chart;  /* its name, or "" */
	char *reason;
	struct render_output output;
};

/* Returns NULL if there is none, or it has expired. */
struct render_entry *render_entry_read(const struct render_job *job);

/* Stamps the entry with the present time. */
bool render_entry_write(const struct render_job *job,
			struct render_entry *entry, GError **error);

void render_entry_free(struct render_entry *entry);

/* No render of a barred chart is served or kept, whatever its values. */
void render_bar_chart(const struct render_job *job);
bool render_is_barred(const struct render_job *job);

typedef struct render_entry render_entry_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(render_entry_t, render_entry_free)
